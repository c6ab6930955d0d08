"""Results as PyTorch operators, and PyTorch modules as tasks. PyTorch is imported only when one of them is used."""

from typing import Any

from optiml.core.errors import UnsupportedError


def import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError:
        raise UnsupportedError(f"{purpose} needs PyTorch. Run `pip install 'optiml-cuda[torch]'`.") from None
    return torch
