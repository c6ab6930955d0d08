"""Following the calls of the functions that launch the folder's kernels."""

import atexit
import contextlib
import itertools
import os
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec
import numpy as np
import torch
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from optiml.core.signature import dtype_name
from optiml.core.text import decoded
from optiml.languages.triton.arguments import random_like
from optiml.languages.triton.entry import entries_of, parameters
from optiml.languages.triton.host.backend import tensors_in
from optiml.languages.triton.interface import named
from optiml.languages.triton.script import read
from optiml.languages.triton.watch.records import ORDERS, REPORT, Calls, Entry, Kernel, Orders, Returned, Watched

_MOST_KINDS = 16  # of one entry's calls
_COMPARED_ELEMENTS = 1 << 20
_PLAIN = (bool, int, float, str, torch.dtype, type(None))


@dataclass
class _Active:
    entry: Entry
    method: str  # of an autograd function
    has_launched: bool = False


class Watcher:
    def __init__(self, orders: Orders, out: Path) -> None:
        self.orders, self.out, self.watched = orders, out, Watched()
        self._files: dict[str, str] = {}  # those of the folder that define kernels, by the names that their code has
        self._functions: dict[tuple[str, str], list[str]] = {}  # that may be entries, with their parameters
        self._active: list[_Active] = []
        self._returns = Counter[str]()
        self._numbers = itertools.count()

    def defined(self, kernel: JITFunction) -> None:
        name = kernel.fn.__code__.co_filename
        path = Path(name).resolve()
        if name not in self._files and path.is_relative_to(self.orders.folder):
            self._files[name], script = str(path.relative_to(self.orders.folder)), read(decoded(path.read_bytes())[0])
            self._functions |= {(name, each): parameters(script, each)[0] for each in entries_of(script)}
            sys.settrace(self._called)

    def launching(self, kernel: JITFunction) -> None:
        """It belongs to the autograd function that is running, else to the nearest function of its own file."""
        code = kernel.fn.__code__
        seen = Kernel(self._files.get(code.co_filename, ""), code.co_firstlineno)
        seen = self.watched.kernels.setdefault(kernel.fn.__name__, seen)
        own = [each for each in reversed(self._active) if each.entry.file == seen.file]
        if call := next((each for each in own if each.method), next(iter(own), None)):
            call.has_launched = True
            seen.entries.add(call.entry.key)

    def report(self) -> None:
        (self.out / REPORT).write_bytes(msgspec.msgpack.encode(self.watched))

    def _called(self, frame: FrameType, event: str, _: Any) -> Any:
        """Python calls this as each function begins, while the arguments are still as the caller gave them."""
        code = frame.f_code
        names = self._functions.get((code.co_filename, code.co_qualname))
        if names is None or torch.cuda.is_current_stream_capturing():  # into a graph, which may not read a value
            return None
        name, _, method = code.co_qualname.partition(".")
        entry = Entry(self._files[code.co_filename], name)
        entry = self.watched.entries.setdefault(entry.key, entry)
        if method != "backward" and not self._note(entry, {each: frame.f_locals[each] for each in names}):
            return None
        entry.has_backward |= method == "backward"
        self._active.append(_Active(entry, method))
        frame.f_trace_lines = False
        return self._returning

    def _returning(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "return" and (call := self._active.pop()).has_launched:
            name = f"{call.entry.name}.{call.method}".rstrip(".")
            self._returns[name] += 1
            for leaf, tensor in named("result", value) if self._returns[name].bit_count() == 1 else ():
                if torch.is_tensor(tensor) and tensor.numel():
                    self._keep(f"{name}: {leaf}", tensor.detach())
        return self._returning

    def _note(self, entry: Entry, args: dict[str, Any]) -> bool:
        """Unless `optimize` could not be given such arguments."""
        leaves, tensors = [leaf for _, leaf in named("", args)], tensors_in(args)
        has_dict = any(isinstance(each, dict) for each in args.values())
        if has_dict or not tensors or not all(torch.is_tensor(each) or isinstance(each, _PLAIN) for each in leaves):
            return False
        layouts = [(each.shape, each.stride(), each.dtype) for each in tensors]
        kind = repr((layouts, [each for each in leaves if isinstance(each, bool | str | None)]))
        if kind not in entry.calls and len(entry.calls) < _MOST_KINDS:
            entry.calls[kind] = Calls(
                {name: self._stored(each) for name, each in args.items()}, sum(each.nbytes for each in tensors)
            )
        if kind in entry.calls:
            entry.calls[kind].count += 1
        return True

    def _stored(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return list(map(self._stored, value))
        if not torch.is_tensor(value):
            return str(value) if isinstance(value, torch.dtype) else value
        if value.is_floating_point():
            return random_like(value)
        file = self.out / f"{next(self._numbers)}.npy"
        np.save(file, value.cpu().contiguous().numpy())
        return {"file": f"{self.out.name}/{file.name}"}

    def _keep(self, name: str, tensor: torch.Tensor) -> None:
        """At calls 1, 2, 4 and so on, each in place of the last. A nudge is what another order of operations does."""
        if self.orders.nudges and tensor.is_floating_point():
            steps = torch.randint(-1, 2, tensor.shape, generator=torch.Generator().manual_seed(0))
            tensor.data *= (1 + steps * torch.finfo(tensor.dtype).eps).to(tensor.device)
        start = tensor.flatten()[:_COMPARED_ELEMENTS]
        start.cpu().contiguous().view(torch.uint8).numpy().tofile(self.out / name)
        self.watched.returned[name] = Returned(f"{self.out.name}/{name}", dtype_name(start), start.nbytes)


def watch() -> None:
    orders = msgspec.json.decode(os.environ[ORDERS], type=Orders)
    watcher = Watcher(orders, _own_folder(Path(orders.out)))
    for at, each in enumerate(sys.path):  # as PYTHONPATH or an editable install may have put it there
        if Path(each).is_relative_to(orders.given) and not Path(each).is_relative_to(sys.prefix):
            sys.path[at] = each.replace(orders.given, orders.folder, 1)
    for seed in (random.seed, np.random.seed, torch.manual_seed):  # so that two runs can be compared
        seed(0)
    torch.autograd.set_multithreading_enabled(False)  # a trace function serves one thread

    def tuning(_: Autotuner) -> None:
        watcher.watched.has_tuned = True

    _follow(JITFunction, "__init__", watcher.defined)
    _follow(JITFunction, "run", watcher.launching)
    _follow(Autotuner, "_bench", tuning)
    atexit.register(watcher.report)
    if orders.emulated:
        from optiml.languages.triton.watch.stand_in import StandIn

        StandIn(orders.emulated, orders.emulated_seconds, watcher.watched).install()


def _own_folder(parent: Path) -> Path:
    for number in itertools.count():
        with contextlib.suppress(FileExistsError):
            (folder := parent / str(number)).mkdir()
            break
    return folder


def _follow(owner: type, name: str, after: Callable[[Any], None]) -> None:
    """The method is not traced, since compiling and emulating would take twice as long."""
    method = getattr(owner, name)

    def followed(self: Any, *args: Any, **kwargs: Any) -> Any:
        tracing = sys.gettrace()
        sys.settrace(None)
        try:
            result = method(self, *args, **kwargs)
        finally:
            sys.settrace(tracing)
        after(self)
        return result

    setattr(owner, name, followed)
