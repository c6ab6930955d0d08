"""Launches that follow one another in the source, with nothing between them that needs their results.

The earlier ones can then sink down to the last, where one call of a stub stands for all.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from optiml.core.application import Change
from optiml.inputs.application.launch_sites import Stub, as_call, sites_of
from optiml.inputs.application.units import Kernel, Unit, Units
from optiml.source.clang import LaunchSite, reach
from optiml.source.edits import Span, Splice, deletion, line_start, splice
from optiml.source.tokens import Token, code_only, tokenize
from optiml.workers.capture.records import Launched, Snapshot

HOST_SEES_MEMORY = (
    "cudaMallocManaged",
    "__managed__",
    "cudaHostAlloc",
    "cudaMallocHost",
    "cudaHostRegister",
    "thrust",
)
OTHER_STREAMS = ("cudaStreamCreate", "cudaStreamPerThread")
_CALL = r"cuda(GetLastError|PeekAtLastError|DeviceSynchronize) \( \)"
_CHECKED = r'(?P<check>\w+ \( )?{}(?(check)( , ("[^"]*"|__FILE__|__LINE__))* \))'  # bare, or in a macro's hands
CHECK_OR_WAIT = re.compile(_CHECKED.format(_CALL))
_ALLOCATION = re.compile(
    _CHECKED.format(r"cudaMalloc \( (\( void \* \* \) )?& (?P<name>\w+) , (?P<value>((?!cuda).)*) \)")
)
_POINTER = re.compile(r"(const |unsigned )*\w+ \* (?P<name>\w+)(?P<value>)( = (nullptr|NULL|0))?")
_GEOMETRY = re.compile(r"(const )?(dim3|int|unsigned( int)?|size_t) (?P<name>\w+) [=({](?P<value>.*)")
EFFECTS = re.compile(r"\+\+|--|(?<![=!<>])=(?!=)|<<=|>>=")


@dataclass(frozen=True)
class Occurrence:
    """A row in the source."""

    sites: tuple[LaunchSite, ...]
    gone: tuple[Span, ...]  # the statements of the launches but the last, and the waits between them


@dataclass(frozen=True)
class Row:
    """One kernel is the simplest case, and may be launched in any way."""

    kernels: tuple[Kernel, ...]
    launches: Sequence[Launched]  # each stands for one of every kernel
    occurrences: tuple[Occurrence, ...] = ()

    def changes(self, stub: Stub) -> Iterator[Change]:
        unit = self.kernels[0].unit
        for each in self.occurrences:
            last = each.sites[-1]
            text, name = unit.parsed.files[last.place.file], unit.name(last.place.file)
            opening = text[last.place.start : last.kernel_at.start] + stub.name
            opening += max(_template_arguments(site, unit) for site in each.sites) + "("
            margin = re.sub(r"\S", " ", text[line_start(text, last.place.start) : last.place.start] + opening)
            arguments = f",\n{margin}".join(_as_arguments(site, text) for site in each.sites)
            yield Change(name, *last.place.span, f"{opening}{arguments})")
            yield from (Change(name, *deletion(text, span).span, "") for span in each.gone)


def row_of(kernels: Sequence[Kernel], launches: Sequence[Launched], units: Units) -> Row | None:
    """If these kernels are launched in no other way. `launches` are all that were looked at, in their order."""
    symbols = [kernel.symbol for kernel in kernels]
    runs = (launches[at : at + len(kernels)] for at, each in enumerate(launches) if each.symbol == symbols[0])
    seen = [in_a_row(run) for run in runs if [each.symbol for each in run] == symbols]
    if len(kernels) == 1:
        return Row(tuple(kernels), seen)
    if not seen or any(map(_has_parts_of_one_buffer, seen)) or not _can_share_a_stub(kernels, units):
        return None
    unit = kernels[0].unit
    places = ({site.place: site for site in sites_of(kernel, unit)} for kernel in kernels)
    sites = [[own[place] for place in sorted(own)] for own in places]
    if len(set(map(len, sites))) > 1:
        return None
    found = [_occurrence(each, unit, units) for each in zip(*sites, strict=True)]
    return Row(tuple(kernels), seen, tuple(filter(None, found))) if found and all(found) else None


def in_a_row(launches: Sequence[Launched]) -> Launched:
    if len(launches) == 1:
        return launches[0]
    arguments = tuple(argument for each in launches for argument in each.arguments)
    places = {address: place for each in launches for address, place in each.places.items()}
    ms = sum(each.ms for each in launches)
    return replace(launches[0], arguments=arguments, places=places, ms=ms, parts=tuple(launches))


def before_all(snapshots: Sequence[Snapshot]) -> Snapshot:
    """A buffer that no earlier launch of a row is given holds the same before its first user as before the row."""
    pieces = {piece.address: piece for each in reversed(snapshots) for piece in each.pieces}
    problem = next((each.problem for each in snapshots if each.problem), "")
    return Snapshot(in_a_row([each.launch for each in snapshots]), (*pieces.values(),), snapshots[0].variables, problem)


def _has_parts_of_one_buffer(launch: Launched) -> bool:
    """The tests would take them for separate buffers."""
    places = set(launch.places.values())
    return len({allocation for allocation, _ in places}) < len(places)


def _can_share_a_stub(kernels: Sequence[Kernel], units: Units) -> bool:
    unit, definitions = kernels[0].unit, [kernel.definition for kernel in kernels]
    names = {each.name for each in definitions}
    heads = {tuple(unit.parsed.text(part.place) for part in each.template) for each in definitions if each.template}
    return (
        all(kernel.unit is unit and unit.general(kernel.instance) == kernel.definition for kernel in kernels)
        and all(list(units.mentioning(name)) == [unit] for name in names)
        and sum(each.name in names for each in unit.parsed.declarations) == len(names) == len(kernels)
        and len({each.qualified_name.removesuffix(each.name) for each in definitions}) == 1
        and len(heads) <= 1
        and len({kernel.instantiation for kernel in kernels} - {""}) <= 1
        and not any(re.search(r"[\[(]", part.type) for each in definitions for part in each.parts)
        and not mentions(units, HOST_SEES_MEMORY)
    )


def _occurrence(sites: Sequence[LaunchSite], unit: Unit, units: Units) -> Occurrence | None:
    file = sites[0].place.file
    text, gone = unit.parsed.files[file], list[Span]()
    if not unit.is_editable(file) or not all(is_plain(site, unit) and site.place.file == file for site in sites):
        return None
    before = code_only(tokenize(text[: sites[0].place.start]))[-1].text
    if before not in (";", "{", "}") or len({_template_arguments(site, unit) for site in sites} - {""}) > 1:
        return None
    sinking = set[str]()
    for site, following in itertools.pairwise(sites):
        sinking.update(re.findall(r"\w+", unit.parsed.text(site.place)))
        tokens = tokenize(text[site.place.end : following.place.start], site.place.end)
        tokens = [token for token in tokens if token.kind != "comment"]
        if not tokens or {tokens[0].text, tokens[-1].text} != {";"}:
            return None
        gone.append((site.place.start, tokens[0].end))
        ends = [at for at, token in enumerate(tokens) if token.text == ";"]
        for statement in (tokens[start + 1 : end + 1] for start, end in itertools.pairwise(ends)):
            is_wait = any(token.text == "cudaDeviceSynchronize" for token in statement)
            if not _is_idle(statement, sinking, unit) or (is_wait and mentions(units, OTHER_STREAMS)):
                return None
            gone += [(statement[0].start, statement[-1].end)] if is_wait else []
    return Occurrence(tuple(sites), tuple(gone))


def is_plain(site: LaunchSite, unit: Unit) -> bool:
    """It is written out where it stands, and evaluating its arguments does nothing else."""
    chevrons, text = site.chevrons_at, unit.parsed.files[site.place.file]
    if chevrons is None or not (site.place.holds(chevrons) and site.place.holds(site.kernel_at)):
        return False
    is_whole = bool(as_call(text, chevrons.start)) and not any(e.place.holds(chevrons) for e in unit.parsed.macro_uses)
    return is_whole and _only_computes(_as_arguments(site, text), unit)


def _is_idle(statement: Sequence[Token], sinking: set[str], unit: Unit) -> bool:
    """A check for errors, a wait, or a new size or buffer whose name the launches that pass it do not use."""
    words = " ".join(token.text for token in statement[:-1])
    if found := _GEOMETRY.fullmatch(words) or _POINTER.fullmatch(words) or _ALLOCATION.fullmatch(words):
        is_written_out = all(token.kind != "directive" for token in statement)
        return is_written_out and found["name"] not in sinking and _only_computes(found["value"], unit)
    return bool(CHECK_OR_WAIT.fullmatch(words))


def _only_computes(expressions: str, unit: Unit) -> bool:
    """It changes nothing itself, and no function or macro that it leads to can use the GPU."""
    called = set(re.findall(r"(\w+)\s*\(", expressions))
    reached = reach(unit.parsed, [], called)
    functions = [each for each in reached.declarations if each.kind == "function"]
    is_known = {each.name for each in functions} == {each.name for each in functions if each.body}
    uses_gpu = any(each.space == "global" for each in functions) or any(w.startswith("cu") for w in reached.words)
    return is_known and not uses_gpu and not EFFECTS.search(expressions)


def mentions(units: Units, words: Sequence[str]) -> bool:
    return any(unit.mentions(word) for unit in units.all for word in words)


def _template_arguments(site: LaunchSite, unit: Unit) -> str:
    end = site.chevrons_at.start if site.chevrons_at else site.kernel_at.start
    return re.sub(r"^\w+", "", unit.parsed.files[site.place.file][site.kernel_at.start : end]).strip()


def _as_arguments(site: LaunchSite, text: str) -> str:
    """Its configuration and its arguments, as one list."""
    assert site.chevrons_at is not None
    opening, joint = as_call(text, site.chevrons_at.start)
    start = opening.span[1]
    return splice(
        text[start : site.place.end - 1], [Splice((joint.span[0] - start, joint.span[1] - start), joint.text)]
    )


def arguments_of(site: LaunchSite, unit: Unit) -> list[str]:
    """Of a plain launch: the four of its configuration, and the kernel's."""
    text, depth, cuts = _as_arguments(site, unit.parsed.files[site.place.file]), 0, [-1]
    for token in code_only(tokenize(text)):
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        cuts += [token.start] if token.text == "," and not depth else []
    return [text[start + 1 : end].strip() for start, end in itertools.pairwise([*cuts, len(text)])]
