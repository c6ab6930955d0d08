"""A whole array or tensor in a run's folder, named for its content."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from optiml.core.errors import InputError
from optiml.core.files import whole_file
from optiml.core.signature import dtype_name, numpy_dtype


def is_whole(array: Any) -> bool:
    """False for a view, whose strides or alignment a copy would lose."""
    if not isinstance(array, np.ndarray):
        return bool(array.is_contiguous() and not array.storage_offset())
    owner = array.base if isinstance(array.base, np.ndarray) else array
    return array.flags.c_contiguous and not array.dtype.hasobject and (array.ctypes.data - owner.ctypes.data) % 16 == 0


def store_array(array: Any, folder: Path) -> dict[str, Any]:
    """What `load_array` needs."""
    if isinstance(array, np.ndarray):
        data = array.reshape(-1).view(np.uint8)
        dtype = f"V{array.itemsize}" if array.dtype.names else array.dtype.name
    else:
        import torch

        data = array.detach().reshape(-1).view(torch.uint8).cpu().numpy()
        dtype = dtype_name(array)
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
        with whole_file(path) as file:  # private, since nothing says who may see an array
            np.save(file, data)
    return path
