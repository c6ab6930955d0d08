"""OptiML makes CUDA kernels faster, and checks that they still do the same thing."""

import importlib
from typing import TYPE_CHECKING

from optiml.core.errors import InputError, OptimlError, UnsupportedError

if TYPE_CHECKING:
    from optiml.api.ask_tell import ask, tell
    from optiml.api.check import check
    from optiml.api.generate import generate
    from optiml.api.optimize import load, optimize
    from optiml.api.predict import predict
    from optiml.api.result import Result

__all__ = [
    "InputError",
    "OptimlError",
    "Result",
    "UnsupportedError",
    "ask",
    "check",
    "generate",
    "load",
    "optimize",
    "predict",
    "tell",
]
_MODULES = {
    "Result": "api.result",
    "ask": "api.ask_tell",
    "check": "api.check",
    "generate": "api.generate",
    "load": "api.optimize",
    "optimize": "api.optimize",
    "predict": "api.predict",
    "tell": "api.ask_tell",
}


def __getattr__(name: str) -> object:
    """The rest loads on first use, so that importing is quick, for users and for worker processes alike."""
    if name not in _MODULES:
        raise AttributeError(f"module 'optiml' has no attribute {name!r}")
    return getattr(importlib.import_module(f"optiml.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
