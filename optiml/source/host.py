"""Following host code from an entry point to its launches, with every value expressed over the entry's parameters.

A value that cannot be followed becomes a symbol of its own, with a `$` in its name.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from optiml.source.ctype import Typer, is_floating, is_integer, is_library_function, is_number, is_pointer
from optiml.source.lowering import as_expression
from optiml.source.outline import Function
from optiml.source.reader import Source
from optiml.source.syntax import (
    Alias,
    Assign,
    Binary,
    Block,
    Body,
    Braces,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Launch,
    Literal,
    Member,
    Name,
    Stmt,
    Type,
    TypeName,
    Unary,
    While,
)
from optiml.source.trees import (
    assigned,
    bodies,
    declared_in,
    dotted,
    find,
    has_loads,
    names,
    operands,
    rebuild,
    replace_where,
    stored_value,
    uncast,
    walk,
)

AS_TUNED = "_as_tuned"  # in the name of a host variable that is true with the settings and the card that were timed
ALLOCATED = "$allocated"  # ends the symbol of a buffer that the host code allocates itself
_ALLOCATORS = ("cudaMalloc", "cudaMallocAsync", "cudaMallocManaged")
_ONE = Literal("1")
_DEEPEST_MEMBER = 3
_LARGEST_VALUE = 300  # in nodes


@dataclass(frozen=True)
class LaunchSite:
    """A launch statement, reached along one path of calls."""

    host: Function
    statement: Launch
    root: str  # the function whose parameters the values are expressed over
    grid: tuple[Expr, Expr, Expr]
    block: tuple[Expr, Expr, Expr]
    shared_bytes: Expr
    arguments: dict[str, Expr]  # by the kernel's parameter; a struct also by its members, as in "p.n"
    template: dict[str, Expr]  # by the kernel's template parameter
    conditions: tuple[Expr, ...]  # all true where the launch happens
    in_loop: bool
    variables: dict[str, Expr]  # the host's variables in scope
    typer: Typer  # and their types
    floats: frozenset[str]  # the names in its values that stand for floating-point numbers

    @property
    def stream(self) -> Expr:
        """As the host function spells it."""
        return self.statement.config[3] if len(self.statement.config) > 3 else Literal("0")


@dataclass
class HostTrace:
    launches: list[LaunchSite] = field(default_factory=list)
    values: list[Expr] = field(default_factory=list)  # of everything that the host code computes


@dataclass
class _Frame:
    function: Function
    typer: Typer
    variables: dict[str, Expr]
    conditions: tuple[Expr, ...] = ()
    in_loop: bool = False

    def fork(self, *conditions: Expr, in_loop: bool = False) -> "_Frame":
        typer = replace(self.typer, variables=dict(self.typer.variables))
        return _Frame(self.function, typer, dict(self.variables), self.conditions + conditions, self.in_loop or in_loop)


def all_launches(source: Source, entry: str) -> list[LaunchSite]:
    """Those that the entry reaches, in order, and then those of every other way into the file's host functions."""
    hosts = [function for function in source.functions if function.kind == "host"]
    called = {name for function in hosts for name in function.calls if name != function.name}
    unfollowed = {name for function in hosts for name in _free_names(source.body(function), function)}
    roots = [function for function in hosts if entry in (function.qualified_name, function.name)]
    roots += [each for each in hosts if (each.name not in called or each.name in unfollowed) and each not in roots]
    own = entry.rpartition("::")[2]
    sites = [site for root in roots for site in trace_host(source, root, skip=own).launches]
    seen = {site.host for site in sites}
    rest = (each for each in hosts if each.launches and each not in seen and each not in roots)
    return sites + [site for root in rest for site in trace_host(source, root, skip=own).launches]


def trace_host(source: Source, root: Function, skip: str = "") -> HostTrace:
    """The launches that `root` reaches, without entering the function named `skip`."""
    tracer = _Tracer(source, root.name, [skip, root.name])
    tracer.run(source.body(root), _Frame(root, source.typer(root), {}))
    return tracer.trace


