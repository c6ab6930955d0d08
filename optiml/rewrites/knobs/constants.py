"""Halve or double a tuning constant of any source: a macro, a constant variable or a template argument.

A constant that only shapes the launch of independent threads is shown to leave their points as they are. One that
shapes a tile must at least move the grid or a loop along with it; the rest is for the checker to tell.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from optiml.rewrites.emit.launch_edits import tests_around
from optiml.rewrites.knobs.retuning import retuned
from optiml.rewrites.rewrite import Option, ProgramRewrite, Settings
from optiml.source import Function
from optiml.source.ctype import size_of, standard_name
from optiml.source.declined import Declined
from optiml.source.edits import Span, Splice, splice
from optiml.source.evaluate import Number, Values, evaluate, evaluator
from optiml.source.kernel import Kernel, Unit
from optiml.source.kernel.facts import STATIC_SHARED_BYTES
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.syntax import Assign, Binary, Call, Declare, Expr, For, Launch, Literal, Name, Node, Type
from optiml.source.trees import Tree, assigned, find, names, walk

_MOST_KNOBS = 6


@dataclass(frozen=True)
class Knob:
    name: str
    value: int
    spans: tuple[Span, ...]  # of the literals that give it its value


def _literals(unit: Unit) -> Iterator[tuple[str, Expr]]:
    """Each name that is given a value at compile time, or a host variable that is given a number."""
    source = unit.source
    yield from source.constants.items()
    for function in unit.reached:
        for node in walk(source.body(function)):
            if isinstance(node, Declare) and node.value and not node.dims:
                if function.kind == "host" or {"constexpr", "const"} & set(node.type.qualifiers):
                    yield node.name, node.value
            elif isinstance(node, Call | Launch):
                callee = source.function(node.function if isinstance(node, Call) else node.kernel)
                formal = [name for _, name, _ in callee.template_parameters] if callee else []
                yield from zip(formal, node.template, strict=False)


def _candidates(unit: Unit) -> list[Knob]:
    source = unit.source
    given: dict[str, list[Expr]] = {}
    for name, value in _literals(unit):
        given.setdefault(name, []).extend([] if value == Name(name) else [value])
    knobs = []
    for name, values in given.items():
        number = evaluate(values[0]) if values else None
        spans = [
            value.span for value in values if isinstance(value, Literal) and value.span and evaluate(value) == number
        ]
        in_place = all(source.text[start:end][0].isdigit() for start, end in spans)
        if isinstance(number, int) and 1 <= number <= 8192 and len(spans) == len(values) and in_place:
            knobs.append(Knob(name, number, tuple(dict.fromkeys(spans))))
    return knobs


class _Roles:
    """What each name is used for, through the constants and host variables that are computed from it."""

    def __init__(self, unit: Unit, kernels: list[Kernel]) -> None:
        source = unit.source
        self.flows: dict[str, set[str]] = {}
        for name, value in _literals(unit):
            self.flows.setdefault(name, set()).update(names(value))
        hosts = [node for f in unit.reached if f.kind == "host" for node in walk(source.body(f))]
        launches = [site.statement for kernel in kernels for site in kernel.launches]
        loops = [loop for kernel in kernels for loop in find(kernel.written, For)]
        calls = [node for node in hosts if isinstance(node, Call)]
        divisors = [node.right for node in hosts if isinstance(node, Binary) and node.op == "/"]
        divisors += [call.arguments[1] for call in calls if len(call.arguments) == 2 and "div" in call.function.lower()]
        # A step that the loop's body knows nothing of skips elements, and is part of what is computed.
        steps = [
            Name(name) for loop in loops for name in self.reach(_amounts(loop)) & self.reach((*loop.init, *loop.body))
        ]
        strides = [loop for kernel in kernels for loop in find(kernel.written, For) if _strides_the_grid(kernel, loop)]
        self.tuning = self.reach((*divisors, *steps, *(launch.config[1] for launch in launches)))
        # Under a stride loop any grid will do, but what the host divides to get one is the size of the problem.
        dividends = [node.left for node in hosts if isinstance(node, Binary) and node.op == "/"]
        dividends += [call.arguments[0] for call in calls if call.arguments and source.function(call.function)]
        grids = self.reach(tuple(launch.config[0] for launch in launches)) - self.reach(tuple(dividends))
        self.tuning |= grids if strides else set()
        self.tuning &= self.reach((*launches, *(statement for kernel in kernels for statement in kernel.written)))
        self.tuning |= self.reach(tuple(Name(word) for loop in loops for word in loop.pragma.split()))
        sizes = [
            size for call in calls if call.function.startswith(("cudaMemset", "cudaMemcpy")) for size in call.arguments
        ]
        self.problem = self.reach(tuple(sizes)) | {
            p.name for f in source.functions if f.name == unit.entry for p in f.parameters
        }
        self.problem |= {name for kernel in kernels for name in self.counts_elements(kernel)}
        # Code outside of the target relies on these, or a guard compares them with what a kernel was tuned for.
        outside = [source.text[slice(*f.span)] for f in source.functions if f not in unit.reached]
        guards = [test for site in unit.launches for test in tests_around(source, site)]
        tests = [test for test in guards if names(test) <= source.constants.keys()]
        words = {*unit.terms.shared, *re.findall(r"\w+", " ".join(outside))} & source.constants.keys()
        self.foreign = self.reach((*map(Name, words), *tests))

    def counts_elements(self, kernel: Kernel) -> set[str]:
        """Those that size a block whose threads each own an element, with no grid or loop to make up for a change."""
        found, scope = set[str](), kernel.scope
        indices = [scope.depends_on(each.index or each.node) for each in kernel.accesses if each.space == "global"]
        owned = [
            each for each in indices if each & THREAD_INDICES and each.isdisjoint({*scope.counters, *scope.mutable})
        ]
        for inputs, launch in itertools.product(owned, (site.statement for site in kernel.launches)):
            kinds = {name.partition(".")[0] for name in inputs}
            if "threadIdx" in kinds:
                found |= self.reach(launch.config[1]) - self.reach(launch.config[0] if "blockIdx" in kinds else None)
        return found

    def reach(self, tree: Tree) -> set[str]:
        found: set[str] = set()
        pending = names(tree)
        while pending:
            found.add(name := pending.pop())
            pending |= self.flows.get(name, set()) - found
        return found


def _amounts(loop: For) -> tuple[Expr, ...]:
    return tuple(step.value for step in loop.step if isinstance(step, Assign))


def _strides_the_grid(kernel: Kernel, loop: For) -> bool:
    steps = names(loop.step)
    values = tuple(d.value for d in find(kernel.written, Declare) if d.name in steps and d.value)
    return "gridDim.x" in steps | names(values)


def check_tunable_constants(unit: Unit) -> list[Knob]:
    """Those that set a block, a tile or a loop's step, and neither size a copy nor stand for a warp."""
    roles = _Roles(unit, [kernel for kernel in unit.kernels.values() if kernel.may_be_timed])
    knobs = [knob for knob in _candidates(unit) if knob.name in roles.tuning - roles.problem - roles.foreign]
    knobs = [
        knob
        for knob in knobs
        if not (knob.value == 32 and ("warp" in knob.name.lower() or "lane" in knob.name.lower()))
    ]
    knobs = [knob for knob in knobs if not _is_vector_width(knob, unit)]
    if not knobs:
        raise Declined("no constant sets the size of a block or a tile, or a loop's step")
    return knobs


