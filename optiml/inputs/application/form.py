"""The way back to a whole program: patching it, and running it again."""

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from optiml.core.records import Program, Verdict
from optiml.inputs.application.agreement import Buffers, output_difference
from optiml.inputs.application.cut import Cut
from optiml.inputs.application.record import Mode, Recording, Start, build_marked, last_words, record
from optiml.toolchain.build import Build
from optiml.toolchain.native import BuildError
from optiml.workers.detect import Place

# One run is no fine measurement. It may be this much slower: in all, for each call, and once.
_SLOWER, _CALL_MS, _ONCE_MS = 1.1, 0.003, 0.05


@dataclass(frozen=True)
class Baseline:
    start: Start
    recording: Recording
    is_timed: bool = True  # the search is for this run's sizes


@dataclass
class WholeProgram:
    cut: Cut
    original: Build  # with its regions marked
    baselines: tuple[Baseline, ...]
    buffers: Buffers
    place: Place
    _reruns: dict[tuple[int, Mode], Recording] = field(default_factory=dict)
    _scratch: tempfile.TemporaryDirectory[str] = field(default_factory=lambda: tempfile.TemporaryDirectory("-optiml"))

    @property
    def given(self) -> dict[str, str]:
        return self.cut.whole.program.files

    def patch_back(self, program: Program) -> dict[str, str]:
        return self.cut.rejoined(program).files

    def confirm(self, files: dict[str, str]) -> Verdict:
        return self.compare(self.cut.marked(replace(self.cut.whole.program, files=files)))

    def compare(self, marked: Program, *, must_gain: bool = True) -> Verdict:
        try:
            built = build_marked(marked, self.place.card.arch)
        except BuildError as error:
            return Verdict("failed", f"the patched program does not compile:\n{error}")
        notes: list[str] = []
        for at, baseline in enumerate(self.baselines):
            if not baseline.recording.is_complete:
                continue
            with self._run(built, baseline) as after:
                verdict = self._judged(baseline.recording, after, functools.partial(self._rerun, at))
            if verdict.status == "passed" and self.place.is_gpu:
                notes += verdict.notes
                verdict = self._timed(at, built, after, must_gain=must_gain and baseline.is_timed)
            if verdict.status != "passed":
                return Verdict(verdict.status, f"in the patched program, {verdict.reason}")
            notes += verdict.notes
        skipped = "The patched program compiles, but is too large to run on the CPU. Run it on a GPU."
        return Verdict("passed", notes=tuple(dict.fromkeys(notes or [skipped])))

    @contextlib.contextmanager
    def _run(self, built: Build, baseline: Baseline) -> Iterator[Recording]:
        with tempfile.TemporaryDirectory(prefix="optiml-") as folder:
            yield record(built, baseline.start, self.place, Mode.RERUN, Path(folder))

    def _timed(self, at: int, built: Build, after: Recording, *, must_gain: bool) -> Verdict:
        old, new = self._rerun(at, Mode.RERUN).region_ms, after.region_ms
        calls = sum(each.count for each in after.totals if not each.kernel)
        most = _SLOWER * old + _CALL_MS * calls + _ONCE_MS if must_gain else math.inf
        if new > most:  # once may be chance
            with self._run(built, self.baselines[at]) as again:
                new = new if again.failure else again.region_ms
        times = f"the launches took {new:.4g} ms, against {old:.4g} ms in the original (one run each, measured)"
        if new > most:
            return Verdict("failed", f"{times}; if it works on a warm cache, pass cache='warm'")
        return Verdict("passed", notes=(f"In the patched program, {times}.",))

    def _rerun(self, at: int, mode: Mode) -> Recording:
        if (at, mode) not in self._reruns:
            folder = Path(self._scratch.name) / f"{at}-{mode.name}"
            self._reruns[at, mode] = record(self.original, self.baselines[at].start, self.place, mode, folder)
        return self._reruns[at, mode]

    def _judged(self, before: Recording, after: Recording, rerun: Callable[[Mode], Recording]) -> Verdict:
        if obstacle := after.said.get("unsupported"):
            return Verdict("unsupported", obstacle)
        if after.failure:
            return Verdict("failed", after.failure)
        if not after.is_complete:
            return Verdict("unsupported", f"`{after.said['skipped']}` is too much to emulate")
        noisy = Mode.RERUN if self.buffers.precision == "exact" else Mode.NUDGED
        wrong, unsteady = self.buffers.difference(before, after, lambda: rerun(noisy))
        if wrong:
            return Verdict("failed", wrong)
        status = f"the exit status is {after.status}, not {before.status}" * (after.status != before.status)
        if changed := output_difference(before, after, lambda: rerun(Mode.RERUN)) or status:
            advice = "If the program checks its results more strictly than rounding allows, pass precision='exact'"
            return Verdict("failed", f"the buffers agree, but {changed}.{last_words(after)} {advice}")
        notes = [
            f"The patched program was run: its {len(self.buffers.compared(before))} device buffers agree with the "
            "original's, and so do its exit status and the words that it prints."
        ]
        if unsteady:
            notes.append(f"{', '.join(f'`{each}`' for each in unsteady)} agreed only as far as the original does "
                         "with itself when its rounding changes.")  # fmt: skip
        return Verdict("passed", notes=tuple(notes))
