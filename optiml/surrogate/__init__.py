"""Forecasts of runtime that need no GPU. Their blind spots:

- Only the H200 was measured, with hardly any wgmma or TMA. Learning a new card is tested on rescaled H200 times alone.
- Traced blocks leave the others' results undone, and do not stand for the rest where the work depends on the data.
- Local arrays are taken to stay in L1. Where they do not, a kernel may be six times slower than its forecast.
- What ptxas merges, hoists, unrolls and spills is estimated, and so are caches, with no model of their sets: a thread
  for each long row, with stores, is off by up to 2x.
- The same atomics on a small table took twice as long in one process as in another, probably by where it lay.
- An allocation or a synchronisation costs a constant, and launches on several streams are taken to run in turn.
"""

from optiml.surrogate.anchors import speedup
from optiml.surrogate.data import Observation
from optiml.surrogate.model import Surrogate, forecast

__all__ = ["Observation", "Surrogate", "forecast", "speedup"]