def _is_vector_width(knob: Knob, unit: Unit) -> bool:
    return knob.name.lower().startswith(("vec", "pack", "mma", "wmma")) and bool(
        unit.source.identifiers & {"reinterpret_cast", "wmma"}
    )


def _constraints(unit: Unit) -> list[tuple[Function | None, list[Node]]]:
    """The declarations, quotients, assertions and launches of each function, and of the file's top level."""

    def matters(node: Node) -> bool:
        is_assertion = isinstance(node, Call) and node.function == "static_assert"
        is_quotient = (
            isinstance(node, Binary) and node.op == "/" and not (isinstance(node.left, Binary) and node.left.op in "+-")
        )
        return is_assertion or is_quotient or isinstance(node, Launch | Declare)

    source = unit.source
    found: list[tuple[Function | None, list[Node]]] = [
        (None, list(filter(matters, walk((*source.constants.values(), *source.assertions)))))
    ]
    for function in source.functions:
        changed = assigned(source.body(function))
        nodes = filter(matters, walk(source.body(function)))
        found.append((function, [node for node in nodes if not (isinstance(node, Declare) and node.name in changed)]))
    return found


@dataclass
class _Judge:
    """Finds failed assertions, inexact quotients of constants, and blocks or shared arrays that are too large."""

    unit: Unit
    constraints: list[tuple[Function | None, list[Node]]]
    evaluators: dict[int, Callable[[Values], Number | None]] = field(default_factory=dict)

    def value(self, expr: Expr, known: Values) -> int | None:
        if isinstance(expr, Call) and expr.function == "dim3":  # stands for its number of threads
            return math.prod(self.value(size, known) or 0 for size in expr.arguments) or None
        if id(expr) not in self.evaluators:
            self.evaluators[id(expr)] = evaluator(expr)
        return result if isinstance(result := self.evaluators[id(expr)](known), int) else None

    def violations(self, forced: dict[str, int]) -> set[int | str]:
        constants: dict[str, int] = {}
        for name, meaning in self.unit.source.constants.items():
            constants |= {name: v} if (v := forced.get(name) or self.value(meaning, constants)) is not None else {}
        found: set[int | str] = set()
        for function, nodes in self.constraints:
            known, shared = constants | self.template(function, constants, forced), 0
            for node in nodes:
                if isinstance(node, Declare) and function and node.is_shared:
                    size = size_of(Type(standard_name(self.unit.source.aliases.get(node.type.name, node.type).name)))
                    shared += (size or 4) * math.prod(self.value(dim, known) or 0 for dim in node.dims)
                elif isinstance(node, Declare):
                    known.pop(node.name, None)
                    if node.value and (result := forced.get(node.name) or self.value(node.value, known)) is not None:
                        known[node.name] = result
                elif self.fails(node, known):
                    found.add(id(node))
            found |= {function.name} if function and shared > STATIC_SHARED_BYTES else set()
        return found

    def template(self, function: Function | None, constants: Values, forced: dict[str, int]) -> dict[str, int]:
        """A template parameter takes the value that any launch gives to one of its name."""
        own = [name for _, name, _ in function.template_parameters] if function else []
        given = {name: v for site in self.unit.launches for name, v in site.template.items() if name in own}
        kernel = self.unit.kernels.get(function.name) if function else None
        for site in kernel.launches[:1] if kernel else ():
            given |= {n: v for n, v in zip(own, site.statement.template, strict=False) if names(v) <= set(constants)}
        return {name: v for name in given if (v := forced.get(name) or self.value(given[name], constants)) is not None}

    def fails(self, node: Node, known: Values) -> bool:
        match node:
            case Call(_, (test, *_)):
                return self.value(test, known) == 0
            case Binary(_, top, bottom):
                a, b = self.value(top, known), self.value(bottom, known)
                return a is not None and b is not None and (b == 0 or a % b != 0)
            case Launch(config=(_, block, *_)):
                return (threads := self.value(block, known)) is not None and (threads > 1024 or threads % 32 != 0)
        return False


