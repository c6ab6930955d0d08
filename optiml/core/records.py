"""The plain values that the parts of OptiML exchange. Journals store them, so a new field needs a default."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

Dim3 = tuple[int, int, int]
Precision = Literal["exact", "same", "fast"]
Property = Literal["alignment", "aliasing", "determinism", "capture", "nonfinite"]
Doubt = Literal["trace", "card", "cache"]  # an incomplete trace, an uncalibrated card, or a warm L2
EditSize = Literal["algorithm", "patch", "constants"]
BottleneckKind = Literal[
    "uncoalesced",  # requests touch many more lines or sectors than their bytes need
    "dram",
    "l2",
    "l1",  # the load/store pipe: too many requests, however well formed
    "atomics",
    "bank_conflicts",
    "latency",  # warps wait on dependent loads, with too little else in flight
    "occupancy",  # too few threads, or too few fit on an SM
    "barriers",
    "compute",
    "fp64",
    "launch",  # launch overhead, synchronisation and allocation on the host
]
CLIFF = "Cliff:"  # begins a verdict's note on an ordinary input at which the program is much slower than usual


@dataclass(frozen=True)
class Program:
    """A set of source files, with the host function that runs them."""

    files: dict[str, str]  # relative path to text
    main: str  # the file that nvcc compiles
    entry: str
    flags: tuple[str, ...] = ()
    language: Literal["cuda", "triton"] = "cuda"

    @property
    def source(self) -> str:
        return self.files[self.main]

    @property
    def digest(self) -> str:
        text = json.dumps([self.files, self.main, self.entry, self.flags], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def with_source(self, text: str) -> "Program":
        return replace(self, files={**self.files, self.main: text})


@dataclass(frozen=True)
class Card:
    """A GPU, present or forecast for. Rates are peaks."""

    name: str
    capability: tuple[int, int]
    sm_count: int
    clock_ghz: float
    dram_gb_per_s: float
    memory_bytes: int
    l2_bytes: int
    shared_bytes_per_sm: int
    shared_bytes_per_block: int  # with the opt-in of cudaFuncSetAttribute
    threads_per_sm: int
    blocks_per_sm: int
    registers_per_sm: int = 65536

    @property
    def arch(self) -> str:
        """The target to build for. From Hopper on, a chip's own instructions (wgmma, tcgen05) need the `a`."""
        return "{}{}".format(*self.capability) + ("a" if self.capability >= (9, 0) else "")

    @property
    def fp32_lanes_per_sm(self) -> int:
        return 64 if self.capability <= (8, 0) else 128

    @property
    def tensor_flops_per_cycle(self) -> int:
        """One SM's peak for dense half precision."""
        return {(8, 0): 2048, (9, 0): 4096, (10, 0): 8192, (10, 3): 8192}.get(self.capability, 1024)

    @property
    def fp64_lanes_per_sm(self) -> int:
        return self.fp32_lanes_per_sm // 2 if self.capability in {(7, 0), (8, 0), (9, 0), (10, 0)} else 2

    def peak_gflops(self, counter: str) -> float:
        """Of the units whose work this counter holds."""
        lanes = {"fp32_flops": self.fp32_lanes_per_sm, "fp64_flops": self.fp64_lanes_per_sm}
        per_cycle = self.tensor_flops_per_cycle if counter == "tensor_flops" else 2 * lanes[counter]
        return per_cycle * self.sm_count * self.clock_ghz


@dataclass(frozen=True)
class KernelResources:
    """What ptxas reports for one kernel."""

    symbol: str  # mangled, as in the PTX
    name: str  # as in the source, without scope or template arguments
    registers: int
    shared_bytes: int  # static only
    spill_bytes: int
    stack_bytes: int


@dataclass(frozen=True)
class Call:
    """Something other than a launch that a launcher asked of the CUDA runtime."""

    kind: str  # copy, allocate, symbol, sync_device, sync_stream, sync_event, record, wait, stream or missing
    name: str
    stream: int
    event: int
    number: int  # bytes moved, or a new stream's flags


@dataclass(frozen=True)
class Launch:
    name: str  # mangled
    stream: int
    error: int
    shared_bytes: int
    grid: Dim3
    block: Dim3
    kind: str = "launch"


Calls = tuple[Call | Launch, ...]


