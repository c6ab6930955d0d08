"""OptiML makes CUDA kernels faster, and checks that they still do the same thing."""

from typing import TYPE_CHECKING

from optiml.errors import InputError, OptimlError, UnsupportedError

if TYPE_CHECKING:
    from optiml.api import check, load, optimize
    from optiml.result import Result

__all__ = ["InputError", "OptimlError", "Result", "UnsupportedError", "check", "load", "optimize"]


def __getattr__(name: str) -> object:
    """The rest loads on first use, so that importing is quick, for users and for worker processes alike."""
    if name not in __all__:
        raise AttributeError(f"module 'optiml' has no attribute {name!r}")
    from optiml import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
