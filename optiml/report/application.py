"""What the run of an application found, as plain values."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from optiml.core.application import ApplicationRun, KernelReport, patched
from optiml.core.errors import InputError
from optiml.core.options import require_known
from optiml.report.outcome import Outcome, forecast_note
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.source import saved_text

if TYPE_CHECKING:
    import networkx

UNCONFIRMED = "unconfirmed.diff"  # the file of a patch from which an edit was left out
_NOT_IN_PLACE = "The new code needs buffers that do not overlap. A launch that is given one twice runs the original."
_TOGETHER = "Compile it together with the functions that it calls from other files"


@dataclass(frozen=True)
class Application:
    run: ApplicationRun
    searches: Mapping[str, Search]  # by target

    @property
    def edited(self) -> dict[str, list[KernelReport]]:
        """The kernels in the patch, by target. Those of one target share an edit."""
        targets = defaultdict(list)
        for kernel in self.run.kernels:
            if kernel.changes:
                targets[kernel.target].append(kernel)
        return dict(targets)

    @property
    def has_patch(self) -> bool:
        return bool(self.edited or self.run.loops)

    @property
    def speedup(self) -> float:
        """Of the GPU's time, as a geometric mean over the commands."""
        return statistics.geometric_mean(each.speedup for each in self.run.gpu_times) if self.has_patch else 1.0

    @property
    def interval(self) -> tuple[float, float]:
        bounds = [(each.low, each.high) for each in self.run.gpu_times] if self.has_patch else [(1.0, 1.0)]
        low, high = map(statistics.geometric_mean, zip(*bounds, strict=True))
        return low, high

    @property
    def originals(self) -> dict[str, str]:
        return self.run.given | self.run.originals

    @property
    def files(self) -> dict[str, str]:
        return self.files_without(()) if self.has_patch else self.originals

    @property
    def runner_up(self) -> dict[str, str]:
        loops = self.run.runner_up
        return replace(self, run=replace(self.run, loops=loops)).files if loops else {}

    @property
    def diff(self) -> str:
        return saved_text.diff(self.originals, self.files)

    @property
    def edits(self) -> list[str]:
        own = (f"{names(kernels)}: {title}" for target, kernels in self.edited.items() for title in self.titles(target))
        return [*own, *(f"{each.file}:{each.line}: Make the loop's launches from a graph" for each in self.run.loops)]

    @property
    def assumptions(self) -> list[str]:
        """The run's own, and then those of each edit's search, with the kernels that they hold for."""
        own = [*self.run.notes, *([] if self.run.evidence == "measured" else [forecast_note(self.run.card)])]
        holders = defaultdict[str, list[KernelReport]](list)
        for target, kernels in self.edited.items():
            for note in dict.fromkeys(self._outcome(target).assumptions):
                holders[_NOT_IN_PLACE if note.startswith("It gives up aliasing") else note] += kernels
        everyone = sum(map(len, self.edited.values()))
        notes = {note: kernels for note, kernels in holders.items() if note not in own}
        return own + [note if len(each) == everyone else f"{note} ({names(each)})" for note, each in notes.items()]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One for each kernel, the heaviest first."""
        before = sum(kernel.ms for kernel in self.run.kernels)
        after = sum(kernel.patched_ms or 0.0 for kernel in self.run.kernels)
        return [
            {
                "kernel": kernel.name,
                "file": kernel.file,
                "line": kernel.line,
                "launches": kernel.launches,
                "ms": kernel.ms,
                "share": kernel.ms / before if before else 0.0,
                "patched_ms": kernel.patched_ms,
                "patched_share": kernel.patched_ms / after if after and kernel.patched_ms is not None else None,
                "speedup": kernel.ms / kernel.patched_ms if kernel.changes and kernel.patched_ms else 1.0,
                "evidence": self.run.evidence,
                "predicted_headroom": self._headroom(kernel),
                "is_patched": bool(kernel.changes),
                "reason": kernel.reason,
                "target": kernel.target if kernel.target in self.searches else "",
            }
            for kernel in self.run.kernels
        ]

    @property
    def tree(self) -> "networkx.DiGraph[str]":
        """Every target's tree. A node is named TARGET/ID."""
        import networkx

        graph: networkx.DiGraph[str] = networkx.DiGraph()
        for target, search in self.searches.items():
            tree = Outcome(search, None).tree
            graph.add_nodes_from((f"{target}/{id}", {"target": target, **row}) for id, row in tree.nodes(data=True))
            graph.add_edges_from((f"{target}/{above}", f"{target}/{below}") for above, below in tree.edges)
        return graph

    def titles(self, target: str) -> list[str]:
        return self._outcome(target).edits or [_TOGETHER]

    def files_without(self, targets: Collection[str]) -> dict[str, str]:
        kept = (kernel for target, kernels in self.edited.items() if target not in targets for kernel in kernels)
        changes = [change for kernel in kept for change in kernel.changes]
        return patched(self.run.given, changes + [change for each in self.run.loops for change in each.changes])

    def diff_without(self, kernels: Collection[str]) -> str:
        """Its first line, which git and patch pass over, says that it is not confirmed."""
        edited = self.edited
        targets = {kernel.name: target for target, each in edited.items() for kernel in each}
        require_known(kernels, targets, "kernel in the patch")
        left_out = {targets[name]: edited[targets[name]] for name in kernels}
        if not left_out:
            return self.diff
        if left_out.keys() == edited.keys():
            raise InputError("That leaves out every edit, so no patch is left.")
        without = names([kernel for each in left_out.values() for kernel in each])
        label = f"Not confirmed: the patch without the edit of {without}. Build and test it yourself.\n\n"
        return label + saved_text.diff(self.originals, self.files_without(left_out))

    def _outcome(self, target: str) -> Outcome:
        return Outcome(self.searches[target], None, entrant(self.searches[target]))

    def _headroom(self, kernel: KernelReport) -> float | None:
        """How many times faster the roofline would let it be, as it now stands, on its first captured launch."""
        if (search := self.searches.get(kernel.target)) is None:
            return None
        node = entrant(search) if kernel.changes else search.root
        times = node.milliseconds if search.is_measured else [each.milliseconds for each in node.forecasts]
        floor = node.diagnosis.floor_ms if node.diagnosis else None
        return max(1.0, times[0] / floor) if times and floor else None


def entrant(search: Search) -> Node:
    """What is tried in the program: the winner, else the fastest that passed the full check, else the original.

    On a GPU the program's own time can confirm an edit whose search could not, or did not get to it.
    """
    checked = [node for node in search.nodes if node.is_examined and node.is_eligible and search.is_measured]
    return search.winner or max([search.root, *checked], key=lambda node: search.speedup(node) or 1)


def names(kernels: Collection[KernelReport]) -> str:
    return " and ".join(kernel.name for kernel in kernels)