def launches(calls: Calls) -> list[Launch]:
    return [call for call in calls if isinstance(call, Launch)]


@dataclass(frozen=True)
class Move:
    """One legal way to apply a built-in rewrite to a program."""

    rewrite: str
    kernel: str  # the kernel that it changes, or "" for the whole program
    settings: dict[str, int | str] = field(default_factory=dict)
    size: EditSize = "patch"
    prior: float = 0.5  # in (0, 1]: how promising it is before any profile is seen
    relieves: tuple[BottleneckKind, ...] = ()

    @property
    def label(self) -> str:
        details = filter(None, [self.kernel, *(f"{name}={value}" for name, value in self.settings.items())])
        return f"{self.rewrite}({', '.join(details)})"


@dataclass(frozen=True)
class Edit:
    """A changed program, and why it should be faster."""

    program: Program
    title: str
    rationale: str = ""


@dataclass(frozen=True)
class HotLine:
    """A source line that accounts for much of one kind of cost."""

    file: str
    line: int
    cost: Literal["stalls", "excess_sectors", "bank_conflicts", "atomics", "instructions"]
    share: float  # of the kernel's total of that cost
    sass: tuple[str, ...] = field(default=(), compare=False)  # its costliest machine instructions, from ncu


@dataclass(frozen=True)
class KernelProfile:
    """The counters of one launch, which stands for `count` launches like it.

    Counts are totals over the whole grid, and instructions and requests are counted per warp. A counter
    that is absent is unknown, not zero. docs/profiling.md lists the names.
    """

    name: str
    grid: Dim3
    block: Dim3
    count: int
    counters: dict[str, float]
    hot_lines: tuple[HotLine, ...] = ()


@dataclass(frozen=True)
class Profile:
    origin: Literal["ncu", "trace"]
    kernels: tuple[KernelProfile, ...]
    complete: bool = True  # False when some launch could not be followed to its end

    def total(self, counter: str) -> float | None:
        """The counter summed over all launches, or None unless every launch has it."""
        if not self.kernels or any(counter not in kernel.counters for kernel in self.kernels):
            return None
        return sum(kernel.counters[counter] * kernel.count for kernel in self.kernels)