def options(unit: Unit) -> list[Option]:
    knobs, judge = check_tunable_constants(unit), _Judge(unit, _constraints(unit))
    tolerated = judge.violations({})
    settings = [
        {knob.name: value}
        for knob in knobs[:_MOST_KNOBS]
        for value in (2 * knob.value, knob.value // 2)[: 2 - knob.value % 2]
    ]
    return [Option(dict(forced), 0.25) for forced in settings if judge.violations(forced) <= tolerated]


def transform(unit: Unit, settings: Settings) -> str:
    knobs, judge = {knob.name: knob for knob in check_tunable_constants(unit)}, _Judge(unit, _constraints(unit))
    if not settings.keys() <= knobs.keys():
        raise Declined(f"only these can be set: {', '.join(knobs)}", "settings")
    if not judge.violations(dict(settings)) <= judge.violations({}):
        raise Declined("that value breaks an assertion, an exact division, or the limits of a block", "settings")
    edits = [
        Splice((start, start + len(unit.text[start:end].rstrip("uUlL"))), str(value))  # the suffix stays
        for name, value in settings.items()
        for start, end in knobs[name].spans
    ]
    return retuned(unit, splice(unit.text, edits))


REWRITE = ProgramRewrite(
    name="constants",
    title="Change a tuning constant",
    rationale="The best block, tile and step depend on the card and the sizes, and only a measurement can tell.",
    size="constants",
    relieves=("occupancy", "latency", "l2", "l1", "barriers", "dram"),
    options=options,
    transform=transform,
)
