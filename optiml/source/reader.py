"""A CUDA text, read. clang says what is declared and what each name means; the trees keep the author's spelling."""

import bisect
import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from optiml.source.clang import Declaration, parse
from optiml.source.clang.client import DEFAULT_ARCH
from optiml.source.ctype import Typer, is_builtin_type, is_library_constant, is_library_function
from optiml.source.directives import directives
from optiml.source.edits import Span
from optiml.source.expressions import ExpressionParser, ParseError
from optiml.source.lowering import Callable, as_expression, with_lambdas_inlined
from optiml.source.macros import Macro, Macros
from optiml.source.outline import Function, function_of, type_tokens
from optiml.source.parser import Parser, parse_type
from optiml.source.syntax import (
    Alias,
    Binary,
    Body,
    Call,
    Cast,
    Declare,
    Evaluate,
    Expr,
    Literal,
    Name,
    Node,
    Type,
    TypeName,
    Unary,
)
from optiml.source.tokens import Token, between, closing, code_only, spell, tokenize
from optiml.source.trees import dotted, find, names, transform, walk

_FILE = "unit.cu"
_FIRST_LINE = re.compile(r"\{[^\n]*\n(?:[ \t\r]*\n)*([ \t]+)\S")


class Source:
    """Reading fails only past the limits: what cannot be understood is left out, or is an Opaque statement."""

    def __init__(self, text: str, arch: str = DEFAULT_ARCH) -> None:
        self.text, self.arch = text, arch
        self._unit = parse({_FILE: text}, _FILE, (), arch)
        self.skipped: list[Span] = sorted(each.span for each in self._unit.skipped)  # what conditionals leave out
        written = tokenize(text)
        self.directives = directives(written)  # in force or not
        turns = {each.span[0] for each in self.directives if each.group}
        self.tokens = [token for token in written if token.start in turns or not self.is_skipped(token.start)]
        self._code = code_only(self.tokens)
        self._statement_tokens = [token for token in self.tokens if token.start not in turns]
        in_force = [each for each in self.directives if not self.is_skipped(each.span[0])]
        self.macros = Macros(text, self.tokens, in_force, (each.place.span for each in self._unit.macro_uses))
        self.aliases: dict[str, Type] = {}  # typedefs, `using`, and macros that stand for a type
        self.constants: dict[str, Expr] = {}  # constexpr and const variables, enumerators, and macros for a value
        self.variables: dict[str, Declare] = {}  # all file-level variables, constant or not
        self.assertions: list[Expr] = []  # the static_asserts at file level
        self._types = {each.name: each for each in self._unit.declarations if each.kind == "type" and each.name}
        self._kept_macros = frozenset(self._read_macros())
        self._read_file_level()
        self.functions: tuple[Function, ...] = tuple(self._read_functions())
        self._named: dict[str, list[Function]] = {}
        for function in self.functions:
            self._named.setdefault(function.name, []).append(function)
        self._bodies: dict[Span, Body] = {}
        self._parameters: dict[Span, dict[str, Type]] = {}

    def is_skipped(self, position: int) -> bool:
        at = bisect.bisect(self.skipped, (position, len(self.text)))
        return at > 0 and position < self.skipped[at - 1][1]

    def function(self, name: str) -> Function | None:
        """The definition with that name, unless there are several."""
        named = self.overloads(name.rpartition("::")[2])
        found = [function for function in named if function.qualified_name == name] or named
        return found[0] if len(found) == 1 else None

    def overloads(self, name: str) -> list[Function]:
        """The definitions with that name, in any namespace."""
        return self._named.get(name, [])

    def callee(self, call: Call) -> Function | None:
        """The file's own function that it calls. Among overloads, the one that clang chose in every instantiation."""
        if call.target is None:
            return self.function(call.function)
        named = self.overloads(call.function.rpartition("::")[2])
        return next((function for function in named if function.name_span[0] == call.target), None)

    def body(self, function: Function) -> Body:
        """Its statements. Macros are expanded, but for those that stand for one type or one constant value."""
        if function.span not in self._bodies:
            start, end = function.body_span
            types = [name for kind, name, _ in function.template_parameters if kind in ("typename", "class")]
            values = [name for _, name, _ in function.template_parameters if name not in types]
            values += [parameter.name for parameter in function.parameters]
            parser = self._parser((start + 1, end - 1), types, values)
            lambdas = parser.lambdas = {}
            body = parser.statements()
            inlined = with_lambdas_inlined(body, lambdas) if lambdas else body
            body = self._parser((start + 1, end - 1), types, values).statements() if inlined is None else inlined
            # In a template, another instantiation may mean another class's method.
            self._bodies[function.span] = transform(body, self._method_value) if self._methods and not types else body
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

    def typer(self, function: Function, bound_types: Mapping[str, Type] | None = None) -> Typer:
        """The types at the start of the function. `bound_types` gives its template's type parameters."""
        typer = Typer({**self.aliases, **(bound_types or {})}, self.member_types, lambda call: result_of(call))

        def result_of(call: Call) -> Type | None:
            callee = self.callee(call)
            if callee is None or not callee.return_type:
                return None
            result = parse_type(callee.return_type)
            if result.name not in [name for _, name, _ in callee.template_parameters]:
                return result
            deduced = self.template_values(callee, call.template, [typer.of(value) for value in call.arguments])
            return found.type if isinstance(found := deduced.get(result.name), TypeName) else None

        for name, value in self.constants.items():
            typer.variables[name] = typer.of(value)
        for variable in self.variables.values():
            typer.declare(variable.name, variable.type, variable.value, len(variable.dims))
        for kind, name, _ in function.template_parameters:
            typer.declare(name, parse_type(kind))
        for name, type in self.parameter_types(function).items():
            typer.declare(name, type)
        return typer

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

    def struct_fields(self, name: str) -> tuple[str, ...] | None:
        """The names of a plain struct's data members, or None if the file defines no such struct."""
        name = name.split("::")[-1].removeprefix("struct ").strip()
        found = self._structs.get(name)
        if found is None and name in self.aliases and not self.aliases[name].pointers:
            found = self._structs.get(self.aliases[name].name)
        return None if found is None else tuple(found)

    def member_types(self, struct: str) -> dict[str, Type]:
        return self._structs.get(struct, {})

    def prototypes(self, name: str) -> list[Span]:
        """The file-level declarations of a function that are not its definition, explicit instantiations included."""
        declared = (each for each in self._unit.declarations if each.kind == "function" and not each.body)
        spans = [each.place.span for each in declared if each.name == name]
        return sorted([*spans, *(span for span, words in self._explicit_instantiations if name in words)])

    @functools.cached_property
    def identifiers(self) -> frozenset[str]:
        return frozenset(re.findall(r"[A-Za-z_]\w*", " ".join(t.text for t in self.tokens if t.kind != "comment")))

    @functools.cached_property
    def indent(self) -> str:
        """One level of the file's indentation."""
        firsts = (_FIRST_LINE.match(self.text, f.body_span[0], f.body_span[1] + 200) for f in self.functions)
        margins = Counter(found[1] for found in firsts if found)
        return margins.most_common(1)[0][0] if margins else "    "

    @functools.cached_property
    def _structs(self) -> dict[str, dict[str, Type]]:
        """The members of those without bases, also by the name that a typedef round one gives it."""
        plain = [each for each in self._unit.declarations if each.kind == "type" and each.parts and not each.has_bases]
        plain = [each for each in plain if not self.text.startswith("union", each.place.start)]
        aliases = [each for each in self._unit.declarations if each.kind == "alias"]
        return {
            name: {part.name: parse_type(part.type) for part in each.parts}
            for each in plain
            for name in (each.name, *(alias.name for alias in aliases if alias.place.holds(each.place)))
        }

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
    def _targets(self) -> dict[tuple[int, str], int]:
        """Where the function is defined that a call at a place means, if that is the same in every instantiation."""
        meant: dict[tuple[int, str], set[int]] = {}
        for each in self._unit.references:
            meant.setdefault((each.place.start, each.name), set()).add(each.target.start)
        return {call: min(targets) for call, targets in meant.items() if len(targets) == 1}

    @functools.cached_property
    def _variable_templates(self) -> set[str]:
        variables = (each for each in self._unit.declarations if each.kind == "variable")
        heads = {each.name: self.text[each.place.start : each.name_at] for each in variables}
        return {name for name, head in heads.items() if head.startswith("template") and "const" in head}

    @functools.cached_property
    def _methods(self) -> dict[int | None, Declaration]:
        return {each.name_at: each for each in self._unit.declarations if each.owner in self._types and each.body}

    def _method_value(self, node: Node) -> Expr | None:
        """A call of a method that only computes a value from public members, as that value."""
        if not (isinstance(node, Call) and node.receiver and dotted(node.receiver) and node.target in self._methods):
            return None
        found = self._methods[node.target]
        method, owner = function_of(found, self.text, self._code, self._expanded), self._types[found.owner]
        if method is None or method.template_parameters or "virtual" in method.return_type:
            return None
        fields, parameters = (
            tuple(each.name for each in owner.parts if not each.is_hidden),
            self.parameter_types(method),
        )
        start, end = method.body_span
        result = parse_type(method.return_type)
        body = self._parser((start + 1, end - 1), [], [*fields, *parameters]).statements()
        own = Callable(tuple(parameters.items()), body, None if result.is_reference else result, fields)
        value = own.value(
            replace(node, receiver=node.receiver if node.function[0] == "." else Unary("*", node.receiver))
        )
        types = [each.type for each in walk(value) if isinstance(each, Cast | TypeName)]
        is_closed = names(as_expression(body)) <= {*fields, *parameters}
        is_closed = is_closed and all(is_library_function(call.function) for call in find(body, Call))
        return value if is_closed and all(is_builtin_type(each.name) for each in types) else None

    def _expanded(self, tokens: list[Token]) -> list[Token]:
        return self.macros.expand(tokens, self._kept_macros)

    def _parser(self, span: Span, types: list[str], variables: list[str]) -> Parser:
        tokens = self._expanded(between(self._statement_tokens, *span))
        known_types, known_values = self._known(tokens)
        parser = Parser(self.text, tokens, [*types, *known_types], [*variables, *known_values])
        parser.targets, parser.variable_templates = self._targets, self._variable_templates
        return parser

    def _known(self, tokens: list[Token]) -> tuple[list[str], list[str]]:
        """The file's types and values that the tokens mention."""
        words = {token.text for token in tokens}
        types = [word for word in words if word in self.aliases or word in self._types]
        return types, [word for word in words if word in self.constants or word in self.variables]

    def _value(self, tokens: list[Token]) -> Expr | None:
        parser = ExpressionParser(tokens, *self._known(tokens))
        try:
            value = parser.type_or_expression()
        except (ParseError, RecursionError):
            return None
        return value if parser.at == len(tokens) else None

    def _read_functions(self) -> Iterator[Function]:
        """Of the methods that are defined within their class, only those that launch kernels."""
        for each in self._unit.declarations:
            is_named = each.kind == "function" and each.name.isidentifier()
            if is_named and (function := function_of(each, self.text, self._code, self._expanded)):
                is_within = each.owner in self._types and self._types[each.owner].place.holds(each.place)
                yield from [function] if function.launches or not is_within else []

    def _read_macros(self) -> Iterator[str]:
        """Those keep their names in syntax trees that stand for the same type or value wherever they are used."""
        outer = [each for each in self._unit.declarations if not each.owner or each.kind == "enumerator"]
        types = {each.name for each in outer if each.kind in ("alias", "type")}
        fixed = {each.name for each in outer if each.kind == "enumerator" or self._is_constant(each)}
        own = {each.name for each in outer} | self.macros.definitions.keys()
        bodies = sorted(each.body for each in outer if each.body)

        def is_known(word: str) -> bool:
            is_library = is_builtin_type(word) or is_library_constant(word) or is_library_function(word)
            return word in fixed or word in types or (is_library and word not in own)

        single = [history[0] for history in self.macros.definitions.values() if len(history) == 1]
        for macro in sorted(single, key=lambda macro: macro.start):
            around = bisect.bisect(bodies, (macro.start, 0))
            is_local = around > 0 and macro.start < bodies[around - 1][1]
            words = (token.text for token in macro.body if token.kind == "name")
            if macro.parameters is None and macro.body and not is_local and all(map(is_known, words)):
                value = self._macro_value(macro, types)
                if isinstance(value, TypeName):
                    self.aliases[macro.name] = value.type
                    types.add(macro.name)
                elif value:
                    self.constants[macro.name] = value
                    fixed.add(macro.name)
                yield from [macro.name] if value else []

    def _macro_value(self, macro: Macro, types: set[str]) -> Expr | None:
        """None if what stands beside a use could split it."""
        body = list(macro.body)
        value = TypeName(Type(body[0].text)) if len(body) == 1 and body[0].text in types else self._value(body)
        if isinstance(value, TypeName):
            return None if value.type.pointers else value
        is_enclosed = body[0].text == "(" and closing(body, 0) == len(body) - 1
        return value if is_enclosed or len(body) <= 2 or isinstance(value, Call) else None

    def _is_constant(self, found: Declaration) -> bool:
        head = {token.text for token in between(self._code, found.place.start, found.name_at)}
        after = between(self._code, found.name_at, found.place.end)[1:2]
        has_value = found.kind == "variable" and [token.text for token in after] == ["="]
        return has_value and "*" not in head and not head.isdisjoint(("const", "constexpr"))

    def _read_file_level(self) -> None:
        statements: dict[int, Span] = {}
        previous: Expr | None = None
        for each in self._unit.declarations:
            if each.kind == "enumerator":
                written = self._expanded(between(self._code, *each.place.span))[2:]
                value = (
                    self._value(written)
                    if written
                    else Binary("+", previous, Literal("1"))
                    if previous
                    else Literal("0")
                )
                self.constants |= {each.name: value} if value else {}
            elif each.kind in ("variable", "alias", "assertion") and not each.owner:
                statements[each.place.start] = each.place.span  # the last of `int a, b;` covers both
            previous = Name(each.name) if each.kind == "enumerator" else None
        for span in statements.values():
            for statement in self._parser(span, [], []).statements():
                if isinstance(statement, Alias | Declare):
                    self._read_declaration(statement)
                elif isinstance(statement, Evaluate) and isinstance(statement.expr, Call):
                    self.assertions.append(statement.expr)
        named = (each for each in self._unit.declarations if each.kind in ("variable", "alias", "enumerator"))
        scopes = Counter(name for name, _ in {(each.name, each.qualified_name) for each in named})
        for name in [name for name, count in scopes.items() if count > 1]:
            self.constants.pop(name, None)
            self.aliases.pop(name, None)
        self.constants = dict(sorted(self.constants.items(), key=lambda item: self._defined_at[item[0]]))

    @functools.cached_property
    def _defined_at(self) -> Counter[str]:
        places = Counter({each.name: each.name_at for each in self._unit.declarations})
        return Counter(dict(places) | {name: self.macros.definitions[name][0].start for name in self._kept_macros})

    def _read_declaration(self, statement: Alias | Declare) -> None:
        if isinstance(statement, Alias):
            if statement.name != statement.type.name:
                self.aliases[statement.name] = statement.type
        else:
            self.variables[statement.name] = statement
            fixed = {"const", "constexpr"} & set(statement.type.qualifiers) and not statement.type.pointers
            if fixed and statement.value and not statement.dims:
                self.constants[statement.name] = statement.value


@functools.lru_cache(maxsize=256)
def read(text: str, arch: str = DEFAULT_ARCH) -> Source:
    """`arch` decides `__CUDA_ARCH__`."""
    return Source(text, arch)