@dataclass(frozen=True)
class Bottleneck:
    kind: BottleneckKind
    kernel: str
    weight: float  # roughly the share of the program's time that it explains
    text: str  # one sentence, with the counters behind it
    lines: tuple[HotLine, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    origin: Literal["ncu", "trace"]
    bottlenecks: tuple[Bottleneck, ...]  # heaviest first
    kernel_shares: dict[str, float]  # each kernel's share of the time
    floor_ms: float | None = None  # the card's roofline for this work


@dataclass(frozen=True)
class Forecast:
    """A predicted runtime, with a 90% interval."""

    milliseconds: float
    low_ms: float
    high_ms: float
    limiter: BottleneckKind
    kernel_ms: tuple[float, ...] = ()  # one launch of each kernel of the profile, in its order
    spread: float = 0.0  # its part in the 90% error of a ratio of two forecasts, as a logarithm
    signature: tuple[float, ...] = ()  # programs that are close in these have similar errors
    doubt: Doubt | None = None  # why the interval is not a calibrated one


@dataclass(frozen=True)
class Prediction:
    """A candidate's forecast beside the original's. Figures are geometric means over the workloads."""

    speedup: float
    low: float  # of a 90% interval
    high: float
    milliseconds: float
    confidence: float  # the chance that the real speedup is within 1.25x of `speedup`
    limiter: BottleneckKind | None  # on the first workload; None if the trace could not run
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """Whether a candidate does what the original does, as far as tests can tell."""

    status: Literal["passed", "failed", "unsupported"]
    reason: str = ""
    losses: dict[Property, str] = field(default_factory=dict)  # what the original has and it lacks, and how that shows
    notes: tuple[str, ...] = ()  # what was assumed, disclosed or left unchecked
    tests: int = 0
    flag: str = ""  # of nvcc, which the user's build must get for it to be what was timed

    @property
    def caveats(self) -> list[Property]:
        return list(self.losses)

    @property
    def cliffs(self) -> list[str]:
        return [note for note in self.notes if note.startswith(CLIFF)]


@dataclass(frozen=True)
class Speedup:
    """The original's time over a candidate's, on one workload."""

    workload: str
    original_ms: float
    milliseconds: float
    speedup: float
    low: float
    high: float


@dataclass(frozen=True)
class Usage:
    """What a model call cost."""

    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None  # None when the model's price is unknown


@dataclass(frozen=True)
class Attempt:
    """An earlier edit and how it went, as a model is told of it."""

    title: str
    outcome: str


@dataclass(frozen=True)
class Lesson:
    """What one rewrite brought in earlier runs on this card, against one bottleneck."""

    bottleneck: BottleneckKind
    proposer: str  # a rewrite's name
    gain: float  # the geometric mean of its measured speedups over the programs that it changed
    count: int


@dataclass(frozen=True)
class Savings:
    """What the surrogate spared the GPU, and how its skips held up when some were measured anyway."""

    skipped: int = 0
    gpu_seconds: float = 0.0  # predicted, since those runs never happened
    audits: int = 0
    wrong_audits: int = 0
    stopped: bool = False  # the audits disagreed, so the skipping ended


@dataclass(frozen=True)
class Terms:
    """What every proposer must respect, and the facts that it may rely on."""

    card: Card
    scalars: tuple[dict[str, int | float], ...] = ()  # the entry's scalar arguments, in each timed workload
    buffers: dict[str, str] = field(default_factory=dict)  # name to a description: "input, float32[M * K]"
    precision: Precision = "same"
    assume: tuple[str, ...] = ()
    keep: tuple[Property, ...] = get_args(Property)  # held, and not given up
    aliases: tuple[tuple[str, str], ...] = ()  # (input, output) pairs that callers may pass as one buffer
    contents: dict[str, str] = field(default_factory=dict)  # what each input holds when it is timed, roughly
    shared: tuple[str, ...] = ()  # the definitions that code outside the program uses, which must stay as they are
    cuda: tuple[int, int] | None = None  # the release of the toolkit that builds the candidates
    setting: str = ""  # in words, its part in the application that it was taken from
    targets: tuple[str, ...] = ()  # that the user's own build is for, if that is known: "sm_90", "arch=compute_90a,..."
    arguments: tuple[dict[str, str], ...] = ()  # of a Python entry, in each timed workload, as `--arg` takes them
    nbytes: dict[str, str] = field(default_factory=dict)  # of each buffer whose length is known as a formula

    @property
    def arch(self) -> str:
        """The card's, without its own instructions if the user's build lacks those."""
        return self.card.arch if may_use(self.card.arch, self.targets) else self.card.arch.rstrip("a")


def may_use(arch: str, targets: Sequence[str]) -> bool:
    """Only a build that names "90a" has that chip's own instructions. One that is not known yet can be told to."""
    return not arch.endswith("a") or not targets or any(f"_{arch}" in target for target in targets)


@dataclass(frozen=True)
class Brief:
    """All that a model is told when it is asked for an edit."""

    program: Program
    terms: Terms
    size: EditSize
    milliseconds: float | None = None
    evidence: Literal["measured", "predicted"] = "measured"
    diagnosis: Diagnosis | None = None
    resources: tuple[KernelResources, ...] = ()
    path: tuple[Attempt, ...] = ()  # the edits that led from the original to this program
    siblings: tuple[Attempt, ...] = ()  # other edits of this program
    ordinal: int = 0  # how many requests for this program came before, so that concurrent ones can differ
    broken: Edit | None = None  # when repairing: the attempt that failed
    error: str = ""  # when repairing: how it failed
    ran: bool = False  # when repairing: it was built, and failed a test
    times: tuple[float, ...] = ()  # the milliseconds of each workload, if there are several
    has_drafts: bool = False  # among the siblings
    profile: Profile | None = None  # from ncu
    cousins: tuple[Attempt, ...] = ()  # the model's edits of other programs in this run
    lessons: tuple[Lesson, ...] = ()
    hints: tuple[str, ...] = ()  # from the user
    is_warm: bool = False  # the cache, when it is timed
    is_models: bool = False  # a model wrote the program, or the one that it was tuned from
    cliffs: tuple[str, ...] = ()
    knobs: tuple[Attempt, ...] = ()  # the values that were tried on its design, and what each brought
    best: Attempt | None = None  # the fastest program so far, if it is another
    partner: tuple[Program, Attempt] | None = None  # another fast design, which is to be joined with it
