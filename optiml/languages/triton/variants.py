"""Other kinds of call that the original takes: other modes, optional tensors, other types and another rank.

Each may change what the entry returns, so unlike a float it cannot be one more scalar of the same tests.
"""

import ast
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from optiml.core.formulas import evaluate
from optiml.core.probe import Sighting
from optiml.core.scalars import SMALL
from optiml.core.workload import Stored, Workload
from optiml.languages.triton.builds import spec_of
from optiml.languages.triton.interface import Interface, Scalars, Tensor, Value
from optiml.languages.triton.records import Rehearsal, Spec
from optiml.languages.triton.rehearsing import rehearse, side_by_side
from optiml.languages.triton.script import calls_in, names_in, read
from optiml.verify.exam import Exam
from optiml.workers.machine import Workers

_FLOATS = ("float32", "bfloat16", "float16")
_HOLDERS = (ast.Compare, ast.Match, ast.Dict, ast.Tuple, ast.List, ast.Set)  # of the texts that name modes
_ALIKE = 3  # so many values of an argument are tested although they run no other code
_LONGEST_BLOCK = 512
_WHOLE = 0.9  # a guessed shape is right if the original gets so far into the tensor, and does not pass its end
_WATCHED_SECONDS = 0.5  # a call up to this long is run whole, to see whether the original races in it


@dataclass(frozen=True)
class Variant:
    words: str
    arguments: dict[str, Value] = field(default_factory=dict)
    tensors: tuple[Tensor, ...] = ()  # new ones, or in place of those with their names
    is_guess: bool = False  # of those tensors' shapes
    covered: frozenset[tuple[str, int]] = frozenset()  # of the original

    def applied(self, spec: Spec) -> Spec:
        """With no results yet, and so with no gradients but its own."""
        kept = tuple({each.name: each for each in (*spec.interface.given, *self.tensors)}.values())
        return replace(
            spec, interface=Interface(spec.interface.arguments | self.arguments, kept, spec.interface.scalars)
        )

    def workload(self, exam: Exam, interface: Interface, like: Workload) -> Workload:
        """An added tensor of integers holds zeros and ones, which suit indices and masks alike."""
        shapes = exam.task.shapes
        limits = {each.name: "2" for each in self.tensors if "float" not in each.dtype} | shapes.limits
        workload = interface.workload(replace(shapes, limits=limits), like.scalars)
        own = {
            a.name: a.contents for a in like.allocations if a.name in shapes.pinned and isinstance(a.contents, Stored)
        }
        return workload.with_contents({**own})


class Tried(NamedTuple):
    variant: Variant
    path: str  # what it runs and returns


def variants_of(exam: Exam, workers: Workers) -> list[Variant]:
    spec, size = spec_of(exam.original), exam.of("required")[0].workload

    def tried(variant: Variant) -> Tried | None:
        changed = variant.applied(spec)
        workload = variant.workload(exam, changed.interface, size)
        rehearsal, seen = rehearse(changed, workload, workers)
        if is_sound(exam, rehearsal, seen) and not seen.problem and seen.emulated_seconds < _WATCHED_SECONDS:
            rehearsal, seen = rehearse(changed, workload, workers, "races")
        guessed = [workload.allocation(each.name) for each in variant.tensors if variant.is_guess]
        is_whole = all(seen.extents.get(each.name, 0) >= _WHOLE * each.count for each in guessed)
        covered = branches_in(spec, seen)
        path = repr((sorted(covered), [each.shape for each in rehearsal.returned], sorted(rehearsal.operations)))
        return Tried(replace(variant, covered=covered), path) if is_whole and is_sound(exam, rehearsal, seen) else None

    def of_argument(name: str) -> tuple[list[Variant], list[Variant]]:
        """The values that each take a new path, and some others."""
        given, paths, new, alike = arguments[name], {usual and usual.path}, list[Variant](), list[Variant]()
        values = (Variant(f"{name}={each.spelled}", {name: each}) for each in _others(spec, name, given))
        for variant, path in filter(None, side_by_side(tried, values)):
            if path not in paths:
                new.append(variant)
            elif variant.arguments[name] != Value():  # None means something only to code that asks for it
                alike.append(variant)
            paths.add(path)
        for plain, strided in _optional(spec.interface, name, size.scalars) if given == Value() else ():
            if found := tried(plain):
                return [found.variant, *new], [*alike[:_ALIKE], *kept([strided])]
        return new, alike[:_ALIKE]

    def kept(variants: Iterable[Variant]) -> list[Variant]:
        return [each.variant for each in side_by_side(tried, variants) if each]

    usual, arguments = tried(Variant("")), spec.interface.arguments
    found = side_by_side(of_argument, arguments)
    leading = [new[0] for new, _ in found if new]
    others = [*_other_types(spec), *_other_layouts(spec.interface), *([_joined(leading)] if leading[1:] else [])]
    return [*(each for new, alike in found for each in (*new, *alike)), *kept(others)]


