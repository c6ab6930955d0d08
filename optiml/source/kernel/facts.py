"""What a kernel's launches say about its parameters.

A question about sizes ("does the grid cover n?", "is `total` a multiple of `width`?") is first tried on the host's own
arithmetic at about a hundred sizes. What is true at all of them is assumed. A rewritten launch then tests every
assumption that cannot be proved, and runs the original where one fails. So samples choose, and never decide.
"""

import functools
import itertools
import random
from collections.abc import Collection, Iterator, Mapping, Sequence

from optiml.core.records import Terms
from optiml.source.ctype import SIZE, is_pointer
from optiml.source.evaluate import Number, Values, evaluate, evaluator
from optiml.source.host import ALLOCATED, AS_TUNED, LaunchSite
from optiml.source.kernel.accesses import CONSOLE, UNKNOWN_BUFFER
from optiml.source.kernel.inequalities import follows
from optiml.source.kernel.poly import Poly
from optiml.source.parser import parse_expression
from optiml.source.syntax import (
    Binary,
    Call,
    Cast,
    Conditional,
    Expr,
    Index,
    Literal,
    Member,
    Name,
    Node,
    Unary,
    number,
)
from optiml.source.trees import children, conjuncts, dotted, find, names, operands, substitute, transform

Quantity = Poly | Expr | str | int
GRID_LIMITS = (2**31 - 1, 65535, 65535)
STATIC_SHARED_BYTES = 48 * 1024
_LIMITS = {f"gridDim.{d}": most for d, most in zip("xyz", GRID_LIMITS, strict=True)}
_LIMITS |= {f"blockDim.{d}": 1024 for d in "xyz"}
_UNSIGNED = (2**32, 2**64)  # the numbers of values of those types
_EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 127, 128, 129, 255, 256, 257, 513, 1025)
_RANDOM_SAMPLES, _FEWEST_SAMPLES, _MOST_PAIRS = 80, 12, 28


def as_expr(quantity: Quantity) -> Expr:
    if isinstance(quantity, Poly):
        return quantity.expr()
    if isinstance(quantity, str):
        return parse_expression(quantity)
    return number(quantity) if isinstance(quantity, int) else quantity


