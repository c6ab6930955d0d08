"""A whole program as one text, with a launcher ready for each of its regions."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.inputs.application.outline import Launcher, outline
from optiml.inputs.application.regions import regions_of
from optiml.inputs.kernel.entry import reachable
from optiml.inputs.kernel.variables import device_variables
from optiml.rewrites import Declined
from optiml.source import Function, Source, read
from optiml.source.edits import Splice, deletion, splice
from optiml.source.joined_files import joined, separated
from optiml.source.kernel.fresh_names import claim
from optiml.source.printer import show
from optiml.source.trees import names
from optiml.verify.frozen import dependencies


@dataclass(frozen=True)
class Whole:
    program: Program  # its entry is "main", or a function that takes host memory
    source: Source  # all its files, joined
    launchers: tuple[Launcher, ...]  # a region's number is its place here
    declined: dict[str, str]  # why launches of a kernel have no launcher

    @functools.cached_property
    def marked(self) -> Program:
        """The program, telling capture.cpp of each region. Its lines keep their numbers."""
        hosts = dict.fromkeys(each.region.host for each in self.launchers)
        edits = (Splice(host.span, self.host_text(host, calling=(), marked=True)) for host in hosts)
        return separated(self.program, splice(self.source.text, edits))

    def variables(self, launcher: Launcher) -> list[str]:
        """The device variables that its kernels use."""
        return sorted(dependencies(self.source, launcher.region.kernels) & set(device_variables(self.source)))

    def host_text(self, host: Function, calling: Collection[int], *, marked: bool) -> str:
        """The function, with calls of their launchers in place of the regions that `calling` numbers."""
        text, edits = self.source.text, []
        for number, launcher in enumerate(self.launchers):
            if launcher.region.host != host or not (marked or number in calling):
                continue
            *earlier, last = spans = launcher.region.spans
            work = launcher.call if number in calling else " ".join(text[slice(*span)] for span in spans)
            edits += [Splice(span, "") if marked else deletion(text, span) for span in earlier]
            edits.append(Splice(last, self._marked(number, work) if marked else work))
        start, end = host.span
        return splice(text[start:end], (replace(e, span=(e.span[0] - start, e.span[1] - start)) for e in edits))

    def _marked(self, number: int, work: str) -> str:
        launcher = self.launchers[number]
        notes = [f"optiml_value(({value.argument}){member});" for value, member in launcher.leaves]
        notes += [f"optiml_variable(&{name}, sizeof({name}));" for name in self.variables(launcher)]
        notes.append(f"optiml_go({show(launcher.region.stream)});")
        return f"{{ optiml_begin({number}); {' '.join(notes)} {work} optiml_end(); }}"


def read_whole(program: Program) -> Whole:
    source = read(joined(program))
    root = source.function(program.entry.split("<")[0])
    if root is None:
        raise InputError(f"The source does not define `{program.entry}`.")
    hosts = [each for each in source.functions if each.kind == "host" and each in reachable(source, root)]
    launchers, declined, taken = list[Launcher](), dict[str, str](), set(source.identifiers)
    for host in hosts:
        for call in (each for each in host.calls if each.startswith("cudaLaunch")):
            reason = f"`{host.name}` launches it through {call}, which is not captured"
            declined |= dict.fromkeys(names(source.body(host)), reason)
    for region in (region for host in hosts for region in regions_of(source, host)):
        try:
            launcher = outline(source, region)
        except Declined as reason:
            declined |= dict.fromkeys(region.kernels, str(reason))
            continue
        # A warm-up launch is often the same as the timed one.
        twin = next((each.name for each in launchers if _is_twin(each, launcher)), None)
        ends = dict.fromkeys((region.kernels[0], region.kernels[-1]))
        launchers.append(replace(launcher, name=twin or claim("_".join(["launch", *ends]), taken)))
    return Whole(program, source, tuple(launchers), declined)


def _is_twin(a: Launcher, b: Launcher) -> bool:
    return (a.region.host, a.values, a.body) == (b.region.host, b.values, b.body)


def by_identity(source: Source) -> Mapping[tuple[str, int], Function]:
    """Functions by their name, and their place among those of that name."""
    found: dict[tuple[str, int], Function] = {}
    for function in source.functions:
        found[function.qualified_name, sum(name == function.qualified_name for name, _ in found)] = function
    return found
