"""Inlining the helpers that hide accesses or thread indices. Pure ones and cooperative ones stay as calls."""

from dataclasses import dataclass, replace

from optiml.source import Function, Source
from optiml.source.ctype import Typer
from optiml.source.host import bound_types
from optiml.source.kernel.calls import is_atomic, is_cooperative, is_output, is_pure, only_computes
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.tidy import without_returns
from optiml.source.parser import parse_type
from optiml.source.syntax import (
    Alias,
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Literal,
    Name,
    Node,
    Opaque,
    Stmt,
)
from optiml.source.trees import (
    assigned,
    children,
    declared_in,
    find,
    has_loads,
    has_stores,
    names,
    rename,
    replace_where,
    retyped,
    substitute,
    transform,
    variable_of,
    walk,
    with_bodies,
    with_types,
)

_MOST_CALLS = 24


@dataclass
class Inliner:
    source: Source
    typer: Typer
    taken: set[str]
    locals: set[str]  # the kernel's own variables, which would hide file-level ones from an inlined helper
    scope: str  # the kernel's qualified name
    budget: int = _MOST_CALLS

    def inline(self, body: Body) -> Body:
        return tuple(new for statement in body for new in self._statement(statement))

    def body_of(self, callee: Function) -> Body:
        return self.source.body(callee)

    def _statement(self, statement: Stmt) -> Body:
        for declare in statement.init if isinstance(statement, For) else (statement,):
            if isinstance(declare, Declare):
                self.typer.declare(declare.name, declare.type, declare.value, len(declare.dims))
        statement = with_bodies(statement, self.inline)
        statement = transform(statement, self._as_value)
        if not isinstance(statement, Declare | Evaluate | If) or self.budget <= 0:
            return (statement,)
        whole = statement.test if isinstance(statement, If) else statement
        calls = [call for call in always_evaluated(whole) if self._callee(call)]
        if not calls or not (expansion := self._expansion(calls[-1])):
            return (statement,)
        self.budget -= 1
        steps, result = expansion
        if isinstance(statement, Evaluate) and statement.expr is calls[-1]:
            rest: Body = (Evaluate(result),) if result and (has_stores(result) or find(result, Call)) else ()
        elif result is None:
            return (statement,)
        else:
            rest = (replace_where(statement, lambda node: result if node is calls[-1] else None),)
        first, *others = (*steps, *(replace(new, comments=()) for new in rest)) or (None,)
        return self.inline((replace(first, comments=statement.comments + first.comments), *others)) if first else ()

    def _as_value(self, node: Node) -> Expr | None:
        """A call of a helper that is one `return`, which can be inlined wherever it stands."""
        callee = self._callee(node) if isinstance(node, Call) else None
        if not (callee and isinstance(node, Call) and len(self.body_of(callee)) == 1 and self.budget > 0):
            return None
        if not only_computes(node.arguments, self.source):
            return None
        code = self.body_of(callee)
        if has_loads(node.arguments) and (has_stores(code) or any(map(is_atomic, find(code, Call)))):
            return None  # an argument would be loaded again after the helper has changed it
        expansion = self._expansion(node, by_name=True)
        if not expansion or expansion[0] or expansion[1] is None:
            return None
        self.budget -= 1
        return transform(expansion[1], self._as_value)

    def _callee(self, call: Call) -> Function | None:
        callee = self.source.callee(call)
        if callee is None or not self.can_see(callee, call) or is_pure(call, self.source):
            return None
        body = self.body_of(callee)
        special = any({"__shared__", "static"} & set(declare.type.qualifiers) for declare in find(body, Declare))
        hidden = any(isinstance(node, Opaque | Alias) for node in walk(body))
        hidden = hidden or special or any(map(is_cooperative, find(body, Call)))
        return None if hidden else callee

    def can_see(self, callee: Function, call: Call) -> bool:
        """Whether each name in the helper means the same in the kernel."""
        body = self.body_of(callee)
        own = {p.name for p in callee.parameters} | declared_in(body)
        is_plain = call.receiver is None and len(callee.parameters) == len(call.arguments)
        is_plain &= not any("(" in type.name for type in self.source.parameter_types(callee).values())  # `T (&a)[N]`
        return is_plain and not (names(body) - own) & self.locals and self.scope.startswith(_namespace(callee))

    def _expansion(self, call: Call, by_name: bool = False) -> tuple[Body, Expr | None] | None:
        """The statements that stand for a call, and its value."""
        callee = self._callee(call)
        if callee is None:
            return None
        body = self.body_of(callee)
        result = body[-1].value if body and isinstance(body[-1], Jump) else None
        steps = body[:-1] if result else without_returns(body)
        template = self.source.template_values(callee, call.template, [self.typer.of(a) for a in call.arguments])
        if steps is None or any(jump.kind == "return" for jump in find(steps, Jump)):
            return None
        if len(template) < len(callee.template_parameters):
            return None
        types = bound_types(template)
        values = {name: value for name, value in template.items() if name not in types}
        copies: list[Stmt] = []
        changed = assigned(body)
        pairs = [*zip(self.source.parameter_types(callee).items(), call.arguments, strict=True)]
        # The caller's variables that the helper may change while it still needs the value that it was given.
        moving = {variable_of(argument) for (_, type), argument in pairs if is_output(type)}
        moving |= assigned(call) | (changed & self.source.variables.keys())
        for (name, written), argument in pairs:
            type = with_types(written, types)
            same = self.typer.of(argument) == self.typer.standard(type)
            by_reference = is_output(type)
            is_steady = name not in changed and (type.is_reference or variable_of(argument) not in moving - {None})
            if by_reference and isinstance(argument, Name):
                values[name] = argument
            elif (is_steady or by_reference) and (by_name or isinstance(argument, Name | Literal)):
                values[name] = argument if same else Cast(replace(type, suffix=()), argument)
            else:
                copy = claim(name, self.taken)
                values[name] = Name(copy)
                copies.append(Declare(replace(type, suffix=("&",) if by_reference else ()), copy, argument))
        returned = with_types(parse_type(callee.return_type), types)
        if returned.is_reference:
            return None
        local = {name: claim(name, self.taken) for name in dict.fromkeys(d.name for d in find(steps, Declare))}
        if local.keys() & values.keys():
            return None
        whole = (*steps, Evaluate(result)) if result else steps
        whole = retyped(substitute(rename(whole, local), values), types)
        if not result:
            return (*copies, *whole), None
        *head, tail = whole
        assert isinstance(tail, Evaluate)
        value = tail.expr
        if returned.name != "auto" and self.typer.of(value) != self.typer.standard(returned):
            inner = replace(self.typer, variables=dict(self.typer.variables))
            for declare in find((*copies, *head), Declare):
                inner.declare(declare.name, declare.type, declare.value, len(declare.dims))
            value = value if inner.of(value) == self.typer.standard(returned) else Cast(returned, value)
        return (*copies, *head), value


def _namespace(function: Function) -> str:
    return function.qualified_name.removesuffix(function.name)


def always_evaluated(node: Node) -> list[Call]:
    """The calls that can move ahead of their statement, outermost first."""
    if sum(isinstance(inner, Assign) for inner in walk(node)) > 1:
        return []
    match node:
        case Conditional(test) | Binary("&&" | "||" | ",", test):
            return always_evaluated(test)
    nested = [call for child in children(node) for call in always_evaluated(child)]
    return [node, *nested] if isinstance(node, Call) else nested
