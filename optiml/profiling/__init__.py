"""Where a program's time goes: Nsight Compute's counters, and a diagnosis from them or from a CPU trace."""

from optiml.profiling.diagnosis import diagnose
from optiml.profiling.errors import ProfileFailed, ProfilerUnavailable
from optiml.profiling.ncu import profile
from optiml.profiling.report import read_report

__all__ = ["ProfileFailed", "ProfilerUnavailable", "diagnose", "profile", "read_report"]
