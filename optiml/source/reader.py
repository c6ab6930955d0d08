"""A CUDA file, read."""

import functools
import re
from collections import Counter
from collections.abc import Mapping

from optiml.source.ctype import Typer, is_builtin_type
from optiml.source.edits import Span
from optiml.source.expressions import ExpressionParser, ParseError
from optiml.source.macros import Macro, preprocess
from optiml.source.outline import Function, outline
from optiml.source.parser import Parser, parse_type
from optiml.source.syntax import Alias, Binary, Body, Call, Declare, Evaluate, Expr, Literal, Name, Type, TypeName
from optiml.source.tokens import Token, between, closing, code_only, spell, tokenize

_FIRST_LINE = re.compile(r"\{[^\n]*\n(?:[ \t\r]*\n)*([ \t]+)\S")


class Source:
    """Reading fails only past the limits: what cannot be understood is left out, or is an Opaque statement."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens, self.macros = preprocess(tokenize(text))
        self._outline = outline(text, self.tokens, self.macros)
        self.functions: tuple[Function, ...] = tuple(self._outline.functions)
        self._named: dict[str, list[Function]] = {}
        for function in self.functions:
            self._named.setdefault(function.name, []).append(function)
        self.aliases: dict[str, Type] = {}  # typedefs, `using`, and macros that stand for a type
        self.constants: dict[str, Expr] = {}  # constexpr and const variables, enumerators, and macros for a value
        self.variables: dict[str, Declare] = {}  # all file-level variables, constant or not
        self.assertions: list[Expr] = []  # the static_asserts at file level
        self._kept_macros: set[str] = set()
        self._bodies: dict[Span, Body] = {}
        self._parameters: dict[Span, dict[str, Type]] = {}
        self._read_file_level()

    def function(self, name: str) -> Function | None:
        """The definition with that name, unless there are several."""
        named = self.overloads(name.rpartition("::")[2])
        found = [function for function in named if function.qualified_name == name] or named
        return found[0] if len(found) == 1 else None

    def overloads(self, name: str) -> list[Function]:
        """The definitions with that name, in any namespace."""
        return self._named.get(name, [])

    def body(self, function: Function) -> Body:
        """Its statements. Macros are expanded, but for those that stand for one type or one constant value."""
        if function.span not in self._bodies:
            start, end = function.body_span
            types = [name for kind, name, _ in function.template_parameters if kind in ("typename", "class")]
            values = [name for _, name, _ in function.template_parameters if name not in types]
            values += [parameter.name for parameter in function.parameters]
            self._bodies[function.span] = self._parser((start + 1, end - 1), types, values).statements()
        return self._bodies[function.span]

    def parameter_types(self, function: Function) -> dict[str, Type]:
        def expanded(text: str) -> str:
            tokens = [token._replace(start=function.span[0]) for token in tokenize(text)]
            return spell(self.macros.expand(tokens, self._kept_macros.__contains__))

        if function.span not in self._parameters:
            named = {p.name or f"${at}": p.type_text for at, p in enumerate(function.parameters)}
            self._parameters[function.span] = {name: parse_type(expanded(text)) for name, text in named.items()}
        return dict(self._parameters[function.span])

    def typer(self, function: Function, bound_types: Mapping[str, Type] | None = None) -> Typer:
        """The types at the start of the function. `bound_types` gives its template's type parameters."""
        typer = Typer({**self.aliases, **(bound_types or {})}, self.member_types, lambda call: result_of(call))

        def result_of(call: Call) -> Type | None:
            callee = self.function(call.function)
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
        members = self._outline.structs.get(name)
        if members is None and name in self.aliases and not self.aliases[name].pointers:
            members = self._outline.structs.get(self.aliases[name].name)
        return None if members is None else tuple(member.name for member in members)

    def member_types(self, struct: str) -> dict[str, Type]:
        return {member.name: parse_type(member.type_text) for member in self._outline.structs.get(struct, ())}

    def size_expressions(self, entry: str) -> tuple[str, ...]:
        """The integer expressions over the entry's scalar parameters that it and its kernels compute, as Python."""
        from optiml.source.sizes import size_expressions  # it builds on this class

        return size_expressions(self, entry)

    def prototypes(self, name: str) -> list[Span]:
        """The file-level declarations of a function that are not its definition."""
        pattern = re.compile(rf"\b{re.escape(name)}\s*(<[^;]*>\s*)?\(")
        return [span for span in self._outline.declarations if pattern.search(self.text[span[0] : span[1]])]

    @functools.cached_property
    def identifiers(self) -> frozenset[str]:
        return frozenset(re.findall(r"[A-Za-z_]\w*", " ".join(t.text for t in self.tokens if t.kind != "comment")))

    @functools.cached_property
    def indent(self) -> str:
        """One level of the file's indentation."""
        firsts = (_FIRST_LINE.match(self.text, f.body_span[0], f.body_span[1] + 200) for f in self.functions)
        margins = Counter(found[1] for found in firsts if found)
        return margins.most_common(1)[0][0] if margins else "    "

    def _parser(self, span: Span, types: list[str], variables: list[str]) -> Parser:
        tokens = self.macros.expand(between(self.tokens, *span), self._kept_macros.__contains__)
        known_types, known_values = self._known(tokens)
        return Parser(self.text, tokens, [*types, *known_types], [*variables, *known_values])

    def _known(self, tokens: list[Token]) -> tuple[list[str], list[str]]:
        """The file's types and values that the tokens mention."""
        words = {token.text for token in tokens}
        types = [word for word in words if word in self.aliases or word in self._outline.structs]
        return types, [word for word in words if word in self.constants or word in self.variables]

    def _value(self, tokens: list[Token]) -> Expr | None:
        parser = ExpressionParser(tokens, *self._known(tokens))
        try:
            value = parser.type_or_expression()
        except (ParseError, RecursionError):
            return None
        return value if parser.at == len(tokens) else None

    def _read_file_level(self) -> None:
        single = [history[0] for history in self.macros.definitions.values() if len(history) == 1]
        items: dict[int, Macro | Span] = {span[0]: span for span in self._outline.declarations}
        items |= {macro.start: macro for macro in single if macro.parameters is None and macro.body}
        seen: Counter[str] = Counter()
        for item in (items[position] for position in sorted(items)):
            if isinstance(item, Macro):
                self._read_macro(item.name, list(item.body))
                continue
            self._read_enumerators(item)
            for statement in self._parser((item[0], item[1] + 1), [], []).statements():
                if isinstance(statement, Alias | Declare):
                    seen[statement.name] += 1
                    self._read_declaration(statement)
                elif isinstance(statement, Evaluate) and isinstance(statement.expr, Call):
                    self.assertions.append(statement.expr)
        for name in [name for name, count in seen.items() if count > 1]:  # the same name in several namespaces
            self.constants.pop(name, None)
            self.aliases.pop(name, None)

    def _read_declaration(self, statement: Alias | Declare) -> None:
        if isinstance(statement, Alias):
            if statement.name != statement.type.name:
                self.aliases[statement.name] = statement.type
        elif not (statement.direct and isinstance(statement.value, Call) and self.function(statement.name)):
            self.variables[statement.name] = statement
            fixed = {"const", "constexpr"} & set(statement.type.qualifiers) and not statement.type.pointers
            if fixed and statement.value and not statement.dims:
                self.constants[statement.name] = statement.value

    def _read_macro(self, name: str, body: list[Token]) -> None:
        """Keep the macro's name in syntax trees if it stands for the same type or value wherever it is used."""
        words = {token.text for token in body if token.kind == "name"}
        if not all(word in self.constants or word in self.aliases or is_builtin_type(word) for word in words):
            return
        value = self._value(body)
        enclosed = body[0].text == "(" and closing(body, 0) == len(body) - 1
        if isinstance(value, TypeName) and not value.type.pointers:
            self.aliases[name] = value.type
        elif value and not isinstance(value, TypeName) and (enclosed or len(body) <= 2):
            self.constants[name] = value
        else:
            return
        self._kept_macros.add(name)

    def _read_enumerators(self, span: Span) -> None:
        if not self.text.startswith("enum", span[0]):
            return
        parser = self._parser(span, [], [])
        parser.at = next((at + 1 for at, token in enumerate(parser.tokens) if token.text == "{"), 0)
        value: Expr = Literal("0")
        try:
            while parser.at and parser.peek().kind == "name":
                name = parser.identifier()
                self.constants[name] = parser.assignment() if parser.accept("=") else value
                value = Binary("+", Name(name), Literal("1"))
                parser.accept(",")
        except (ParseError, RecursionError):
            return


@functools.lru_cache(maxsize=256)
def read(text: str) -> Source:
    return Source(text)