class Facts:
    """Quantities are over the kernel's parameters, the file's constants, gridDim, blockDim and implied sizes."""

    def __init__(
        self,
        launches: Sequence[LaunchSite],
        entry: str,
        terms: Terms,
        constants: Mapping[str, Expr],
        scalars: Mapping[str, int],
        private: Collection[str],
        assumed: list[tuple["Facts", Expr]] | None = None,
    ) -> None:
        """`scalars` are the integer parameters, each with its largest value. No parameter points into `private`.

        Without a list for what is `assumed`, only what can be proved holds.
        """
        self.private, self.assumed = private, assumed
        self.launches, self.entry, self.terms, self.scalars = launches, entry, terms, scalars
        self.implied: dict[str, Expr] = {}  # sizes that only the launch knows, which a new kernel gets as parameters
        self._constants: dict[str, Expr] = {}
        for name, value in constants.items():
            self._constants[name] = substitute(value, self._constants)

    def holds(self, condition: Expr) -> bool:
        """Whether a rewrite may rely on it."""
        if not self.is_usual(condition):
            return False
        if self.assumed is None:
            return self.proves(condition)
        self.assumed.append((self, condition))
        return True

    def is_usual(self, condition: Expr) -> bool:
        """Whether it is true at the timed launch and at all sampled ones."""
        results = [result for result in self.over_samples(condition) if result is not None]
        return len(results) >= max(len(self.samples) // 2, 1) and all(results) and self.timed(condition) != 0

    def proves(self, goal: Expr, *known: Expr, count: Quantity = 0) -> bool:
        """Whether it is true at every valid launch at which the known tests hold. Other names may be any integers.

        The sizes that make up the grid, or a `count`, are taken not to be negative.
        """
        tests = tuple(map(self._closed, (count, goal, *known)))
        return bool(self.launches) and all(self._proves_at(site, *tests) for site in self.launches)

    def _proves_at(self, site: LaunchSite, count: Expr, goal: Expr, *given: Expr) -> bool:
        meanings = _meanings(site)
        own = {name: Name(f"{name}$own") for name in names((goal, *given)) - meanings.keys()}  # apart from the host's
        tests = [*given, *(parse_expression(f"1 <= {name} && {name} <= {most}") for name, most in _LIMITS.items())]
        tests += [parse_expression(f"{name} <= {largest}") for name, largest in self.scalars.items()]
        tests += [
            parse_expression(f"0 <= {name}") for name, largest in self.scalars.items() if largest + 1 in _UNSIGNED
        ]
        count, goal, *tests = substitute((count, goal, *tests), own | meanings)
        sizes = dict.fromkeys(size for each in (count, *site.grid) for size in _sizes_in(each))
        return follows(goal, (*tests, *site.conditions, *(Binary(">=", n, number(0)) for n in sizes)), site.floats)

    def unproved(self, condition: Expr) -> list[Expr]:
        """The tests with which a launch makes sure of it. They are for any view of the kernel, in any blocks."""
        block = {name: self.constant(Name(name)) for name in _LIMITS if name.startswith("block")}
        shape = {name: number(size) for name, size in block.items() if size}
        parts = [part for part in operands(condition, "&&") if not self.proves(part)]
        parts = [substitute(substitute(part, self.implied), shape) for part in parts]
        return [test for part in parts for test in (*divisor_tests(part), part)]

    def may_be_below(self, count: Quantity, least: int) -> bool:
        return not self.proves(Binary(">=", as_expr(count), number(least)), count=count)

    def equal(self, a: Quantity, b: Quantity) -> bool:
        return as_expr(a) == as_expr(b) or self.holds(Binary("==", as_expr(a), as_expr(b)))

    def at_most(self, a: Quantity, b: Quantity) -> bool:
        return as_expr(a) == as_expr(b) or self.holds(Binary("<=", as_expr(a), as_expr(b)))

    def divides(self, divisor: Quantity, multiple: Quantity) -> bool:
        return self.equal(Binary("%", as_expr(multiple), as_expr(divisor)), 0)

    def constant(self, quantity: Quantity) -> int | None:
        """Its value, if that is the same at every launch."""
        if isinstance(value := evaluate(self._closed(quantity)), int):
            return value
        values = {evaluate(substitute(self._closed(quantity), _meanings(site))) for site in self.launches}
        value = values.pop() if len(values) == 1 else None
        return value if isinstance(value, int) else None

    def timed(self, quantity: Quantity) -> int | None:
        """Its value in the first timed workload. Use it to choose settings, never to decide what is legal."""
        value = evaluate(self._closed(quantity), self._timed_values)
        return None if value is None else int(value)

    def over_samples(self, quantity: Quantity) -> list[Number | None]:
        return list(map(evaluator(self._closed(quantity)), self.samples))

    def _closed(self, quantity: Quantity) -> Expr:
        return substitute(substitute(as_expr(quantity), self.implied), self._constants)

    @functools.cached_property
    def samples(self) -> list[Values]:
        found = [self._valid(site) for site in self.launches]
        return [sample for each in found for sample in each] if all(len(f) >= _FEWEST_SAMPLES for f in found) else []

    def _valid(self, site: LaunchSite) -> list[Values]:
        wanted = {name: value for name, value in _meanings(site).items() if name in self.scalars or "Dim." in name}
        evaluators = {name: evaluator(value) for name, value in (wanted | site.template).items()}
        samples: list[Values] = []
        for size in _sizes(site, self.scalars):
            sample = {name: value for name, run in evaluators.items() if (value := run(size)) is not None}
            fits = all(sample.get(name, 0) <= largest for name, largest in self.scalars.items())
            if fits and all(1 <= sample.get(name, 0) <= limit for name, limit in _LIMITS.items()):
                samples.append(sample)
        return samples

    @functools.cached_property
    def timed_launches(self) -> list[tuple[LaunchSite, dict[str, Number]]]:
        """The launches that a timed workload may reach, each with the entry's values in that workload."""
        found = []
        for scalars in self.terms.scalars or ({},):
            for site in self.launches:
                casts = [cast.operand for cast in find(site.conditions, Cast) if cast.type.name == SIZE.name]
                roots = [root for cast in casts for root in _roots(cast) or ()]
                given = {name for name, value in site.arguments.items() if name not in self.scalars}
                pointers = [root for name in given for root in _roots(site.arguments[name]) or () if root in roots]
                pointers += [root for root in roots if is_pointer(site.typer.of(Name(root)))]  # of other launches
                values = {root: 4096 * (at + 1) for at, root in enumerate(sorted(pointers))}  # aligned, and apart
                values |= {name: 1 for name in names(site.conditions) if AS_TUNED in name}
                checks = [each for each in find(site.conditions, Binary) if each.right == Name("cudaSuccess")]
                values |= dict.fromkeys(names(tuple(each for each in checks if not isinstance(each.left, Call))), 0)
                tests = (evaluate(each, values | scalars) for each in transform(site.conditions, _as_successful))
                if site.root == self.entry and all(test != 0 for test in tests):
                    found.append((site, {**values, **scalars}))
        return found

    @functools.cached_property
    def _timed_values(self) -> Values:
        for site, values in self.timed_launches:
            return {name: v for name, expr in _meanings(site).items() if (v := evaluate(expr, values)) is not None}
        return {}

    def may_alias(self, a: str, b: str) -> bool:
        """Whether two of the kernel's global buffers may overlap."""
        return (
            a == b
            or UNKNOWN_BUFFER in (a, b)
            or not self.launches
            or any(self._overlap(s, a, b) for s in self.launches)
        )

    def coincide(self, a: str, b: str) -> bool:
        """Whether the two buffers start at one address whenever they overlap, so that indices can be compared."""
        if UNKNOWN_BUFFER in (a, b) or not self.launches:
            return a == b != UNKNOWN_BUFFER
        for site in self.launches:
            x, y = _argument(site, a), _argument(site, b)
            whole = site.root == self.entry and all(v and dotted(v) and _roots(v) for v in (x, y))
            if a != b and x != y and not whole and self._overlap(site, a, b):
                return False
        return True

    def _overlap(self, site: LaunchSite, a: str, b: str) -> bool:
        if a in self.private or b in self.private or CONSOLE in (a, b):
            return False
        first, second = (_roots(given) if (given := _argument(site, name)) else None for name in (a, b))
        if first is None or second is None:
            return True
        tests = conjuncts(site.conditions)
        pairs = {frozenset((x, y)) for x, y in self.terms.aliases if are_apart(Name(x), Name(y)) not in tests}
        for x in first:
            for y in second:
                unrelated = x.endswith(ALLOCATED) or y.endswith(ALLOCATED)
                if x == y or (not unrelated and (site.root != self.entry or frozenset((x, y)) in pairs)):
                    return True
        return False


def are_apart(a: Expr, b: Expr) -> Expr:
    """The test that a call is not in place."""
    return Binary("!=", Cast(SIZE, a), Cast(SIZE, b))


def divisor_tests(size: Expr) -> list[Expr]:
    """What the host must test before it computes the size, since it would trap where a kernel does not."""
    divisors = [node.right for node in find(size, Binary) if node.op in ("/", "%") and names(node.right)]
    return [Binary("!=", divisor, number(0)) for divisor in reversed(divisors)]


def _sizes_in(node: Node, is_size: bool = True) -> list[Expr]:
    """The variables that a count grows from by products, quotients and constants. A sum may have an offset in it."""
    if isinstance(node, Expr) and dotted(node):
        return [node] if is_size else []
    if isinstance(node, Call) and node.function.endswith("max"):  # which makes a count of a negative size too
        return []
    if isinstance(node, Binary) and names(node.left) and names(node.right):
        is_size = node.op not in ("+", "-")
    return [size for child in children(node) for size in _sizes_in(child, is_size)]


def _argument(site: LaunchSite, name: str) -> Expr | None:
    """What the launch passes for a parameter, or for a member of one at any depth."""
    if name in site.arguments or "." not in name:
        return site.arguments.get(name)
    owner, _, member = name.rpartition(".")
    return Member(whole, member) if (whole := _argument(site, owner)) and dotted(whole) else None


def _meanings(site: LaunchSite) -> dict[str, Expr]:
    geometry = {f"gridDim.{d}": size for d, size in zip("xyz", site.grid, strict=True)}
    geometry |= {f"blockDim.{d}": size for d, size in zip("xyz", site.block, strict=True)}
    return site.template | site.arguments | geometry


def _as_successful(node: Node) -> Expr | None:
    match node:
        case Binary("==" | "!=" as op, Call(), Name("cudaSuccess")):
            return number(int(op == "=="))
    return None


def _roots(pointer: Expr) -> set[str] | None:
    """The entry's buffers and the allocations that a host pointer may point into, or None if they are not known."""
    match pointer:
        case Name("nullptr" | "NULL"):
            return set()
        case Name() | Member() if name := dotted(pointer):
            return {name} if "$" not in name or name.endswith(ALLOCATED) else None
        case Cast(_, inner) | Unary("&", Index(inner)) | Binary("+" | "-", inner):
            return _roots(inner)
        case Conditional(_, then, otherwise):
            a, b = _roots(then), _roots(otherwise)
            return None if a is None or b is None else a | b
    return None


def _symbols(site: LaunchSite, scalars: Collection[str]) -> list[str]:
    values = tuple(value for name, value in _meanings(site).items() if name in scalars or name not in site.arguments)
    found = [dotted(node) for node in (*find(values, Name), *find(values, Member))]
    return sorted({name for name in found if name and evaluate(Name(name)) is None})


def _sizes(site: LaunchSite, scalars: Collection[str]) -> Iterator[dict[str, int]]:
    symbols, draw = _symbols(site, scalars), random.Random(0)
    geometry = (*site.grid, *site.block)
    literals = {value for literal in find(geometry, Literal) if isinstance(value := evaluate(literal), int)}
    edges = [*_EDGES, *(value + step for value in sorted(literals) for step in (0, 1) if 0 < value < 2**30)]
    for count in range(_RANDOM_SAMPLES):
        pool = edges if count % 2 else edges[:14]
        yield {name: draw.choice(pool) if draw.random() < 0.7 else draw.randrange(1, 300) for name in symbols}
    shaping = {dotted(node) for node in (*find(geometry, Name), *find(geometry, Member))}
    for name in symbols:
        for power in (13, *range(16, 25), 27, 30, 35) if name in shaping else (13, 20, 30, 35):
            yield {**dict.fromkeys(symbols, 1 + power % 2 * 2), name: 2**power - draw.randrange(1100, 2000)}
    for a, b in itertools.islice(itertools.combinations(symbols, 2), _MOST_PAIRS):
        yield {**dict.fromkeys(symbols, 1), a: 2**18 - 3, b: 2**17 - 5}
