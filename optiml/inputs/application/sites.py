"""The regions that ran, with what each was given. Those that matter are called from one new entry point."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from optiml.inputs.application.mark import Whole
from optiml.inputs.application.outline import Launcher
from optiml.inputs.application.record import Captured, Recording
from optiml.inputs.kernel.handles import handle_in
from optiml.rewrites.emit.kernel_edits import wrapped_list
from optiml.source import Source
from optiml.source.ctype import is_builtin_type
from optiml.source.kernel.fresh_names import claim

_STREAM = "CUstream_st*"
_BYTE = np.dtype([("byte", np.uint8)])  # a record, which suits a pointer of any type
_MOST_REPEATS = 256


@dataclass(frozen=True)
class Site:
    number: int
    launcher: Launcher
    captured: tuple[Captured, ...]  # one for each of the launcher's leaves
    variables: dict[str, Captured]
    calls: int
    ms: float

    @property
    def parameters(self) -> str:
        """Of the launcher."""
        pairs = zip(self.launcher.leaves, self.captured, strict=True)
        types = {value.name: value.declared or spelled(captured) for (value, _), captured in pairs}
        return ", ".join(f"{types[value.name]} {value.name}" for value in self.launcher.values)

    def nbytes(self, folder: Path) -> int:
        return sum((folder / file).stat().st_size for file in {each.file for each in self.captured if each.file})


def sites_in(whole: Whole, recording: Recording) -> list[Site]:
    sites = []
    for number, launcher in enumerate(whole.launchers):
        if recording.calls(number):
            values, count = recording.values[number], len(launcher.leaves)
            variables = dict(zip(whole.variables(launcher), values[count:], strict=True))
            times = recording.calls(number), recording.kernel_ms(number)
            sites.append(Site(number, launcher, tuple(values[:count]), variables, *times))
    return sites


def spelled(captured: Captured) -> str:
    type = captured.type.replace("(anonymous namespace)::", "")
    return "const " * captured.is_const + {_STREAM: "cudaStream_t", "unsigned long": "size_t"}.get(type, type)


def obstacle(site: Site, source: Source, folder: Path) -> str:
    """Why its call cannot be made again from what was captured."""
    for (value, member), captured in zip(site.launcher.leaves, site.captured, strict=True):
        name = f"`{value.argument}{member}`"
        kernels = (source.function(each) for each in site.launcher.region.kernels)
        written = [value.declared, captured.type, *(p.type_text for each in kernels if each for p in each.parameters)]
        if handle := next(filter(None, map(handle_in, written)), ""):
            return f"it takes {handle}"
        if captured.type == _STREAM:
            continue
        if captured.digits is not None:
            if not (captured.is_plain or is_builtin_type(captured.type)):
                return f"{name} is a `{captured.type}`, which is not a plain struct of this program"
        elif problem := _element_obstacle(captured.type.removesuffix("*"), source):
            return f"{name} points to {problem}"
        elif not captured.is_null and not captured.file:
            return f"{name} points to memory that did not come from cudaMalloc or cudaMallocManaged"
        elif not captured.is_null and not (folder / captured.file).exists():
            return f"{name} is too large to save"
    for name, captured in site.variables.items():
        type = source.variables[name].type
        if problem := _element_obstacle(type.name + "*" * type.pointers, source):
            return f"the device variable `{name}` holds {problem}"
        if not (folder / captured.file).exists():
            return f"the device variable `{name}` could not be read"
    if sum(each.type == _STREAM for each in site.captured) > 1:
        return "it uses several streams"
    return "" if any(each.file for each in (*site.captured, *site.variables.values())) else "it has no buffer"


def _element_obstacle(type: str, source: Source) -> str:
    name = type.split("<")[0].rpartition("::")[2]
    if name in source.aliases and source.aliases[name].name != name:
        return _element_obstacle(source.aliases[name].name + "*" * source.aliases[name].pointers, source)
    if type.endswith("*"):
        return "further device pointers"
    if is_builtin_type(name) or re.search(rf"\benum\s+(class\s+)?{re.escape(name)}\b", source.text):
        return ""
    if source.struct_fields(name) is None:
        return f"`{type}`, which is not a plain struct of this program"
    members = source.member_types(name).items()
    is_array = {member: bool(re.search(rf"\b{member}\s*\[\w+\]\s*[;,\[]", source.text)) for member, _ in members}
    inner = (each.name + "*" * (each.pointers > 0 and not is_array[member]) for member, each in members)
    return "further device pointers" if any(each.endswith("*") for each in inner) else ""


@dataclass
class Driver:
    """The entry point, which calls each site's launcher on buffers of its own."""

    source: Source
    folder: Path
    taken: set[str]
    parameters: dict[str, str] = field(default_factory=dict)  # the type of each
    args: dict[str, object] = field(default_factory=dict)
    groups: list[frozenset[str]] = field(default_factory=list)
    calls: dict[tuple[object, ...], tuple[list[str], int]] = field(default_factory=dict)  # statements, and how often

    def add(self, site: Site) -> None:
        key = site.launcher.name, *((each.digits, each.is_null, each.offset) for each in site.captured)
        statements, count = self.calls.get(key) or (self._statements(site), 0)
        self.calls[key] = statements, count + site.calls

    @property
    def repeats(self) -> tuple[int, ...]:
        """In proportion to how often the program calls each launcher."""
        counts = [count for _, count in self.calls.values()]
        unit = max(min(counts), max(counts) / _MOST_REPEATS)
        return tuple(max(1, round(count / unit)) for count in counts)

    def text(self, entry: str, struct: str, repeats: str) -> str:
        indent, is_weighted, lines = self.source.indent, max(self.repeats) > 1, []
        for at, (statements, _) in enumerate(self.calls.values()):
            loop = f"for (int turn{at} = 0; turn{at} < {repeats}.of{at}; turn{at}++) " * is_weighted
            lines += [*statements[:-1], loop + statements[-1]]
        parameters = [f"{type} {name}" for name, type in self.parameters.items()] + [
            f"{struct} {repeats}"
        ] * is_weighted
        members = " ".join(f"int of{at};" for at in range(len(self.calls)))
        return (
            "// Stands in for the program's own code, which calls these launchers. Do not edit it.\n"
            + f"struct {struct} {{ {members} }};\n" * is_weighted
            + f"void {entry}({wrapped_list(', '.join(parameters), len(entry) + 6)}) {{\n"
            + "".join(f"{indent}{line}\n" for line in lines)
            + "}\n"
        )

    def _statements(self, site: Site) -> list[str]:
        known, statements, arguments = set(self.parameters), [], []
        captured, memories = iter(site.captured), self._memories(site.captured)
        for value in site.launcher.values:
            names = [self._leaf(value.name + member, next(captured), site, memories, known) for member in value.members]
            if value.members == ("",):
                arguments += names
                continue
            arguments.append(claim(value.name, self.taken))
            statements.append(f"{value.declared} {arguments[-1]};")
            statements += [
                f"{arguments[-1]}{member} = {name};" for member, name in zip(value.members, names, strict=True)
            ]
        for name, variable in site.variables.items():
            self.args.setdefault(name, np.fromfile(self.folder / variable.file, _BYTE))
        self.groups.append(frozenset(self.parameters) - known)
        return [*statements, f"{namespace_of(site.launcher, self.source)}{site.launcher.name}({', '.join(arguments)});"]

    def _memories(self, captured: Sequence[Captured]) -> dict[str, np.ndarray]:
        return {each.file: np.memmap(self.folder / each.file, _BYTE, "r") for each in captured if each.file}

    def _leaf(self, hint: str, captured: Captured, site: Site, memories: dict[str, np.ndarray], known: set[str]) -> str:
        """A parameter for it, and the expression that gives it."""
        hint, type = hint.replace(".", "_"), spelled(captured)
        if captured.type == _STREAM:
            name = next((name for name, each in self.parameters.items() if each == type), "") or claim(hint, self.taken)
            self.parameters[name] = type
            return name
        number = None if captured.digits is None else bytes.fromhex(captured.digits)
        if number is not None and hint in known and self.parameters[hint] == type and self.args[hint] == number:
            return hint  # most launchers share the problem's sizes
        name = claim(hint, self.taken)
        self.parameters[name], self.args[name] = type, number
        if not captured.file:
            return name
        # The lowest pointer into an allocation comes with what lies before it, such as a halo.
        memory, size = memories[captured.file], captured.element_bytes
        is_lowest = captured.offset == min(each.offset for each in site.captured if each.file == captured.file)
        skipped = captured.offset // size if is_lowest and captured.type != "void*" else 0
        rest = memory[captured.offset - skipped * size :]
        self.args[name] = rest[: rest.size // size * size]
        return f"{name} + {skipped}" if skipped else name


def namespace_of(launcher: Launcher, source: Source) -> str:
    host = launcher.region.host
    written = re.search(r"(\w+::)*$", source.text[host.span[0] : host.name_span[0]])
    return host.qualified_name.removesuffix(host.name).removesuffix(written[0] if written else "")