@dataclass
class _Tracer:
    source: Source
    root: str
    stack: list[str]
    trace: HostTrace = field(default_factory=HostTrace)
    floats: set[str] = field(default_factory=set)
    counter: "itertools.count[int]" = field(default_factory=itertools.count)

    def symbol(self, name: str = "value") -> Expr:
        return Name(f"{name.replace('.', '_')}${next(self.counter)}")

    def value(self, expr: Expr, frame: _Frame, depth: int = 0) -> Expr:
        def visit(node: Expr) -> Expr:
            return self.noted(value_of(node), frame.typer.of(node))

        def value_of(node: Expr) -> Expr:
            name = dotted(node)
            if name in frame.variables:
                return frame.variables[name]
            if depth > 16:
                return self.symbol()
            match node:
                case Name(name) if name in self.source.constants and name not in self.parameters(frame):
                    return self.value(self.source.constants[name], replace(frame, variables={}), depth + 1)
                case Name(name) if name in self.source.variables and name not in self.parameters(frame):
                    return self.symbol(name)
                case Cast(type, operand):
                    return Cast(frame.typer.standard(type), visit(operand))
                case TypeName(type):
                    return TypeName(frame.typer.standard(type))
                case Member(base, "x" | "y" | "z" as axis) if frame.typer.of(base) == Type("dim3"):
                    owner = visit(base)
                    return Member(owner, axis) if dotted(owner) else _components(owner)["xyz".index(axis)]
                case Member(base, member):
                    return self.member(visit(base), frame.typer.of(base), member)
                case Call("sizeof", (operand,)) if not isinstance(operand, TypeName):
                    type_of = frame.typer.of(operand)
                    return Call("sizeof", (TypeName(type_of),)) if type_of else self.symbol()
                case Call() if callee := self.source.callee(node):
                    result = as_expression(self.source.body(callee))
                    return self.value(result, self.enter(callee, node, frame), depth + 1) if result else self.symbol()
                case Call(function) if function != "dim3" and not is_library_function(function):
                    return self.symbol()
                case Binary("+", offset, pointer) if is_pointer(frame.typer.of(pointer)):
                    return Binary("+", visit(pointer), visit(offset))
                case Assign() | Unary("++" | "--" | "post++" | "post--"):
                    return self.symbol()
            return rebuild(node, visit)

        result = self.symbol() if has_loads(expr) and not is_pointer(frame.typer.of(expr)) else visit(expr)
        too_large = next(itertools.islice(walk(result), _LARGEST_VALUE, None), None) is not None
        return self.noted(self.symbol() if too_large else result, frame.typer.of(expr))

    def noted(self, value: Expr, type: Type | None) -> Expr:
        if is_floating(type) and (name := dotted(value)):
            self.floats.add(name)
        return value

    @staticmethod
    def parameters(frame: _Frame) -> list[str]:
        return [parameter.name for parameter in frame.function.parameters]

    def member(self, owner: Expr, type: Type | None, name: str) -> Expr:
        fields = (type and self.source.struct_fields(type.name)) or ()
        owner = uncast(owner)
        if isinstance(owner, Braces) and name in fields and fields.index(name) < len(owner.items):
            return owner.items[fields.index(name)]
        return Member(owner, name) if dotted(owner) else self.symbol(name)

    def member_value(self, member: Member, frame: _Frame) -> Expr:
        inner = members_of(member, self.source, frame.typer)
        return Braces(tuple(self.member_value(each, frame) for each in inner)) if inner else self.value(member, frame)

    def with_members(self, variable: Expr, value: Expr, typer: Typer) -> dict[str, Expr]:
        """The value by the variable's name, and those of a struct's members, by names such as "p.grid.n"."""
        found = {dotted(variable) or "": value}
        for each in members_of(variable, self.source, typer):
            found |= self.with_members(each, self.member(value, typer.of(variable), each.name), typer)
        return found

    def enter(self, callee: Function, call: Call, frame: _Frame) -> _Frame:
        given = tuple(self.value(argument, frame) for argument in call.template)
        template = self.source.template_values(callee, given, [frame.typer.of(value) for value in call.arguments])
        types = bound_types(template)
        variables = {name: value for name, value in template.items() if name not in types}
        inner = _Frame(callee, self.source.typer(callee, types), variables, frame.conditions, frame.in_loop)
        for at, parameter in enumerate(callee.parameters):
            argument = call.arguments[at] if at < len(call.arguments) else self.symbol(parameter.name)
            inner.variables[parameter.name] = self.converted(argument, inner.typer.of(Name(parameter.name)), frame)
        return inner

    def converted(self, expr: Expr, to: Type | None, frame: _Frame) -> Expr:
        """The value that a variable of type `to` gets. That of a struct lists its members."""
        fields = (
            ("x", "y", "z") if to == Type("dim3") else to and not to.pointers and self.source.struct_fields(to.name)
        )
        if fields and to and dotted(expr) and _unscoped(frame.typer.of(expr)) == _unscoped(to):
            return Braces(tuple(self.member_value(Member(expr, name), frame) for name in fields))
        if isinstance(expr, Braces) and len(expr.items) == 1 and is_number(to):
            expr = expr.items[0]
        value, source_type = self.value(expr, frame), frame.typer.of(expr)
        if to == Type("dim3") and isinstance(value, Name) and not is_integer(source_type):
            return Braces(tuple(Member(value, axis) for axis in "xyz"))
        self.trace.values.append(value)
        if to == Type("dim3"):
            return Braces(_components(value))
        changes = (is_integer(to) and not is_integer(source_type)) or (is_floating(to) and not is_floating(source_type))
        return Cast(to, value) if to and changes else value

    def store(self, name: str, value: Expr, frame: _Frame) -> None:
        frame.variables = {key: old for key, old in frame.variables.items() if not key.startswith(f"{name}.")}
        frame.variables[name] = value

    def forget(self, changed: set[str], frame: _Frame) -> None:
        for name in sorted(changed):
            self.store(name, self.symbol(name), frame)

    def run(self, body: Body, frame: _Frame) -> None:
        for statement in body:
            self.step(statement, frame)

    def scoped(self, body: Body, frame: _Frame) -> dict[str, Expr]:
        """Run a nested block in a fork, and give the values of the variables that outlive it."""
        outer: dict[str, Expr | None] = {}
        for statement in body:
            if isinstance(statement, Declare):
                outer.setdefault(statement.name, frame.variables.get(statement.name))
            self.step(statement, frame)
        left = {name: value for name, value in frame.variables.items() if name.partition(".")[0] not in outer}
        return left | {name: value for name, value in outer.items() if value}

    def step(self, statement: Stmt, frame: _Frame) -> None:
        match statement:
            case Alias(name, type):
                frame.typer.aliases = {**frame.typer.aliases, name: type}
            case Declare(type, name, value, dims):
                self.calls(value, frame)
                frame.typer.declare(name, type, value, len(dims))
                if value is None and type.name == "dim3":
                    value = Braces(())
                persists = "static" in type.qualifiers and len(type.qualifiers) == 1
                known = not dims and not persists and AS_TUNED not in name
                new = self.converted(value, frame.typer.of(Name(name)), frame) if known and value else self.symbol(name)
                self.store(name, new, frame)
            case Evaluate(Assign(op, target, value)) if changed := dotted(target):
                self.calls(value, frame)
                value = stored_value(op, target, value)
                self.store(changed, self.converted(value, frame.typer.of(target), frame), frame)
            case Evaluate(Call("swap" | "std::swap", (Name(a), Name(b)))):
                frame.variables |= {a: self.value(Name(b), frame), b: self.value(Name(a), frame)}
            case Evaluate(expr) | Jump(_, expr):
                self.calls(expr, frame)
            case Launch():
                self.launch(statement, frame)
            case Block(body):
                frame.variables = self.scoped(body, frame.fork())
            case If():
                self.branch(statement, frame)
            case For() | While():
                self.loop(statement, frame)
            case _:
                self.forget(assigned(statement) & set(frame.typer.variables) - set(self.source.constants), frame)

    def calls(self, expr: Expr | None, frame: _Frame) -> None:
        """The side effects of an expression."""
        self.forget(assigned(expr), frame)
        for call in find(expr, Call):
            callee = self.source.callee(call)
            if call.function in _ALLOCATORS and call.arguments:
                for name in assigned(call.arguments[0]):
                    if isinstance(target := uncast(call.arguments[0]), Unary) and dotted(target.operand) == name:
                        self.store(name, Name(f"{name}${next(self.counter)}{ALLOCATED}"), frame)
            if callee is None:
                self.trace.values += [self.value(argument, frame) for argument in call.arguments]
                continue
            if callee.kind == "host" and callee.name not in self.stack and len(self.stack) < 8:
                self.stack.append(callee.name)
                self.run(self.source.body(callee), self.enter(callee, call, frame))
                self.stack.pop()
            self.forget(_passed_by_reference([call], self.source), frame)

    def branch(self, statement: If, frame: _Frame) -> None:
        self.calls(statement.test, frame)
        test = self.value(statement.test, frame)
        a = self.scoped(statement.then, frame.fork(test))
        b = self.scoped(statement.otherwise, frame.fork(Unary("!", test)))
        if statement.then and isinstance(statement.then[-1], Jump) and statement.then[-1].kind == "return":
            frame.variables, frame.conditions = b, (*frame.conditions, Unary("!", test))
            return
        before, frame.variables = frame.fork(), {}
        for name in sorted({*a, *b}):
            old = _as_member(name)
            x, y = (self.value(old, replace(before, variables=side)) for side in (a, b))
            frame.variables[name] = a[name] if name in a and a[name] is b.get(name) else Conditional(test, x, y)

    def loop(self, statement: For | While, frame: _Frame) -> None:
        """Scalars that the loop changes are unknown. Pointers are followed for a few trips, as they often swap."""
        inner = frame.fork(in_loop=True)
        self.run(statement.init if isinstance(statement, For) else (), inner)
        changed = assigned(statement) | _passed_by_reference(find(statement, Call), self.source)
        pointers = {name for name in changed if is_pointer(inner.typer.of(Name(name)))}
        if isinstance(statement, For):
            self.forget(assigned(statement.step), inner)
        seen: list[list[Expr]] = []
        while (state := [self.value(Name(name), inner) for name in sorted(pointers)]) not in seen:
            seen.append(state)
            self.forget(changed if len(seen) > 3 or find(statement.body, Jump) else changed - pointers, inner)
            self.calls(statement.test, inner)
            inner.variables = self.scoped(bodies(statement)["body"], inner.fork())
            if len(seen) > 3:
                break
        own = {d.name for d in statement.init if isinstance(d, Declare)} if isinstance(statement, For) else set()
        self.forget(changed - own, frame)

    def launch(self, statement: Launch, frame: _Frame) -> None:
        kernel = self.source.function(statement.kernel)
        if kernel is None or len(statement.arguments) != len(kernel.parameters) or len(statement.config) < 2:
            return
        types = [frame.typer.of(argument) for argument in statement.arguments]
        given = tuple(self.value(argument, frame) for argument in statement.template)
        template = self.source.template_values(kernel, given, types)
        typer = self.source.typer(kernel, bound_types(template))
        arguments: dict[str, Expr] = {}
        for parameter, argument in zip(kernel.parameters, statement.arguments, strict=True):
            own = Name(parameter.name)
            arguments |= self.with_members(own, self.converted(argument, typer.of(own), frame), typer)
        grid, block = (_components(self.converted(size, Type("dim3"), frame)) for size in statement.config[:2])
        shared = self.value(statement.config[2], frame) if len(statement.config) > 2 else Literal("0")
        x, y, z, bx, by, bz, shared, *values = _knowing(frame.conditions, (*grid, *block, shared, *arguments.values()))
        grid, block, arguments = (x, y, z), (bx, by, bz), dict(zip(arguments, values, strict=True))
        self.trace.launches.append(
            LaunchSite(
                *(frame.function, statement, self.root, grid, block, shared, arguments, template),
                *(frame.conditions, frame.in_loop, dict(frame.variables), frame.fork().typer, frozenset(self.floats)),
            )
        )
        self.forget(assigned(statement), frame)


