"""Keeping disturbed timings from what later runs learn."""

import math
import time
from collections.abc import Callable

_LOOK_SECONDS = 2.0  # between two looks, each of which takes the GPU 40 ms


class Lookout:
    """Holds back what a timing teaches until the GPU has been seen quiet after it, as it was before."""

    def __init__(self, is_quiet: Callable[[], bool]) -> None:
        self.has_seen_disturbance = False
        self._is_quiet, self._was_quiet, self._looked_at = is_quiet, True, -math.inf
        self._held: list[Callable[[], None]] = []

    def timed(self, teach: Callable[[], None]) -> None:
        """Call it after each timing, while the GPU is still free."""
        self._held.append(teach)
        if time.monotonic() - self._looked_at >= _LOOK_SECONDS:
            self.look()

    def look(self) -> None:
        held, self._held = self._held, []
        if not held:
            return
        was_quiet, self._was_quiet, self._looked_at = self._was_quiet, self._is_quiet(), time.monotonic()
        self.has_seen_disturbance |= not self._was_quiet
        if was_quiet and self._was_quiet:
            for teach in held:
                teach()
