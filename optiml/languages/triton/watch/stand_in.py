"""The emulator as a script's GPU: every launch is forecast, and run for as long as that is affordable."""

import functools
from collections.abc import Callable
from typing import Any

from torch.autograd.function import BackwardCFunction

from optiml.core.records import Card, Program
from optiml.device.cpu import emulated_seconds
from optiml.emulator import Machine, Module
from optiml.languages.triton.host import driver
from optiml.languages.triton.host.absent_gpu import OnCuda
from optiml.languages.triton.host.backend import Request
from optiml.languages.triton.host.emulated import Emulated
from optiml.languages.triton.interface import Interface
from optiml.languages.triton.records import ANY_BLOCK, Spec
from optiml.languages.triton.watch.records import Watched
from optiml.surrogate import forecast
from optiml.workers.capture.records import Total


class StandIn:
    def __init__(self, card: Card, seconds: float, watched: Watched) -> None:
        self.spec = Spec(Program({"": ""}, "", ""), "", "", Interface({}, (), {}), True, ANY_BLOCK)
        self.backend, self._machine = Emulated(self.spec, card), Machine(card)
        self._seconds_left, self._watched = seconds, watched
        self._costs: dict[object, tuple[float, float]] = {}  # milliseconds on the card, and seconds on the emulator
        self._tried_ms: list[float] | None = None  # while an autotuner tries a configuration out

    def install(self) -> None:
        active, backward = driver.activated(), BackwardCFunction.apply
        active.running, active.get_benchmarker = self, lambda: self._benchmark  # type: ignore[method-assign]

        def on_cuda(*args: Any) -> Any:  # a mode is off within the functions that it serves, `backward()` among them
            with OnCuda():
                return backward(*args)

        BackwardCFunction.apply = on_cuda
        OnCuda().__enter__()

    def launch(self, request: Request) -> None:
        kind = request.kernel.symbol, request.grid, *request.numbers.values()
        ms, seconds = self._costs[kind] = self._costs.get(kind) or self._traced(request)
        if self._tried_ms is not None:
            return self._tried_ms.append(ms)
        name, watched = request.kernel.name, self._watched
        watched.totals[name] = watched.totals.get(name, Total()) + Total(1, ms)
        self._seconds_left -= seconds
        if self._seconds_left < 0:
            watched.skipped = watched.skipped or f"from `{name}` on, it is too large to emulate"
        if not (watched.skipped or watched.fault):
            ran = self._machine.run(Module(""), functools.partial(self._serve, request), [], races=False, seconds=60)
            watched.fault = ran.fault.message if ran.fault else ""
            watched.skipped = ran.unsupported and f"`{name}` cannot be emulated ({ran.unsupported.rstrip('.')})"

    def _benchmark(self, call: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
        self._tried_ms = tried = list[float]()
        try:
            call()
        finally:
            self._tried_ms = None
        return [sum(tried) for _ in quantiles]

    def _traced(self, request: Request) -> tuple[float, float]:
        """A trace leaves garbage in memory."""
        saved = [(each.untyped_storage(), each.untyped_storage().clone()) for each in request.tensors.values()]
        call = functools.partial(self._serve, request)
        traced = self._machine.trace(Module(""), call, [], ())
        for storage, copy in saved:
            storage.copy_(copy)
        ms = (
            forecast(traced.profile, self._machine.card).milliseconds
            if traced.profile and traced.profile.kernels
            else 0.0
        )
        return ms, emulated_seconds(traced)

    def _serve(self, request: Request) -> None:
        with self.backend.serving():
            self.backend.launch(request)
