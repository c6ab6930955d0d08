"""The two ways in which profiling fails. Neither ends a search."""

from optiml.core.errors import OptimlError


class ProfilerUnavailable(OptimlError):
    """Nsight Compute cannot work on this machine until the user acts. The message says how."""


class ProfileFailed(OptimlError):
    """This one profile was lost; the next may succeed."""