def _free_names(body: Body, function: Function) -> set[str]:
    """Among them are the functions whose address is taken, or that a statement calls which is not understood."""
    return names(body) - declared_in(body) - {each.name for each in function.parameters}


def _knowing(conditions: tuple[Expr, ...], values: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Under `if (k == 3)`, k is 3."""
    tests = [test for condition in conditions for test in operands(condition, "&&") if isinstance(test, Binary)]
    known = {test.left: test.right for test in tests if test.op == "==" and isinstance(test.right, Literal)}
    return replace_where(values, known.get) if known else values


def members_of(variable: Expr, source: Source, typer: Typer) -> list[Member]:
    """Those of a plain struct. Only to some depth, since a struct may hold its namesake from another namespace."""
    type, depth = typer.of(variable), (dotted(variable) or "").count(".")
    fields = source.struct_fields(type.name) if type and not type.pointers and depth < _DEEPEST_MEMBER else None
    return [Member(variable, name) for name in fields or ()]


def _unscoped(type: Type | None) -> Type | None:
    return type and replace(type, name=type.name.rpartition("::")[2])


def bound_types(template: Mapping[str, Expr]) -> dict[str, Type]:
    return {name: value.type for name, value in template.items() if isinstance(value, TypeName)}


def _passed_by_reference(calls: list[Call], source: Source) -> set[str]:
    found: set[str] = set()
    for call in calls:
        if callee := source.callee(call):
            for type, argument in zip(source.parameter_types(callee).values(), call.arguments, strict=False):
                found |= names(argument) if type.is_reference and "const" not in type.qualifiers else set()
    return found


def _as_member(name: str) -> Expr:
    base, _, member = name.rpartition(".")
    return Member(_as_member(base), member) if base else Name(name)


def _components(size: Expr) -> tuple[Expr, Expr, Expr]:
    """The x, y and z of a value that is used as a dim3."""
    match size:
        case Call("dim3", (inner,)) | Cast(Type("dim3"), inner):
            return _components(inner)
        case Call("dim3", items) | Braces(items):
            x, y, z = (*map(_whole, items), _ONE, _ONE, _ONE)[:3]
            return x, y, z
        case Conditional(test, then, otherwise):
            pairs = zip(_components(then), _components(otherwise), strict=True)
            x, y, z = (a if a == b else Conditional(test, a, b) for a, b in pairs)
            return x, y, z
    return _whole(size), _ONE, _ONE


def _whole(size: Expr) -> Expr:
    return Cast(Type("unsigned"), size) if isinstance(size, Call) and "ceil" in size.function else size
