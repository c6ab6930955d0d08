"""Random programs with one signature, from the parts in fragments.toml, and random chains of moves on them."""

import random
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from optiml import rewrites
from optiml.core.records import Program, Terms
from optiml.rewrites.emit.skeleton import render
from optiml.toolchain.cards import card_named

HERE = Path(__file__).parent
FRAGMENTS = tomllib.loads((HERE / "fragments.toml").read_text())
SHORTEST_CHAIN, LONGEST_CHAIN = 2, 4
_WEIGHTS = {"algorithm": 3, "constants": 0.4}  # by the size of a move
_TIMED_SHAPES = ((4096, 4096), (65536, 48), (24, 200), (96, 2048), (300, 24), (2, 1 << 20), (1 << 20, 8))
_HALVES, _HALF_SHARE = {"half": "__half2float", "__nv_bfloat16": "__bfloat162float"}, 0.25
_PARAMETERS = (
    "const INPUT* a, const INPUT* b, const int* ids, OUTPUT* out, REAL* sums, int rows, int cols, PITCH ld, int k, "
    "int mode, REAL alpha"
)


@dataclass(frozen=True)
class Kernel:
    text: str
    is_dense: bool  # its rows follow each other without a gap
    is_wide: bool  # it computes addresses in 64 bits
    counts_wide: bool  # its points too, and each result is the same function of its own inputs
    in_place: bool  # callers may pass `a` as `out`
    is_ordered: bool
    inputs: str = "float"  # the type of `a` and `b`
    output: str = "float"

    @property
    def program(self) -> Program:
        return Program({"kernel.cu": self.text}, "kernel.cu", "solve")

    def terms(self, rows: int, cols: int) -> Terms:
        scalars = {"rows": rows, "cols": cols, "ld": cols, "k": 1, "mode": 1, "alpha": 2.0}
        return Terms(card_named("H100"), (scalars,), aliases=(("a", "out"),) if self.in_place else ())


@dataclass(frozen=True)
class Chain:
    seed: int
    kernel: Kernel
    rewritten: str
    labels: tuple[str, ...]
    faults: tuple[str, ...]  # of the rewrites themselves


def generated(draw: random.Random) -> Kernel:
    kind = draw.choices(("point", "line", "whole"), (5, 3.5, 1.5))[0]
    return around(draw.choice(FRAGMENTS[kind]), kind, draw)


def around(body: dict, kind: str, draw: random.Random) -> Kernel:
    """A program for one of the parts."""
    frame = body if kind == "whole" else draw.choice(FRAGMENTS["grid" if kind == "point" else "lines"])
    is_dense = body.get("dense", False) or draw.random() < 0.5
    index, real = (
        draw.choice(("int", "int", "unsigned", "size_t", "long long")),
        draw.choice(("float", "float", "real")),
    )
    cast, pitch = draw.choice(("", "(size_t)", "(long long)")), draw.choice(("int", "int", "long long", "size_t"))
    along_rows = draw.random() < 0.7
    inputs, output = _stored_types(body["text"] + body.get("helpers", ""), draw)
    code = body["text"] if inputs == "float" else _read_as_floats(body["text"], _HALVES[inputs])
    words = {"INPUT": real if inputs == "float" else inputs, "OUTPUT": real if output == "float" else output}
    words |= {"INDEX": index, "REAL": real, "PITCH": pitch, "TOTAL": f"{cast}rows * cols"}
    words |= {"LINES": "rows", "LENGTH": "cols"} if along_rows else {"LINES": "cols", "LENGTH": "rows"}

    def filled(text: str) -> str:
        text = re.sub(r"\bON\(([^()]*)\)", r"AT(r, \1)" if along_rows else r"AT(\1, r)", text)
        return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), text)

    text = render(
        HERE / "program.cu.jinja",
        kernel=filled(frame["text"].replace("BODY", code) if kind != "whole" else code),
        launch=filled(frame["launch"]),
        parameters=filled(_PARAMETERS),
        helpers=body.get("helpers", ""),
        row=f"{cast}(r)",
        pitch="cols" if is_dense else "ld",
        real=real,
        inputs=inputs,
        second=is_dense and output == "float" and "out[" in body["text"] and draw.random() < 0.25,
        count="size_t" if cast else "int",
        total=words["TOTAL"],
    )
    is_wide = bool(cast) or (not is_dense and pitch != "int")
    is_uniform = body.get("uniform", False) and not frame.get("partial")
    counts_wide = inputs == "float" and is_dense and is_wide and is_uniform and index in ("size_t", "long long")
    in_place = body.get("in_place", False) and inputs == output and draw.random() < 0.5
    return Kernel(text + "\n", is_dense, is_wide, counts_wide, in_place, body.get("ordered", False), inputs, output)


def _stored_types(code: str, draw: random.Random) -> tuple[str, str]:
    """The inputs may be halves if they are only subscripted, and then the output if it is only stored to."""
    if re.search(r"\b[ab]\b(?!\[)|&[ab]\b", code) or draw.random() >= _HALF_SHARE:
        return "float", "float"
    half = draw.choice(list(_HALVES))
    is_stored = len(re.findall(r"\bout\b", code)) == len(re.findall(r"\bout\[[^\[\]]*\] = ", code))
    return half, half if is_stored and draw.random() < 0.5 else "float"


def _read_as_floats(code: str, conversion: str) -> str:
    return re.sub(r"\b[ab]\[(?:[^\[\]]|\[[^\[\]]*\])*\]", rf"{conversion}(\g<0>)", code)


def chain(seed: int) -> Chain:
    """A kernel with at least SHORTEST_CHAIN moves. Those with fewer are drawn again."""
    draw = random.Random(seed)
    while len((found := _attempt(seed, draw)).labels) < SHORTEST_CHAIN and not found.faults:
        pass
    return found


def _attempt(seed: int, draw: random.Random) -> Chain:
    kernel = generated(draw)
    program, terms = kernel.program, kernel.terms(*draw.choice(_TIMED_SHAPES))
    labels, faults = list[str](), list[str]()
    for _ in range(draw.randint(SHORTEST_CHAIN, LONGEST_CHAIN)):
        moves, refusals = rewrites.survey(program, terms)
        faults += [f"{name}: {why}" for name, each in refusals.items() for why in each if why.code == "fault"]
        if not moves:
            break
        (move,) = draw.choices(moves, [move.prior * _WEIGHTS.get(move.size, 1) for move in moves])
        try:
            program = rewrites.apply(program, move, terms).program
            labels.append(move.label)
        except rewrites.Declined as refusal:
            faults += [f"{move.label}: {refusal}"] if refusal.code == "fault" else []
    return Chain(seed, kernel, program.source, tuple(labels), tuple(faults))
