"""A target's winner as changes to the application: behind a stub, which leaves to the original kernel whatever its
guards turn away, or else in that kernel's place."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from optiml.core.application import Change
from optiml.core.formulas import in_c, names_in
from optiml.core.records import Terms
from optiml.inputs.application.in_place import InPlace, in_place
from optiml.inputs.application.launch_sites import WINNER, Stub, after, redirections, with_own_arguments
from optiml.inputs.application.launcher import Launcher, instantiation_of
from optiml.inputs.application.leaves import declared, spelled
from optiml.inputs.application.own_code import OwnCode, renamed
from optiml.inputs.application.project import DRIVER
from optiml.inputs.application.rows import Row
from optiml.inputs.application.units import Kernel, LeftAlone, Units
from optiml.inputs.kernel.absent_headers import LEFT_OUT
from optiml.source.clang import Declaration
from optiml.source.directives import INCLUDE, directives, included
from optiml.source.tokens import closing, code_only, tokenize

_WIDTH = 110
_GUARDS = {"bytes_to_end": "bytes_to_end.cuh", "buffers_are_apart": "are_apart.cuh"}  # the file that defines each
_HEADERS = {"__half": "cuda_fp16.h", "__nv_bfloat16": "cuda_bf16.h", "__nv_fp8": "cuda_fp8.h"}


@dataclass(frozen=True)
class Patch:
    """All that it takes but the winner, as plain values."""

    namespace: str
    code: OwnCode
    head: str  # of the stub, or of its specialization for this instance
    guards: tuple[str, ...]
    call: str  # of the winner's launcher
    fallback: tuple[str, ...]
    paths: dict[str, str]  # each of the launcher's parameters, as the stub has it
    pointees: dict[str, str]  # the types, for those that are pointers
    place: Change  # where the winner and the stub go
    changes: tuple[Change, ...]  # to the launches
    headers: tuple[str, ...]  # that the instance needs, and its file may not include
    is_in_header: bool
    has_c_linkage: bool
    in_place: InPlace | None = None
    in_arenas: tuple[str, ...] = ()  # the pointers that another was seen to follow in one allocation


def patch_for(launcher: Launcher, row: Row, stub: Stub, units: Units, namespace: str) -> Patch:
    unit, arguments, paths = row.kernels[0].unit, instantiation_of(launcher.steps), launcher.paths(stub)
    last = max(map(_last_needed, row.kernels), key=unit.parsed.declarations.index)
    place = after(unit, last.place.file, last.place.end, "", order=WINNER)
    names = [step.names for step in launcher.steps]
    if row.occurrences:
        definitions = [kernel.definition for kernel in row.kernels]
        written = [
            list(map(declared, (p.type for p in e.parts), own)) for e, own in zip(definitions, names, strict=True)
        ]
        head = stub.mirroring(max(definitions, key=lambda each: len(each.template)), unit, written)
        general = _function(head, stub.launches(list(map(with_own_arguments, definitions)), names))
        changes = [*row.changes(stub), *([replace(place, text=f"\n\n{general}", order=0)] if arguments else [])]
    else:
        head, changes = stub.mirroring(row.kernels[0].definition, unit), redirections(row.kernels[0], stub, units)
    if arguments:
        types = ([spelled(each.layout) for each in kernel.instance.parameters] for kernel in row.kernels)
        typed = [list(map(declared, *each)) for each in zip(types, names, strict=True)]
        head = "template <>\n" + stub.head(typed, "inline ", arguments)
    return Patch(
        namespace,
        replace(launcher.code, context={}),
        head,
        tuple(launcher.guards(stub)),
        f"{namespace}::{launcher.entry}({', '.join([*paths.values(), stub.configurations[0][-1]])});",
        tuple(stub.launches([kernel.spelled for kernel in row.kernels], names)),
        paths,
        {leaf.name: leaf.pointee for leaf in launcher.leaves if leaf.is_pointer},
        place,
        tuple(changes),
        tuple(header for word, header in _HEADERS.items() if word in arguments),
        is_in_header=last.place.file != unit.sources.main and not unit.sources.main.endswith(DRIVER),
        has_c_linkage=not all(kernel.symbol.startswith("_") for kernel in row.kernels),
        in_place=in_place(launcher, units, namespace),
        in_arenas=tuple(_in_arenas(launcher, row)),
    )


def changes_for(patch: Patch, winner: str, terms: Terms, given: Mapping[str, str], *, is_by_hand: bool) -> list[Change]:
    """`winner` is the text of the target's main file. The rewrites hold at any size, but a model's edit may not."""
    text, file = winner.replace(patch.code.opening, "", 1), given[patch.place.file]
    libraries = [name for name, quoted in included(text) if not quoted]
    missing = [name for name in (*patch.headers, *libraries) if f"<{name}>" not in file[: patch.place.start]]
    top = for_includes(file, patch.place.start)
    text = INCLUDE.sub(lambda each: each[0] if each["quoted"] else "", text)
    changes = [Change(patch.place.file, top, top, f"#include <{name}>\n") for name in missing]
    conditions = [renamed(in_c(each), patch.paths) for each in terms.assume]
    conditions += _untested_sizes(patch, terms) if is_by_hand else ()
    if patch.in_place and not conditions:
        changes += _in_place(patch, patch.in_place, _own_text(patch.code, text))
    else:
        guards = [*patch.guards, *(apart := _apart(patch, terms)), *conditions]
        stub = _function(patch.head, [_condition(guards), f"    return {patch.call}", *patch.fallback])
        own = _own_text(patch.code, _without_unchanged_kernels(patch.code, text))
        called = (Path(__file__).with_name(file) for name, file in _GUARDS.items() if f"::{name}(" in "".join(apart))
        own = _enclosed(patch, "\n\n".join([own, *(each.read_text().rstrip() for each in called)]))
        changes += [*patch.changes, replace(patch.place, text=f"\n\n{own}\n\n{stub}")]
    return [in_manner_of(given[each.file], each) for each in changes]


def restored_includes(given: Mapping[str, str]) -> list[Change]:
    """For the headers that this machine lacks, which were comments while the program was built."""
    return [Change(name, *each.span(), each[1]) for name, text in given.items() for each in LEFT_OUT.finditer(text)]


def _in_place(patch: Patch, place: InPlace, text: str) -> list[Change]:
    """If the kernel's body is all that changed, it is all of the patch."""
    [copy] = patch.code.kernels
    kernel, words = text.removesuffix(place.launcher).rstrip(), set(re.findall(r"\w+", text))
    shorter = {word: word.replace(copy.name, copy.original) for word in words if word.startswith(copy.name)}
    own = {word: name for word, name in shorter.items() if name not in words or word == copy.name}
    if kernel != text and _is_one_function(kernel):
        return [replace(place.definition, text=_respelled(kernel, own))]
    return [replace(place.definition, text=_enclosed(patch, _respelled(text, own))), *place.call]


