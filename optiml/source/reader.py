"""A CUDA text, read. clang says what is declared and what each name means; the trees keep the author's spelling."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from optiml.source.clang import Declaration
from optiml.source.clang.client import DEFAULT_ARCH
from optiml.source.ctype import Typer, is_builtin_type, is_library_function
from optiml.source.edits import Span
from optiml.source.file_level import FileLevel
from optiml.source.lowering import Callable, as_expression, through_pointer, with_lambdas_inlined
from optiml.source.outline import Function, function_of, type_tokens
from optiml.source.overloads import may_have_effects
from optiml.source.parser import parse_type
from optiml.source.syntax import (
    Body,
    Call,
    Cast,
    Evaluate,
    Expr,
    Index,
    Jump,
    Member,
    Name,
    Node,
    Type,
    TypeName,
    Unary,
)
from optiml.source.tokens import between, code_only, spell, tokenize
from optiml.source.trees import declared_in, find, has_stores, names, retyped, transform, types_in

_DEEPEST_METHOD = 3
_FIRST_LINE = re.compile(r"\{[^\n]*\n(?:[ \t\r]*\n)*([ \t]+)\S")


class Source(FileLevel):
    """Reading fails only past the limits: what cannot be understood is left out, or is an Opaque statement."""

    def __init__(self, text: str, arch: str, prelude: str) -> None:
        super().__init__(text, arch, prelude)
        self.functions: tuple[Function, ...] = tuple(self._read_functions())
        self._named: dict[str, list[Function]] = {}
        for function in self.functions:
            self._named.setdefault(function.name, []).append(function)
        self._bodies: dict[Span, Body] = {}
        self._computing: dict[int | None, Function | None] = {}
        self._parameters: dict[Span, dict[str, Type]] = {}

    def function(self, name: str) -> Function | None:
        """The definition with that name, unless there are several."""
        named = self.overloads(name.rpartition("::")[2])
        found = [function for function in named if function.qualified_name == name] or named
        return found[0] if len(found) == 1 else None

    def overloads(self, name: str) -> list[Function]:
        """The definitions with that name, in any namespace."""
        return self._named.get(name, [])

    def reachable(self, *roots: Function, avoiding: str = "") -> list[Function]:
        """The functions, and those that they may call or launch, directly or not."""
        found, seen = list(roots), {avoiding}
        for caller in found:
            called = {*caller.calls, *(launch.kernel for launch in caller.launches)} - seen
            seen |= called
            callees = (each for name in called for each in self.overloads(name) if each not in roots)
            found += sorted(callees, key=lambda each: each.span)
        return found

    def callee(self, call: Call) -> Function | None:
        """The file's own function that it calls. Among overloads, the one that clang chose in every instantiation."""
        if call.target is None:
            return self.function(call.function)
        named = self.overloads(call.function.rpartition("::")[2])
        return next((function for function in named if function.name_span[0] == call.target), None)

    def computing_method(self, call: Call) -> Function | None:
        """The method that it calls, if that changes nothing and reads no variable but its arguments and its object."""
        if call.target not in self._methods or call.function.startswith("->"):
            return None
        if call.target not in self._computing:
            found, owner = self._methods[call.target], self._types[self._methods[call.target].owner]
            method = function_of(found, self.text, self._code, self._expanded)
            is_plain = method and not re.search(r"virtual|[&*]", method.return_type)
            is_plain = is_plain and not (
                owner.template or owner.has_bases or found.template or found.name == owner.name
            )
            is_plain = is_plain and not may_have_effects(found, self._unit, self._in_full, {*self.constants})
            self._computing[call.target] = method if is_plain else None
        return self._computing[call.target]

    def body(self, function: Function) -> Body:
        """Its statements. Macros are expanded, but for those that stand for one type or one constant value."""
        if function.span not in self._bodies:
            start, end = function.body_span
            types = [name for kind, name, _ in function.template_parameters if kind in ("typename", "class")]
            values = [name for _, name, _ in function.template_parameters if name not in types]
            values += [parameter.name for parameter in function.parameters]

            def statements(lambdas: dict[str, Callable] | None) -> Body:
                parser = self._parser((start + 1, end - 1), types, values)
                parser.lambdas, parser.with_effects = lambdas, self._with_effects if function.kind != "host" else ()
                return parser.statements()

            body = statements(lambdas := dict[str, Callable]())
            inlined = with_lambdas_inlined(body, lambdas) if lambdas else body
            body = statements(None) if inlined is None else inlined
            if any(each.type.is_reference for each in find(body, Cast)):
                body = transform(body, through_pointer)
            # In a template, another instantiation may mean another class's method.
            if self._methods and not types:
                body = transform(body, functools.partial(self._outer_method_value, typer=self.typer(function)))
            self._bodies[function.span] = body
        return self._bodies[function.span]

    def parameter_types(self, function: Function) -> dict[str, Type]:
        if function.span not in self._parameters:
            self._parameters[function.span] = {
                each.name or f"${at}": parse_type(
                    spell(self._expanded(type_tokens(between(self._code, *each.span), each.name))) or each.type_text
                )
                for at, each in enumerate(function.parameters)
            }
        return dict(self._parameters[function.span])

    def typer(self, function: Function | None = None, bound_types: Mapping[str, Type] | None = None) -> Typer:
        """The types at the start of the function. `bound_types` gives its template's type parameters."""
        typer = Typer({**self.aliases, **(bound_types or {})}, self.member_types, self._result_of)
        for name, value in self.constants.items():
            typer.variables[name] = typer.of(value)
        for variable in self.variables.values():
            typer.declare(variable.name, variable.type, variable.value, len(variable.dims))
        for kind, name, _ in function.template_parameters if function else ():
            typer.declare(name, parse_type(kind))
        for name, type in self.parameter_types(function).items() if function else ():
            typer.declare(name, type)
        return typer

    def _result_of(self, call: Call, typer: Typer) -> Type | None:
        callee = self.computing_method(call) or self.callee(call)
        if callee is None or not callee.return_type:
            return None
        result = parse_type(callee.return_type)
        if result.name not in [name for _, name, _ in callee.template_parameters]:
            return result
        deduced = self.template_values(callee, call.template, [typer.of(value) for value in call.arguments])
        return found.type if isinstance(found := deduced.get(result.name), TypeName) else None

    def template_values(
        self, function: Function, given: tuple[Expr, ...], argument_types: list[Type | None]
    ) -> dict[str, Expr]:
        """What each template parameter is in one call: as given, deduced from the arguments, or by default."""
        values: dict[str, Expr] = {}
        typed = list(zip(self.parameter_types(function).values(), argument_types, strict=False))
        for at, (_, name, default) in enumerate(function.template_parameters):
            deduced = [Type(actual.name) for formal, actual in typed if formal.name == name and actual]
            if at < len(given) or deduced:
                values[name] = given[at] if at < len(given) else TypeName(deduced[0])
            elif default and (value := self._value(code_only(tokenize(default)))):
                values[name] = value
        return values

    def prototypes(self, name: str) -> list[Span]:
        """The file-level declarations of a function that are not its definition, explicit instantiations included."""
        declared = (each for each in self._unit.declarations if each.kind == "function" and not each.body)
        spans = [each.place.span for each in declared if each.name == name]
        return sorted([*spans, *(span for span, words in self._explicit_instantiations if name in words)])

    @functools.cached_property
    def indent(self) -> str:
        """One level of the file's indentation."""
        firsts = (_FIRST_LINE.match(self.text, f.body_span[0], f.body_span[1] + 200) for f in self.functions)
        margins = Counter(found[1] for found in firsts if found)
        return margins.most_common(1)[0][0] if margins else "    "

    @functools.cached_property
    def _explicit_instantiations(self) -> list[tuple[Span, set[str]]]:
        """libclang shows none."""
        code, found = self._code, []
        for at, token in enumerate(code[:-1]):
            if token.text == "template" and code[at + 1].text != "<" and code[at - 1].text not in (".", "->", "::"):
                end = next((n for n in range(at, len(code)) if code[n].text == ";"), len(code) - 1)
                found.append(((token.start, code[end].end), {each.text for each in code[at:end]}))
        return found

    @functools.cached_property
    def _methods(self) -> dict[int | None, Declaration]:
        return {each.name_at: each for each in self._unit.declarations if each.owner in self._types and each.body}

    def _outer_method_value(self, node: Node, typer: Typer) -> Expr | None:
        """A call of a method that only computes a value from public members, as that value."""
        if not (isinstance(node, Call) and node.receiver and _is_object(node.receiver)):
            return None
        receiver = node.receiver if node.function[0] == "." else Unary("*", node.receiver)
        bound = self.instance_of(owner.name)[1] if (owner := typer.of(receiver)) else {}
        return retyped(self._method_value(replace(node, receiver=receiver), [*bound]), bound)

    def _method_value(self, call: Call, types: list[str], callers: tuple[Declaration, ...] = ()) -> Expr | None:
        """`types` are parameters of its class. In a call from another method, members keep their plain names."""
        found = self._methods.get(call.target)
        if found is None or found in callers or any(each.owner != found.owner for each in callers):
            return None
        method, owner = function_of(found, self.text, self._code, self._expanded), self._types[found.owner]
        if method is None or method.template_parameters or "virtual" in method.return_type:
            return None
        fields = tuple(each.name for each in owner.parts if not each.is_hidden)
        (start, end), parameters = method.body_span, self.parameter_types(method)
        body = self._parser((start + 1, end - 1), types, [*fields, *parameters]).statements()

        def inner(node: Node) -> Expr | None:
            is_own = isinstance(node, Call) and not node.receiver and len(callers) < _DEEPEST_METHOD
            return self._method_value(node, types, (*callers, found)) if isinstance(node, Call) and is_own else None

        if declared_in(body).union(parameters).isdisjoint(fields):  # or they would hide the other method's members
            body = transform(body, inner)
        result = parse_type(method.return_type)
        if result == Type("void") and len(body) == 1 and isinstance(body[0], Evaluate):  # such as one atomic
            body, result = (Jump("return", body[0].expr),), Type("auto")
        own = Callable(tuple(parameters.items()), body, None if result.is_reference else result, fields)
        value = own.value(call)
        last = next((j.value for j in body if isinstance(j, Jump) and _is_atomic(j.value) and not callers), None)
        is_closed = names(as_expression(own.definitions)) <= {*fields, *parameters}
        is_closed = is_closed and all(is_library_function(each.function) or each is last for each in find(body, Call))
        is_typed = all(is_builtin_type(each.name) or each.name in types for each in types_in(value))
        return value if is_closed and is_typed else None

    def _read_functions(self) -> Iterator[Function]:
        """Of the methods that are defined within their class, only those that launch kernels."""
        for each in self._unit.declarations:
            is_named = each.kind == "function" and each.name.isidentifier()
            if is_named and (function := function_of(each, self.text, self._code, self._expanded)):
                is_within = each.owner in self._types and self._types[each.owner].place.holds(each.place)
                if function.launches or not is_within:
                    yield function


def _is_object(expr: Expr) -> bool:
    """A variable or an element, or a member of one, which may be named any number of times."""
    if isinstance(expr, Member | Index):
        return _is_object(expr.base) and not has_stores(expr) and not find(expr, Call)
    return isinstance(expr, Name)


def _is_atomic(value: Expr | None) -> bool:
    return isinstance(value, Call) and value.function.startswith("atomic")


@functools.lru_cache(maxsize=256)
def read(text: str, arch: str = DEFAULT_ARCH, prelude: str = "") -> Source:
    """`arch` decides `__CUDA_ARCH__`. The `prelude` is a system header that stands in for missing ones."""
    return Source(text, arch, prelude)