def is_sound(exam: Exam, rehearsal: Rehearsal, seen: Sighting) -> bool:
    return bool(rehearsal.launches) and not (rehearsal.raised or seen.fault or seen.suspect or exam.new_hazard(seen))


def branches_in(spec: Spec, seen: Sighting) -> frozenset[tuple[str, int]]:
    """Without the blocks of its PTX."""
    return frozenset(each for each in seen.covered if each[0] == spec.program.main)


def _others(spec: Spec, name: str, given: Value) -> Iterator[Value]:
    """The likeliest to matter come first."""
    items = given.items or ()
    for at, item in enumerate(items):
        yield from (Value(items=(*items[:at], each, *items[at + 1 :])) for each in _others(spec, name, item))
    value = spec.timed[0].scalars.get(given.scalar) if given.scalar else given.constant
    others: list[bool | int | float | str | None] = []
    if isinstance(value, bool):
        others = [not value]
    elif isinstance(value, int) and not given.scalar:
        compared = sorted(each for each in read(spec.original).constants() if type(each) is int and abs(each) <= SMALL)
        least = -2 if value < 0 or "dim" in name or "axis" in name else 0
        blocks = (each.per_thread * 32 * each.numbers["num_warps"] for each in spec.timed[0].launches)
        past_a_block = min(max(*blocks, SMALL), _LONGEST_BLOCK) + 2
        others = [
            each for each in (value + 1, 0, past_a_block, -1, 1, value - 1, 2 * value, *compared) if each >= least
        ]
    elif str(value).startswith("torch.") or (given == Value() and "dtype" in name):
        others = [f"torch.{each}" for each in _FLOATS]
    elif isinstance(value, str):
        others += _texts(spec, name, value)
    elif given == Value():
        others = [0.75, 1, 0, *_texts(spec, name, None)]
    yield from (Value(constant=each) for each in dict.fromkeys([*others, None]) if Value(constant=each) != given)


def _texts(spec: Spec, name: str, given: str | None) -> list[str]:
    """Those that a kernel compares with, or that stand with this argument or its value, and one that is neither."""
    script, found = read(spec.original), list[str]()
    for statement in script.reached([script.functions[spec.program.entry]]):
        for node in (each for each in ast.walk(statement) if isinstance(each, _HOLDERS)):
            values = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
            texts = [each for each in values if isinstance(each, str)]
            is_compiled = isinstance(node, ast.Compare) and statement in script.kernels.values()
            found += texts if given in texts or name in names_in(node) or is_compiled else []
    return [*found, ""]


def _optional(interface: Interface, name: str, scalars: Scalars) -> Iterator[tuple[Variant, Variant]]:
    """Contiguous and strided, like another tensor or like its first or last axes. The smallest come first."""
    parts = (part for t in interface.given for at in range(len(t.shape)) for part in (t.shape[at:], t.shape[: at + 1]))
    shapes = sorted(dict.fromkeys([("1",), *parts]), key=lambda each: evaluate(" * ".join(each), scalars))
    for dtype, shape in itertools.product((_float_type(interface) or "float32", "int32"), shapes):
        tensor = Tensor(name, dtype, shape).laid_out()
        plain = Variant(f"{name}={dtype}[{', '.join(shape)}]", {name: Value(tensor=name)}, (tensor,), is_guess=True)
        yield (
            plain,
            replace(plain, words=f"a strided `{name}`", tensors=(tensor.strided(),)),
        )


def _other_types(spec: Spec) -> Iterator[Variant]:
    """The tiles of a product fill shared memory for one width of element, and so are not tried with wider ones."""
    script, given = read(spec.original), _float_type(spec.interface)
    has_product = any(calls_in(each, "dot") for each in script.reached([script.functions[spec.program.entry]]))
    for dtype in (each for each in _FLOATS[has_product:] if given and each != given):
        tensors = tuple(replace(each, dtype=dtype) for each in spec.interface.given if each.dtype == given)
        yield Variant(f"{dtype} for {given}", tensors=tensors)


def _other_layouts(interface: Interface) -> Iterator[Variant]:
    if rank := max((len(each.shape) for each in interface.given), default=0):
        longest = (each for each in interface.given if len(each.shape) == rank)
        tensors = tuple(replace(each, shape=("2", *each.shape)).laid_out() for each in longest)
        yield Variant("one more leading axis", tensors=tensors, is_guess=True)
    if gradients := tuple(each.strided() for each in interface.inputs if each not in interface.given and each.shape):
        yield Variant("strided gradients", tensors=gradients, is_guess=True)


def _float_type(interface: Interface) -> str:
    return next((each.dtype for each in interface.inputs if each.dtype in _FLOATS), "")


def _joined(variants: list[Variant]) -> Variant:
    arguments = {name: value for each in variants for name, value in each.arguments.items()}
    tensors = tuple(tensor for each in variants for tensor in each.tensors)
    return Variant(" and ".join(each.words for each in variants), arguments, tensors)
