"""A whole array or tensor in a run's folder, named for its content."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from optiml.errors import InputError
from optiml.task.signature import numpy_dtype


def store_array(array: Any, folder: Path) -> dict[str, Any] | None:
    """What `load_array` needs, or None for a view, whose strides and alignment a copy would lose."""
    if isinstance(array, np.ndarray):
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if not array.flags.c_contiguous or array.dtype.hasobject or (array.ctypes.data - owner.ctypes.data) % 16:
            return None
        data = array.reshape(-1).view(np.uint8)
        dtype = f"V{array.itemsize}" if array.dtype.names else array.dtype.name
    else:
        import torch

        if not array.is_contiguous() or array.storage_offset():
            return None
        data = array.detach().reshape(-1).view(torch.uint8).cpu().numpy()
        dtype = str(array.dtype).removeprefix("torch.")
    return {"file": store_bytes(data, folder).name, "dtype": dtype, "shape": list(array.shape)}


def load_array(stored: Mapping[str, Any], folder: Path) -> np.ndarray:
    path, name = folder / Path(stored["file"]).name, stored["dtype"]
    try:
        data = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} ({error}). Copy the run's whole folder.") from None
    return data.view([("bytes", name)] if name.startswith("V") else numpy_dtype(name)).reshape(stored["shape"])


def store_bytes(data: np.ndarray, folder: Path) -> Path:
    path = folder / f"{hashlib.sha256(data.data).hexdigest()[:20]}.npy"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.npy")
        np.save(draft, data)
        draft.rename(path)
    return path
