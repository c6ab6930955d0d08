"""The way back to a whole program: patching it, and running it again."""

import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from optiml.forms.whole.agreement import Buffers, output_difference
from optiml.forms.whole.cutting import Cut
from optiml.forms.whole.recording import Mode, Recording, Start, build_marked, last_words, record
from optiml.gpu.detect import Place
from optiml.records import Program, Verdict
from optiml.toolchain.build import Build
from optiml.toolchain.native import BuildError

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
        complete = [at for at, each in enumerate(self.baselines) if each.recording.is_complete]
        notes: list[str] = []
        for at in complete:
            baseline = self.baselines[at]
            with tempfile.TemporaryDirectory(prefix="optiml-") as folder:
                after = record(built, baseline.start, self.place, Mode.RERUN, Path(folder))
                verdict = self._judged(
                    replace(baseline, is_timed=baseline.is_timed and must_gain),
                    after,
                    functools.partial(self._rerun, at),
                )
            if verdict.status != "passed":
                return Verdict(verdict.status, f"in the patched program, {verdict.reason}")
            notes += verdict.notes
        skipped = "The patched program compiles, but is too large to run on the CPU. Run it on a GPU."
        return Verdict("passed", notes=tuple(dict.fromkeys(notes or [skipped])))

    def _rerun(self, at: int, mode: Mode) -> Recording:
        if (at, mode) not in self._reruns:
            folder = Path(self._scratch.name) / f"{at}-{mode.name}"
            self._reruns[at, mode] = record(self.original, self.baselines[at].start, self.place, mode, folder)
        return self._reruns[at, mode]

    def _judged(self, baseline: Baseline, after: Recording, rerun: Callable[[Mode], Recording]) -> Verdict:
        before = baseline.recording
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
        if not self.place.is_gpu:
            return Verdict("passed", notes=tuple(notes))
        old, new = (each.region_ms for each in (rerun(Mode.RERUN), after))
        times = f"the launches took {new:.4g} ms, against {old:.4g} ms in the original (one run each, measured)"
        calls = sum(each.count for each in after.totals if not each.kernel)
        if baseline.is_timed and new > _SLOWER * old + _CALL_MS * calls + _ONCE_MS:
            return Verdict("failed", f"{times}; if it works on a warm cache, pass cache='warm'")
        return Verdict("passed", notes=(*notes, f"In the patched program, {times}."))
