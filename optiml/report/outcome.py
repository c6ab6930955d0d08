"""What a search found, as plain values."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optiml.core.events import Evidence
from optiml.core.records import Savings, Speedup
from optiml.report.no_gain import why_no_gain
from optiml.search.budget import gpu_runs_used
from optiml.search.confirmed import confirmed_speedup
from optiml.search.skip_policy import savings
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.source import saved_text

if TYPE_CHECKING:
    import networkx
    import pandas


def proviso(winner: Node | None) -> str:
    """What follows its speedup, wherever that is the headline."""
    return f" if built with {winner.verdict.flag}" if winner and winner.verdict and winner.verdict.flag else ""


def forecast_note(card: str) -> str:
    return f"No GPU was used: times are predicted for an {card}. Measure before you ship."


def models_of(searches: Collection[Search]) -> str:
    return ", ".join(sorted({name for search in searches for name in search.model.names})) or "none"


class Outcome:
    """Every figure is measured or predicted, as `evidence` says."""

    def __init__(self, search: Search, run_dir: Path | None, winner: Node | None = None) -> None:
        """`winner` stands in for the search's own."""
        self.run_dir = run_dir
        self._hold(search, winner)

    @property
    def files(self) -> dict[str, str]:
        """The winner's files by relative path; the original's if nothing was better."""
        return self._files_of(self._winner) if self._winner else dict(self._search.started.given)

    @property
    def no_gain(self) -> str:
        """Why there is no winner; empty if there is one."""
        return "" if self._winner else why_no_gain(self._search).text

    @property
    def runner_up(self) -> dict[str, str]:
        """With no winner: the files of a candidate that passed every check and seems faster, though not surely."""
        return self._files_of(node) if (node := self._search.runner_up) else {}

    @property
    def source(self) -> str:
        return self.files[self._search.started.program.main]

    @property
    def diff(self) -> str:
        return saved_text.diff(self._search.started.given, self.files)

    @property
    def evidence(self) -> Evidence:
        return self._search.started.evidence

    @property
    def speedup(self) -> float:
        """The geometric mean over the workloads; 1.0 if nothing was better."""
        return confirmed_speedup(self._confirmation)[0]

    @property
    def interval(self) -> tuple[float, float]:
        return confirmed_speedup(self._confirmation)[1:]

    @property
    def workloads(self) -> list[Speedup]:
        """Empty if the run ended before the original had a time of the kind that `evidence` names."""
        if self._confirmation:
            return list(self._confirmation.speedups)
        root = self._search.root
        times = root.milliseconds if self._search.is_measured else [each.milliseconds for each in root.forecasts]
        return [
            Speedup(label, ms, ms, 1.0, 1.0, 1.0)
            for label, ms in zip(self._search.started.workloads, times, strict=False)
        ]

    @property
    def edits(self) -> list[str]:
        """The titles of the edits that lead from the original to the winner."""
        return [node.edit.title for node in reversed(list(self._winner.lineage())[:-1])] if self._winner else []

    @property
    def stop_reason(self) -> str:
        """The limit that was reached, or "exhausted", "waiting" (for replies), "interrupted" or "unfinished"."""
        return self._search.stop_reason if self._search.is_finished else "unfinished"

    @property
    def assumptions(self) -> list[str]:
        """What was inferred, assumed or left unchecked."""
        search, winner = self._search, self._winner
        notes = [*search.started.assumptions, *search.notes]
        if "assume" in search.started.keywords:
            notes.append(f"The result holds only where {' and '.join(search.started.terms.assume)}.")
        if not search.is_measured:
            notes.append(forecast_note(search.started.terms.card.name))
        if winner and winner.verdict:
            notes.append(f"The winner passed {winner.verdict.tests} tests. It is tested, not proven.")
            notes += winner.verdict.notes
            notes += [f"It gives up {name}, as allow= permits: {how}" for name, how in winner.verdict.losses.items()]
        return notes + self._forgone()

    @property
    def cost(self) -> dict[str, float]:
        """Candidates, GPU runs, seconds, GPU seconds, tokens, and dollars (0 unless a price was given)."""
        search = self._search
        counts = {"candidates": len(search.nodes) - 1, "gpu_runs": gpu_runs_used(search) if search.is_measured else 0}
        return counts | {"seconds": search.seconds} | asdict(search.spent)

    @property
    def savings(self) -> Savings:
        """What the surrogate spared the GPU, and how its skips held up when some were measured anyway."""
        return savings(self._search)

    @property
    def trials(self) -> "pandas.DataFrame":
        """One row for each candidate. Row 0 is the original."""
        import pandas

        return pandas.DataFrame(map(self._row, self._search.nodes)).astype({"parent": "Int64"}).set_index("id")

    @property
    def tree(self) -> "networkx.DiGraph[int]":
        """Nodes carry the columns of `trials`, and their `source`, `rationale` and `diagnosis`."""
        import networkx

        graph: networkx.DiGraph[int] = networkx.DiGraph()
        for node in self._search.nodes:
            diagnosis = [each.text for each in node.diagnosis.bottlenecks] if node.diagnosis else []
            details = {"source": node.edit.program.source, "rationale": node.edit.rationale, "diagnosis": diagnosis}
            graph.add_node(node.id, **self._row(node), **details)
            if node.parent is not None:
                graph.add_edge(node.parent.id, node.id)
        return graph

    def _hold(self, search: Search, winner: Node | None = None) -> None:
        self._search, self._winner = search, winner or search.winner
        self._confirmation = self._winner.confirmation if self._winner else None

    def _files_of(self, finalist: Node) -> dict[str, str]:
        given = self._search.started.given
        files = (finalist.confirmation and finalist.confirmation.files) or finalist.edit.program.files
        return {name: saved_text.saved_like(given.get(name, ""), text) for name, text in files.items()}

    def _row(self, node: Node) -> dict[str, Any]:
        has_time = node.status in ("valid", "restricted")
        bottlenecks = node.diagnosis.bottlenecks if node.diagnosis else ()
        return {
            "id": node.id,
            "parent": node.parent.id if node.parent else None,
            "depth": node.depth,
            "proposer": node.move.rewrite if node.move else "original",
            "title": node.edit.title,
            "status": node.status,
            "reason": node.reason,
            "winner": node is self._winner,
            "speedup": self._search.speedup(node) if has_time else None,
            "evidence": self.evidence if has_time else None,
            "measured_ms": node.measured_ms if has_time else None,
            "predicted_ms": node.predicted_ms if node.status != "failed" else None,
            "bottleneck": bottlenecks[0].kind if bottlenecks else None,
            "reward": node.reward,
            "reward_terms": dict(node.reward_terms),
            "visits": node.visits,
            "seconds": node.seconds,
            "source_hash": node.edit.program.digest,
        }

    def _forgone(self) -> list[str]:
        """What giving up a property would have gained."""
        search = self._search
        best = (self._winner and search.speedup(self._winner)) or 1.0
        restricted = [
            node for node in search.nodes if node.status == "restricted" and (search.speedup(node) or 0) > 1.02 * best
        ]
        fastest = max(restricted, key=lambda node: search.speedup(node) or 0, default=None)
        if fastest is None or fastest.verdict is None:
            return []
        return [
            f"With allow={fastest.verdict.caveats}, candidate {fastest.id} could have won: "
            f"{search.speedup(fastest):.3g}x {self.evidence}, not confirmed."
        ]
