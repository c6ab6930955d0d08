"""OptiML makes CUDA kernels faster, and checks that they still do the same thing."""

import importlib
from typing import TYPE_CHECKING

from optiml.errors import InputError, OptimlError, UnsupportedError

if TYPE_CHECKING:
    from optiml.api.asking import ask, tell
    from optiml.api.checking import check
    from optiml.api.generating import generate
    from optiml.api.optimizing import load, optimize
    from optiml.api.predicting import predict
    from optiml.result import Result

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
    "Result": "result",
    "ask": "api.asking",
    "check": "api.checking",
    "generate": "api.generating",
    "load": "api.optimizing",
    "optimize": "api.optimizing",
    "predict": "api.predicting",
    "tell": "api.asking",
}


def __getattr__(name: str) -> object:
    """The rest loads on first use, so that importing is quick, for users and for worker processes alike."""
    if name not in _MODULES:
        raise AttributeError(f"module 'optiml' has no attribute {name!r}")
    return getattr(importlib.import_module(f"optiml.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
