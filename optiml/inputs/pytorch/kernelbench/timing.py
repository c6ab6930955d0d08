"""Times a ModelNew file beside its Model, eager and compiled. Run as a module, it takes the file's path."""

import json
import math
import runpy
import statistics
import sys
from collections.abc import Callable
from typing import Any

from optiml.inputs.pytorch import import_torch
from optiml.inputs.pytorch.kernelbench.script import outputs_of
from optiml.workers.detect import present_gpus
from optiml.workers.gpu_lock import gpu_lock

_ROUNDS = 21
_FAR = 1e-2  # of the largest output; cuDNN's TF32 alone moves eager's by a thousandth


def interleaved_medians(torch: Any, calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Milliseconds on the GPU for each call, with a cold L2 and the GPU to itself."""
    place = present_gpus()[torch.cuda.current_device()]
    samples: dict[str, list[float]] = {name: [] for name in calls}
    with gpu_lock(place, alone=True):
        # Clearing this evicts the cache, and lasts long enough for Python to queue the call behind it.
        filler = torch.empty(max(1 << 30, 4 * place.card.l2_bytes) // 8, dtype=torch.int64, device="cuda")
        for _ in range(_ROUNDS):
            for name, call in calls.items():
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                filler.zero_()
                filler[: 4 * place.card.l2_bytes // 8].sum()  # leaves no dirty lines for the call to write back
                start.record()
                call()
                end.record()
                end.synchronize()
                samples[name].append(start.elapsed_time(end))
    return {name: statistics.median(times) for name, times in samples.items()}


def largest_error(found: Any, wanted: Any) -> float:
    """Relative to each output's largest value. NaN if any output has one, which `max` alone would pass over."""
    pairs = zip(outputs_of(found), outputs_of(wanted), strict=True)
    errors = [float((a.double() - b.double()).abs().max() / b.double().abs().max().clamp(1e-300)) for a, b in pairs]
    return math.nan if any(map(math.isnan, errors)) else max(errors)


def report(path: str) -> dict[str, Any]:
    torch = import_torch("Timing a ModelNew file")
    torch.set_grad_enabled(False)
    scope, notes = runpy.run_path(path), []

    def made(name: str) -> Any:
        torch.manual_seed(0)
        return scope[name](*scope.get("get_init_inputs", list)()).cuda()

    eager, new = made("Model"), made("ModelNew")
    eager.train("eval mode" not in (new.__doc__ or ""))
    with torch.device("cuda"):
        inputs = [each.cuda() if torch.is_tensor(each) else each for each in scope["get_inputs"]()]
    models = {"ModelNew": new, "eager": eager, "torch.compile": torch.compile(eager)}
    with gpu_lock(present_gpus()[torch.cuda.current_device()], alone=False):
        error = largest_error(new(*inputs), eager(*inputs))
    if not error <= _FAR:
        raise SystemExit(f"its output differs from eager PyTorch's by {error:.2g} of the largest value")
    notes.append(f"On the problem's own inputs, ModelNew is within {error:.2g} of eager's largest output.")
    try:
        models["torch.compile"](*inputs)
    except Exception as failure:
        notes.append(f"torch.compile failed here: {str(failure).strip().splitlines()[0][:200]}")
        del models["torch.compile"]
    calls = {name: lambda model=model: model(*inputs) for name, model in models.items()}
    return {"card": torch.cuda.get_device_name(), "milliseconds": interleaved_medians(torch, calls), "notes": notes}  # type: ignore[arg-type]


if __name__ == "__main__":
    print(f"\n{json.dumps(report(sys.argv[1]))}")
