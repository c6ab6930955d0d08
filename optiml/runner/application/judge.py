"""Whether a run of a changed application agrees with the original's."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from optiml.core.options import Options
from optiml.core.records import Verdict
from optiml.inputs.application.comparison import buffer_difference, compared, output_difference
from optiml.inputs.application.workspace import failure
from optiml.runner.application.baseline import Baseline
from optiml.workers.capture.records import Observation, Plan

_HANG_FACTOR, _HANG_SECONDS = 10, 30.0


@dataclass
class Judge:
    baseline: Baseline
    options: Options
    _noisy: dict[int, Observation] = field(default_factory=dict)

    def run(self, at: int, plan: Plan) -> Observation:
        """One of the commands, on whatever is built."""
        seconds = _HANG_FACTOR * self.baseline.runs[at].seconds + _HANG_SECONDS
        return self.baseline.workspace.run(self.baseline.commands[at], plan, seconds)

    def noise(self, at: int) -> Observation:
        """The original once more, with other rounding."""
        if at not in self._noisy:
            self.baseline.workspace.restore()
            self._noisy[at] = self.run(at, self.baseline.plan_beside(at, nudges=self.options.precision != "exact"))
        return self._noisy[at]

    @contextlib.contextmanager
    def noise_beside(self) -> Iterator[None]:
        """While an idle GPU waits for other work. Once a patch is built, the noise would cost a build too."""
        workspace = self.baseline.workspace
        quick = [at for at, run in enumerate(self.baseline.runs) if run.seconds < workspace.build_seconds]
        with ThreadPoolExecutor(1) as thread:
            for at in quick if workspace.place.is_gpu else ():
                thread.submit(self.noise, at)  # if it fails, it does so again when it is needed
            yield

    def verdict(self, at: int, after: Observation) -> Verdict:
        before, text = self.baseline.runs[at], self.baseline.labels[at]
        if problem := failure(after) or after.unsupported:
            return Verdict("failed", f"`{text}` {problem}")
        if before.skipped or after.skipped:
            note = f"The patched program builds, but `{text}` is too large to compare on the CPU. Run it on a GPU."
            return Verdict("passed", notes=(note,))
        named = (*self.options.scratch, *self.options.compare)
        ignored = {each for name in named for each in self.baseline.meanings.get(name, ())}
        noisy = functools.partial(self.noise, at)
        regions = [each for each in self.baseline.regions[at] if each.users.isdisjoint(ignored)]
        wrong, unsteady = buffer_difference(regions, self.options.precision, before, after, noisy)
        if wrong:
            return Verdict("failed", wrong)
        status = f"its exit status is {after.status}, not {before.status}" if after.status != before.status else ""
        if changed := output_difference(before, after, noisy) or status:
            advice = "If it checks its results more strictly than rounding allows, pass precision='exact'"
            return Verdict("failed", f"the buffers agree, but {changed}. {advice}")
        notes = [
            f"The patched program ran `{text}`: the device buffers that its kernels write "
            f"({len(compared(regions, before))}) agree with the original's, and so do its exit status and the words "
            "that it prints."
        ]
        if unsteady:
            names = ", ".join(f"`{each}`" for each in unsteady)
            notes.append(f"{names} agreed only as far as the original does with itself when its rounding changes.")
        return Verdict("passed", notes=tuple(notes))
