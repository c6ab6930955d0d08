"""Forecasts of runtime that need no GPU."""

from optiml.surrogate.bottleneck import Constants
from optiml.surrogate.model import forecast, speedup

__all__ = ["Constants", "forecast", "speedup"]