def _respelled(text: str, names: Mapping[str, str]) -> str:
    """In comments too."""
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


def _is_one_function(text: str) -> bool:
    tokens = code_only(tokenize(text))
    body = next((at for at, token in enumerate(tokens) if token.text in ("{", ";")), 0)
    has_macros = any(each.macro for each in directives(tokenize(text)))
    return bool(body) and tokens[body].text == "{" and closing(tokens, body) == len(tokens) - 1 and not has_macros


def _without_unchanged_kernels(code: OwnCode, text: str) -> str:
    """A launcher that falls back on such a copy may as well launch the original, which stays anyway."""
    has_same_callees = not code.foreign and all(each in text for each in code.helpers)
    for copy in (each for each in code.kernels if each.text in text and has_same_callees):
        text = renamed(text.replace(copy.text, "", 1), {copy.name: copy.original})
    return text


def _own_text(code: OwnCode, text: str) -> str:
    """Helpers that no edit touched are the application's again. Copies are renamed, or lookup would find both."""
    names = code.foreign_names
    if all(helper in text for helper in code.helpers):
        for helper in code.helpers:
            text = text.replace(helper, "", 1)
    else:
        names += code.helper_names
    return re.sub(r"\n{3,}", "\n\n", renamed(text, {name: f"{name}_tuned" for name in names})).strip()


def _enclosed(patch: Patch, text: str) -> str:
    macros = dict.fromkeys(each.macro for each in directives(tokenize(text)) if each.command == "define")
    text += "".join(f"\n#undef {name}" for name in macros)
    if patch.is_in_header:  # each unit that includes it gets its own
        text = f"namespace {{\n\n{text}\n\n}}"
    text = f"namespace {patch.namespace} {{\n{text}\n}}  // namespace {patch.namespace}"
    return f'extern "C++" {{\n{text}\n}}' if patch.has_c_linkage else text


