"""A launch in the text, with its kernel, and how each of its constants gets its value."""

import ast
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from optiml.core.records import BottleneckKind, EditSize, Terms
from optiml.languages.triton.moves.splices import Splice
from optiml.languages.triton.records import Config, Launched
from optiml.languages.triton.script import (
    Function,
    Script,
    bound_names,
    calls_in,
    is_launch,
    last_name,
    lines_of,
    names_in,
    parameters_of,
)
from optiml.rewrites.rewrite import Option

Settings = Mapping[str, int | str]
LOOPS = ("range", "static_range")
ACCESSES_THAT_WRITE = ("store", "atomic_add", "atomic_max", "atomic_min", "atomic_cas", "atomic_xchg")


@dataclass(frozen=True)
class Site:
    script: Script
    kernel: Function
    host: Function
    call: ast.Call

    def holds(self, line: int) -> bool:
        return line in lines_of(self.call)

    @functools.cached_property
    def statement(self) -> ast.stmt:
        statements = (
            each for each in ast.walk(self.host) if isinstance(each, ast.stmt) and self.call in ast.walk(each)
        )
        return max(statements, key=lambda each: each.lineno)

    @functools.cached_property
    def arguments(self) -> dict[str, ast.expr]:
        """By the kernel's names for them."""
        known = next((at for at, each in enumerate(self.call.args) if isinstance(each, ast.Starred)), None)
        positional = dict(zip(parameters_of(self.kernel), self.call.args[:known], strict=False))
        return positional | {each.arg: each.value for each in self.call.keywords if each.arg}

    @functools.cached_property
    def grid(self) -> list[ast.AST]:
        """Its expression, and the statements of the launcher that this depends on."""
        assert isinstance(self.call.func, ast.Subscript)
        found: list[ast.AST] = [self.call.func.slice]
        for node in found:
            used = names_in(node.value if isinstance(node, ast.Assign) else node)
            found += [each for name in sorted(used) for each in self.bindings(name) if each not in found]
        return found

    def bindings(self, name: str) -> list[ast.stmt]:
        """The launcher's statements that set it."""
        kinds = ast.Assign | ast.AugAssign | ast.AnnAssign | Function
        found = (each for each in ast.walk(self.host) if isinstance(each, kinds) and each is not self.host)
        return [each for each in found if name in bound_names(each)]

    def always_follows(self, statement: ast.stmt) -> bool:
        """The launch is in the statement's own block, or in one within it."""
        blocks = (getattr(node, side, ()) for node in ast.walk(self.host) for side in ("body", "orelse"))
        block = next((each for each in blocks if isinstance(each, list) and statement in each), [])
        return any(self.call in ast.walk(each) for each in block)

    def decorator(self, *names: str) -> ast.Call | None:
        calls = (each for each in self.kernel.decorator_list if isinstance(each, ast.Call))
        return next((each for each in calls if any(name in last_name(each.func) for name in names)), None)

    @functools.cached_property
    def constants(self) -> list[str]:
        return [
            each.arg for each in self.kernel.args.args if each.annotation and last_name(each.annotation) == "constexpr"
        ]

    @functools.cached_property
    def code(self) -> list[Function]:
        """The kernel, and the functions of the file that it calls."""
        return [each for each in self.script.reached([self.kernel]) if isinstance(each, Function)]

    def calls(self, *names: str) -> bool:
        return any(calls_in(statement, *names) for each in self.code for statement in each.body)

    @functools.cached_property
    def blocks(self) -> list[str]:
        """The constants that are lengths of blocks."""
        shapes = [
            node
            for each in self.code
            for call in calls_in(each, "arange", "zeros", "full", "make_block_ptr")
            for node in ast.walk(call)
        ]
        return [name for name in self.constants if name in {each.id for each in shapes if isinstance(each, ast.Name)}]

    @functools.cached_property
    def tiles(self) -> list[str]:
        """The blocks that a loop or the grid steps by, which may have any length. The others must cover an axis."""
        nodes, moving = [node for each in self.code for node in ast.walk(each)], self.varying | self._counters
        steps = [step for each in self.code for call in calls_in(each, *LOOPS) for step in call.args[2:]]
        for each in nodes:
            if isinstance(each, ast.BinOp) and isinstance(each.op, ast.Mult):
                sides = ((each.left, each.right), (each.right, each.left))
                steps += [b for a, b in sides if names_in(a) & moving or calls_in(a, "program_id")]
        return [name for name in self.blocks if name in {each.id for each in steps if isinstance(each, ast.Name)}]

    @functools.cached_property
    def varying(self) -> set[str]:
        """The kernel's variables that differ between programs."""
        found: set[str] = set()
        for each in sorted((n for n in ast.walk(self.kernel) if isinstance(n, ast.stmt)), key=lambda n: n.lineno):
            value, target = (
                (each.iter, each.target) if isinstance(each, ast.For) else (getattr(each, "value", None), each)
            )
            if value and (names_in(value) & found or calls_in(value, "program_id")):
                found |= bound_names(target)
        return found

    @property
    def _counters(self) -> set[str]:
        return {
            name for each in ast.walk(self.kernel) if isinstance(each, ast.For) for name in bound_names(each.target)
        }


@dataclass(frozen=True)
class Seen:
    """The launch in a timed call."""

    launch: Launched
    config: Config | None  # the autotuner's
    offered: list[Config]
    terms: Terms
    others: list[Launched]  # from the same line, in the other timed calls


@dataclass(frozen=True)
class Rewrite:
    name: str
    title: str
    rationale: str
    size: EditSize
    relieves: tuple[BottleneckKind, ...]
    options: Callable[[Site, Seen], Iterable[Option]]
    transform: Callable[[Site, Settings, Terms], Iterable[Splice]]  # raises Declined


def sites_of(script: Script, kernel: str) -> list[Site]:
    calls = ((host, node) for host in script.functions.values() for node in ast.walk(host) if is_launch(node))
    return [
        Site(script, script.kernels[kernel], host, call)
        for host, call in calls
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Subscript)
        if kernel in script.kernels and last_name(call.func.value) == kernel
    ]
