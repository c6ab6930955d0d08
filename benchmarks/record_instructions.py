"""Records what a Hopper GPU answers to each instruction form that the emulator supports.

    python benchmarks/record_instructions.py [OUTPUT.npz]

tests/emulator/test_instructions.py replays the recording. The forms are in tests/emulator/forms.py.
"""

import ctypes
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

FORMAT = 1
LANES = 256
TESTS = Path(__file__).resolve().parent.parent / "tests" / "emulator"


def with_edges(edges: np.ndarray, random: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Four rows of operands. The first two begin with every pair of twelve edge cases, and then the other edges."""
    rows = random.copy()
    rows[0, :144], rows[1, :144] = edges[:12].repeat(12), np.tile(edges[:12], 12)
    rows[2:, :144] = rng.choice(edges, (2, 144))
    rows[0, 144 : 132 + len(edges)] = edges[12:]
    return rows


def integers(bits: int, rng: np.random.Generator) -> np.ndarray:
    top = 1 << bits - 1
    edges = [0, 1, 2, -1, -2, 7, 255, top, top - 1, top + 1, 1 << bits // 2, -128, 127, 128, 2**24 + 1, 2**53 + 1]
    random = rng.integers(-top, top, (4, LANES)) >> rng.integers(0, bits, (4, LANES)) * rng.integers(0, 2, (4, LANES))
    return with_edges(
        np.array([edge % (2 * top) for edge in edges], f"u{bits // 8}"), random.astype(f"u{bits // 8}"), rng
    )


def floats(dtype: type, rng: np.random.Generator) -> np.ndarray:
    limits = ml_dtypes.finfo(dtype)
    tiny, epsilon = float(limits.smallest_normal), float(limits.eps)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, float(limits.max), tiny, -tiny / 4, 1 + epsilon, epsilon / 2]
    edges += [0.5, -0.5, 1.5, 2.5, -2.5, 255.5, 448, 465, 65504, 65520, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 2.0**64]
    edges += [1 + 2.0**-8, 1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-11, 1 + 3 * 2.0**-11, 2.0**-25, 2.0**-140, 2.0**127, -130]
    random = rng.standard_normal((4, LANES)) * 2.0 ** rng.integers(-8, 9, (4, LANES))
    return with_edges(np.array(edges).astype(dtype), random.astype(dtype), rng)


def operands(names: tuple[str, ...]) -> np.ndarray:
    rng = np.random.default_rng(0)
    pools = {f"int{bits}": integers(bits, rng) for bits in (16, 32, 64)}
    pools |= {f"nonzero{bits}": np.maximum(pools[f"int{bits}"], 1) for bits in (16, 32, 64)}
    counts = np.array([0, 1, 4, 15, 16, 31, 32, 33, 63, 64, 65, 255])
    pools["count32"] = with_edges(counts, rng.integers(0, 40, (4, LANES)), rng).astype(np.uint32)
    pools["lane32"] = rng.integers(0, 32, (4, LANES)).astype(np.uint32)
    pools["few32"] = rng.integers(-3, 4, (4, LANES)).astype(np.int32)
    odds = np.array([0, 1, 0.03, 0.97, 0.5, 0.5, 0.1, 0.9]).repeat(32)  # by warp
    pools["bit32"] = (rng.random((4, LANES)) < odds).astype(np.uint32)
    pools |= {"float32": floats(np.float32, rng), "float64": floats(np.float64, rng)}
    pools |= {f"mild{bits}": (3 * rng.standard_normal((4, LANES))).astype(f"f{bits // 8}") for bits in (32, 64)}
    for one, pair, dtype in (("half", "halves", np.float16), ("brain", "brains", ml_dtypes.bfloat16)):
        low = pools[f"{one}16"] = floats(dtype, rng)
        pools[f"{pair}32"] = np.stack([low, floats(dtype, rng)[:, ::-1]], axis=-1).view(np.uint32)[..., 0]
        pools[f"mild{pair}32"] = (3 * rng.standard_normal((4, 2 * LANES))).astype(dtype).view(np.uint32)
    return np.concatenate([pools[name].view(f"u{pools[name].itemsize}").astype(np.uint64) for name in names])


def run_on_gpu(source: str, inputs: np.ndarray, rows: int) -> tuple[np.ndarray, int]:
    """The answers, and how many kernels finished."""
    outputs, finished = np.zeros((rows, LANES), np.uint64), ctypes.c_int()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "forms.cu").write_text(source)
        command = [
            "nvcc",
            "-O3",
            "-gencode=arch=compute_90a,code=sm_90a",
            "-shared",
            "-Xcompiler=-fPIC",
            "forms.cu",
            "-o",
            "forms.so",
        ]
        subprocess.run(command, cwd=folder, check=True)
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)  # for cuTensorMapEncodeTiled
        ctypes.CDLL(f"{folder}/forms.so").record(inputs.ctypes, outputs.ctypes, ctypes.byref(finished))
    return outputs, finished.value


def card_name() -> str:
    driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
    driver.cuInit(0)
    driver.cuDeviceGetName(name, len(name), 0)
    return name.value.decode()


def main() -> None:
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else TESTS / "recorded.npz"
    forms = runpy.run_path(str(TESTS / "forms.py"))
    with np.errstate(over="ignore"):
        inputs = operands(forms["POOLS"])
    names, families = forms["row_names"](), list(forms["FAMILIES"])
    outputs, finished = run_on_gpu(forms["source"](), inputs, len(names))
    if not finished:
        sys.exit("No kernel ran. This needs a GPU of compute capability 9.0.")
    card = card_name()
    np.savez_compressed(path, format=FORMAT, card=card, names=np.array(names, "S"), inputs=inputs, outputs=outputs)
    print(f"Recorded {len(names)} rows on the {card} in {path} ({path.stat().st_size} bytes).")
    if finished < len(families):
        sys.exit(f"The GPU stopped in {families[finished]}, so the rows from there on are zeros.")


if __name__ == "__main__":
    main()