def _apart(patch: Patch, terms: Terms) -> list[str]:
    """No tested call wrote a buffer that overlaps another. One of unknown length may fill its allocation."""

    def length(name: str) -> str:
        if name in terms.nbytes:
            return _in_64_bits(terms.nbytes[name], patch.paths)
        return "1" if name in patch.in_arenas else f"{patch.namespace}::bytes_to_end({patch.paths[name]})"

    written = [name for name in patch.pointees if not terms.buffers.get(name, "").startswith("input")]
    if not written or len(patch.pointees) < 2:
        return []
    names = dict.fromkeys([*written, *patch.pointees])
    ranges = (f"{{{patch.paths[name]}, {length(name)}}}" for name in names)
    return [f"{patch.namespace}::buffers_are_apart({len(written)}, {{{', '.join(ranges)}}})"]


def _in_arenas(launcher: Launcher, row: Row) -> Iterator[str]:
    pointers = [leaf for leaf in launcher.leaves if leaf.is_pointer]
    seen = [[launch.places.get(leaf.address(launch), (-1, 0)) for leaf in pointers] for launch in row.launches]
    for at, leaf in enumerate(pointers):
        if any(other[0] == places[at][0] and other > places[at] for places in seen for other in places):
            yield leaf.name


def _in_64_bits(formula: str, paths: Mapping[str, str]) -> str:
    text = in_c(formula.replace("//", "/"))
    if re.search(r"\w\(", text):  # the arguments of `min` and `max` must have one type
        text = re.sub(r"\b\d+\b", r"\g<0>ll", text)
    text = text[1:-1] if text.startswith("(") else text
    return renamed(text, {name: f"(long long){paths[name]}" for name in names_in(formula)})


def _untested_sizes(patch: Patch, terms: Terms) -> Iterator[str]:
    """Where no buffer's length is known as a formula, only the sizes that decide the grid were varied."""
    extents = [description.partition("[")[2].removesuffix("]") for description in terms.buffers.values()]
    if any(names_in(extent) for extent in extents if extent):
        return
    for name, value in terms.scalars[0].items():
        is_in_grid = any(patch.paths[name] in re.findall(r"[\w.]+", guard) for guard in patch.guards)
        if isinstance(value, int) and not is_in_grid:
            tests = dict.fromkeys(f"{patch.paths[name]} == {scalars[name]}" for scalars in terms.scalars)
            yield f"({' || '.join(tests)})" if len(tests) > 1 else next(iter(tests))


def _condition(guards: Sequence[str]) -> str:
    """Lines break between guards, and between the ranges of buffers."""
    joined = " && ".join(re.sub(r"(?<!\},) ", "\0", guard) for guard in guards).replace(" &&", "\0&&")
    lines = textwrap.wrap(f"if\0({joined})", _WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n        ".join(lines).replace("\0", " ")


def _function(head: str, statements: Sequence[str]) -> str:
    return "\n    ".join([f"{head} {{", *statements]) + "\n}"


def _last_needed(kernel: Kernel) -> Declaration:
    """The kernel, unless a type among its template arguments is defined after it."""
    declarations, named = kernel.unit.parsed.declarations, re.findall(r"\w+", kernel.instantiation)
    later = declarations[declarations.index(kernel.definition) :]
    types = (each for each in later if each.kind == "type" and each.name in named and not each.owner)
    *_, last = kernel.definition, *types
    scopes = {each.qualified_name.rpartition("::")[0] for each in (last, kernel.definition)}
    if len(scopes) > 1 or not kernel.unit.is_editable(last.place.file):
        raise LeftAlone(f"it is instantiated for `{last.name}`, which is defined later and in another namespace")
    return last


def for_includes(file: str, before: int) -> int:
    """The start of the line after the directives that open the file, outside any conditional but its guard."""
    tokens = tokenize(file)
    code = next(
        (token.start for token in tokens if token.kind not in ("comment", "directive") and token.text != "\ufeff"),
        before,
    )
    opening = [each for each in directives(tokens) if each.span[1] <= code]
    inner = [each.group for each in opening if each.group and each.group[1] < before]
    ends = [
        each.span[1]
        for each in opening
        if not any(start <= each.span[0] and each.span[1] < end for start, end in inner)
    ]
    return file.index("\n", ends[-1]) + 1 if ends else int(file.startswith("\ufeff"))


def in_manner_of(file: str, change: Change) -> Change:
    return replace(change, text=re.sub(r"\r?\n", "\r\n", change.text)) if "\r\n" in file else change
