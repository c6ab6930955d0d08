"""Forecasts of runtime that need no GPU."""

from optiml.surrogate.anchors import speedup
from optiml.surrogate.data import Observation
from optiml.surrogate.model import Surrogate, forecast

__all__ = ["Observation", "Surrogate", "forecast", "speedup"]
