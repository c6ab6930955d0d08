"""Random chains of all rewrites, on generated kernels."""

import random

import pytest

from optiml import rewrites
from optiml.rewrites.driver import FAULT
from tests.rewrites.generator import BODIES, generated
from tests.rewrites.support import program_of, terms_of
from tests.support import assert_same

SIZES = {"rows": 12, "cols": 520, "k": 1}


def random_chain(text, draw, length=3):
    """The source after some moves, and their labels. A rewrite may decline, but never by failing."""
    program, terms, labels = program_of(text), terms_of(SIZES), []
    for _ in range(length):
        assert not [reason for reason in rewrites.refusals(program, terms).values() if FAULT in reason], labels
        moves = rewrites.moves(program, terms)
        if not moves:
            break
        (move,) = draw.choices(moves, [move.prior * (3 if move.size == "algorithm" else 1) for move in moves])
        try:
            program = rewrites.apply(program, move, terms).program
            labels.append(move.label)
        except rewrites.Declined as reason:
            assert FAULT not in str(reason), [*labels, move.label]
    return program.source, labels


@pytest.mark.parametrize("seed", [1, 5, 8])
def test_a_random_chain_keeps_the_result(seed):
    draw = random.Random(seed)
    original = generated(draw, seed % len(BODIES))
    candidate, labels = random_chain(original, draw)
    assert labels
    assert_same(original, candidate, **SIZES)


def test_applying_a_move_twice_gives_the_same_text():
    program, terms = program_of(generated(random.Random(0), 5)), terms_of(SIZES)
    move = rewrites.moves(program, terms)[0]
    assert rewrites.apply(program, move, terms) == rewrites.apply(program, move, terms)
