"""What the names in a body of statements mean: their types, their definitions, and what they depend on."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from optiml.source import Source
from optiml.source.ctype import Typer, is_integer, is_pointer
from optiml.source.declined import Declined
from optiml.source.evaluate import Number, evaluate, wrapping
from optiml.source.kernel.calls import is_cooperative, is_modelled, is_output, is_private, is_pure, only_computes
from optiml.source.kernel.forms import THREAD_INDICES, Forms
from optiml.source.kernel.poly import Poly
from optiml.source.kernel.tidy import own_jumps
from optiml.source.lowering import Callable, as_expression
from optiml.source.outline import Function
from optiml.source.parser import parse_expression, parse_type
from optiml.source.syntax import (
    Alias,
    Body,
    Call,
    Cast,
    Declare,
    Expr,
    For,
    Launch,
    Name,
    Node,
    Opaque,
    Type,
    TypeName,
    While,
)
from optiml.source.trees import (
    Tree,
    assigned,
    bodies,
    declared_in,
    find,
    has_loads,
    has_stores,
    head_of,
    names,
    substitute,
    transform,
    walk,
)

MEMORY = "$memory"  # among the things that a value depends on, if it is loaded


_LARGEST_DEFINITION = 600  # in nodes, with all others substituted. A chain of them can double at every step


class Scope:
    """The analysis of one body. Variables that the body does not declare are its inputs.

    `varying` are the inputs that differ between threads or points, and `extents` gives, for some of those, a bound
    `0 <= variable < extent`, with which quotients and remainders are simplified.
    """

    def __init__(
        self,
        source: Source,
        body: Body,
        typer: Typer,
        constants: Mapping[str, Expr],
        varying: frozenset[str] = THREAD_INDICES,
        extents: Mapping[str, Poly] | None = None,
        outer: "Scope | None" = None,
    ) -> None:
        self.source, self.body, self.varying, self.extents = source, body, varying, dict(extents or {})
        self.typer = replace(typer, variables=dict(typer.variables))
        self.typer.aliases = {**typer.aliases, **{alias.name: alias.type for alias in find(body, Alias)}}
        self.declarations: dict[str, Declare] = dict(outer.declarations) if outer else {}
        self.definitions: dict[str, Expr] = {}  # of the variables that keep their first value
        self.mutable: set[str] = set()  # all other variables, but for loop counters
        self.counters: set[str] = set()  # declared by a `for`, and changed by its step alone
        self._sizes: dict[str, int] = {}  # of the definitions
        self._forms: dict[Expr, Poly] = {}
        self._polynomials = Forms(self.typer, self.extents)
        self._meanings: dict[str, Expr | None] = {}
        self._read_declarations(outer)
        self.constants = {name: value for name, value in constants.items() if name not in self.declarations}

    def within(self, body: Body) -> "Scope":
        """The scope of a part of this body, or of new statements that use its variables."""
        return Scope(self.source, body, self.typer, self.constants, self.varying, self.extents, self)

    def _read_declarations(self, outer: "Scope | None") -> None:
        declarations = find(self.body, Declare)
        own = {declare.name for declare in declarations}
        loops = find(self.body, For)
        in_headers = {id(declare) for loop in loops for declare in loop.init}
        stepless = transform(self.body, lambda node: replace(node, step=()) if isinstance(node, For) else None)
        changed, changed_in_bodies = assigned(self.body), assigned(stepless)
        for call in find(self.body, Call):
            if not is_modelled(call, self.source) and not is_cooperative(call):  # it may take references
                changed_in_bodies |= {name for name in _bare_names(call) if self._may_change(call, name)}
        self.counters = (own & changed) - changed_in_bodies - {d.name for d in declarations if id(d) not in in_headers}
        self.mutable = (changed | changed_in_bodies) - self.counters
        if outer:
            self.counters |= outer.counters - own
            self.mutable |= outer.mutable - own
            self.definitions = {name: value for name, value in outer.definitions.items() if name not in own}
            self._sizes = {name: outer._sizes[name] for name in self.definitions}
        seen: dict[str, Declare] = {}
        for declare in declarations:
            first = seen.setdefault(declare.name, declare)
            hides_input = not outer and first is declare and declare.name in self.typer.variables
            self.typer.declare(declare.name, declare.type, declare.value, len(declare.dims))
            self.declarations[declare.name] = declare
            if (hides_input or first != declare) and declare.name not in self.counters:
                self.mutable.add(declare.name)
        for name, declare in seen.items():
            value = declare.value
            if value is None or declare.dims or name in self.mutable or name in self.counters:
                continue
            moving = self.mutable | (self.counters if id(declare) in in_headers else set())
            size = sum(self._sizes.get(node.name, 1) if isinstance(node, Name) else 1 for node in walk(value))
            if size <= _LARGEST_DEFINITION and not names(value) & moving and self.is_pure(value, loads=True):
                self._sizes[name] = size
                converts = self.type_of(value) != (type := self.type_of(Name(name))) and type and not type.pointers
                self.definitions[name] = Cast(Type(declare.type.name), value) if converts else value

    def _may_change(self, call: Call, name: str) -> bool:
        callee = self.source.callee(call)
        if callee is None and call.function.startswith("cuda"):  # the runtime takes values and addresses
            return False
        if callee is None:
            return not is_pointer(self.typer.variables.get(name)) and not is_private(call, self.source)
        pairs = zip(self.source.parameter_types(callee).values(), call.arguments, strict=False)
        return any(is_output(type) and argument == Name(name) for type, argument in pairs)

    def type_of(self, expr: Expr) -> Type | None:
        """With a standard name ("half", "unsigned", "unsigned long long") and no qualifiers; None if unknown."""
        return self.typer.of(expr)

    def are_integers(self, *values: Expr) -> bool:
        return all(is_integer(self.type_of(value)) for value in values)

    def converted(self, value: Expr, to: Type | None) -> Expr:
        """With a cast, unless it has that type or the type is unknown."""
        return value if to is None or self.type_of(value) == self.typer.standard(to) else Cast(to.bare, value)

    def is_pure(self, tree: Tree, loads: bool = False) -> bool:
        """Whether evaluating it changes nothing, and (unless `loads`) reads no memory."""
        return (loads or not has_loads(tree)) and only_computes(tree, self.source, ("__ldg",) if loads else ())

    def resolve(self, expr: Expr) -> Expr:
        """With constants, integer and pointer temporaries, and integer helpers substituted. Loads stay named."""

        def change(node: Node) -> Expr | None:
            if not isinstance(node, Name):
                return self._helper_value(node) if isinstance(node, Call) else None
            if node.name not in self._meanings:
                self._meanings[node.name] = self._meaning(node)
            return self._meanings[node.name]

        return transform(expr, change)

    def _meaning(self, name: Name) -> Expr | None:
        if name.name in self.constants:
            return self._constant(name)
        value, type = self.definitions.get(name.name), self.type_of(name)
        is_index = is_integer(type) or is_pointer(type)
        return self.resolve(value) if value and is_index and self.is_pure(value) else None

    def _constant(self, name: Name) -> Expr:
        value, type = self.constants[name.name], self.type_of(name)
        value = self.resolve(value) if name.name not in names(value) else value
        return value if type is None or type == self.type_of(value) else Cast(type, value)

    def _helper_value(self, call: Call) -> Expr | None:
        callee = self.source.function(call.function)
        if not callee or not is_integer(self.type_of(call)) or not is_pure(call, self.source) or call.template:
            return None
        types = self.source.parameter_types(callee)
        value = as_expression(Callable(tuple(types.items()), self.source.body(callee)).definitions)
        if value is None or len(types) != len(call.arguments) or names(value) - set(types) - set(self.constants):
            return None
        if any(has_stores(each.value) for each in find(self.source.body(callee), Declare)) or has_stores(value):
            return None
        given = dict(zip(types, call.arguments, strict=True))
        if not callee.template_parameters:
            given = {name: self.converted(argument, types[name]) for name, argument in given.items()}
            return self.resolve(self.converted(substitute(value, given), parse_type(callee.return_type)))
        return self.resolve(substitute(value, given))

    def inline(self, expr: Expr) -> Expr:
        """With every temporary substituted, loads too. The caller must know that no store comes between."""
        return transform(
            expr, lambda n: self.inline(v) if isinstance(n, Name) and (v := self.definitions.get(n.name)) else None
        )

    def constant(self, expr: Expr) -> Number | None:
        """Its value, if the compiler knows that."""

        def standard(node: Node) -> Node | None:
            return replace(node, type=self.typer.standard(node.type)) if isinstance(node, Cast | TypeName) else None

        return evaluate(wrapping(transform(self.resolve(self.inline(expr)), standard), self.typer))

    def form(self, expr: Expr | str) -> Poly:
        """An integer expression, resolved, as a polynomial."""
        expr = parse_expression(expr) if isinstance(expr, str) else expr
        if expr not in self._forms:
            self._forms[expr] = self._polynomials.of(self.resolve(expr))
        return self._forms[expr]

    def is_stable(self, form: Poly) -> bool:
        """Whether it has one value wherever its variables are in scope, for given values of the loop counters."""
        return not form.names & self.mutable and not form.has_loads

    def depends_on(self, tree: Tree | Poly) -> frozenset[str]:
        """All variables, and MEMORY, that can affect the value: through definitions, assignments and branches."""
        pending = set(tree.names) | {MEMORY} if isinstance(tree, Poly) and tree.has_loads else _inputs(tree)
        found: set[str] = set()
        while pending:
            found.add(name := pending.pop())
            pending |= self._flows.get(name, set()) - found
        return frozenset(found)

    def is_uniform(self, tree: Tree | Poly) -> bool:
        """Whether it is one value, known at the launch, for all threads and at all times."""
        return self.depends_on(tree).isdisjoint({*self.varying, *self.mutable, *self.counters, MEMORY})

    def is_size(self, form: Poly) -> bool:
        """Whether the host can compute it."""
        return self.is_uniform(form) and form.names.isdisjoint(self.declarations)

    @functools.cached_property
    def _flows(self) -> dict[str, set[str]]:
        flows: dict[str, set[str]] = defaultdict(set)
        for name, declare in self.declarations.items():
            flows[name] |= _inputs(declare.value)

        def visit(body: Body, control: set[str]) -> None:
            for statement in body:
                head = head_of(statement)
                inputs = _inputs(head) | (set() if self.is_pure(_values(head), loads=True) else {MEMORY})
                for name in assigned(head):
                    flows[name] |= inputs | control
                if isinstance(statement, For | While) and own_jumps(statement.body):
                    inputs |= _inputs(statement.body)
                    for name in assigned(head) - declared_in(head):
                        flows[name] |= inputs  # it outlives the loop, with the value at which that was left
                for declare in find(head, Declare):
                    flows[declare.name] |= inputs if declare is head else _inputs(declare)
                for inner in bodies(statement).values():
                    visit(inner, control | inputs)

        visit(self.body, set())
        return flows

    @functools.cached_property
    def obstacle(self) -> Declined | None:
        """Why the threads that run this body may not be regrouped, or None if each works on its own."""
        for node in walk(self.body):
            match node:
                case Call(function) if is_cooperative(node):
                    return Declined(f"its threads cooperate through {function.lstrip('.')}", "cooperation")
                case Declare(type) if "__shared__" in type.qualifiers:
                    return Declined("its threads cooperate through shared memory", "cooperation")
            if refusal := self.unknown_effect(node):
                return refusal
        return None

    def unknown_effect(self, node: Node, in_warps: bool = False) -> Declined | None:
        """Why it may matter which thread runs the node. With `in_warps`, the lanes of a warp stay together."""
        match node:
            case Opaque(text):
                return Declined(
                    f"it has a statement that is not understood (`{text.split()[0]} ...`)", "unknown_statement"
                )
            case Name(name) if name in self.source.variables and name not in self.declarations and not in_warps:
                if {"volatile", "__shared__"} & set(self.source.variables[name].type.qualifiers):
                    return Declined(f"its threads may cooperate through `{name}`", "cooperation")
            case Launch():
                return Declined("it launches a kernel", "unknown_statement")
            case Call(function) if not is_private(node, self.source, in_warps):
                return Declined(f"it calls {function.lstrip('.->')}, whose effects are not known", "unknown_call")
            case Declare(type) | Cast(type) if "volatile" in type.qualifiers and not in_warps:
                return Declined("it has volatile accesses", "volatile")
            case Declare(type, name) if type.is_reference and "const" not in type.qualifiers:
                return Declined(f"`{name}` is a reference", "unknown_statement")
        return None

    def check_threads_are_independent(self) -> None:
        if self.obstacle:
            raise self.obstacle


@functools.lru_cache(maxsize=64)
def function_scope(source: Source, function: Function) -> Scope:
    """Of a launcher or a helper, as it is written."""
    return Scope(source, source.body(function), source.typer(function), source.constants)


def outside(expr: Expr, local: set[str], scope: Scope) -> Expr | None:
    """The expression with the definitions of the `local` variables in their place, if they all have one."""
    while inner := names(expr) & local:
        if not inner <= scope.definitions.keys():
            return None
        expr = substitute(expr, {name: scope.definitions[name] for name in inner})
    return expr


def _inputs(tree: Tree | Poly) -> set[str]:
    if isinstance(tree, Poly):
        return set(tree.names)
    loads = has_loads(tree) or any(call.function.startswith(("__ld", "atomic")) for call in find(tree, Call))
    return names(tree) | ({MEMORY} if loads else set())


def _values(head: Node) -> tuple[Node, ...]:
    """The calls in a statement, without the assignments around them."""
    return tuple(replace(call, arguments=()) for call in find(head, Call))


def _bare_names(call: Call) -> list[str]:
    return [argument.name for argument in (*call.arguments, call.receiver) if isinstance(argument, Name)]
