"""What a CUDA text declares outside of functions: its macros, constants, types and variables."""

import bisect
import functools
import re
from collections import Counter
from collections.abc import Iterator

from optiml.source.clang import Declaration, parse
from optiml.source.ctype import is_builtin_type, is_library_constant, is_library_function
from optiml.source.directives import Directive, directives
from optiml.source.edits import Span
from optiml.source.expressions import ExpressionParser, ParseError
from optiml.source.macros import Macros
from optiml.source.overloads import uses_with_effects
from optiml.source.parser import Parser, parse_type
from optiml.source.syntax import (
    Alias,
    Binary,
    Call,
    Declare,
    Evaluate,
    Expr,
    Index,
    Literal,
    MacroForm,
    Name,
    Type,
    TypeName,
)
from optiml.source.tokens import Token, between, closing, code_only, tokenize
from optiml.source.trees import with_types

_FILE, _PRELUDE = "unit.cu", "prelude.cuh"


class FileLevel:
    def __init__(self, text: str, arch: str, prelude: str) -> None:
        self.text, self.arch = text, arch
        files, flags = ({_PRELUDE: prelude}, ("-include", _PRELUDE)) if prelude else ({}, ())
        self._unit = parse({_FILE: text, **files}, _FILE, flags, arch)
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

    def is_skipped(self, position: int) -> bool:
        at = bisect.bisect(self.skipped, (position, len(self.text)))
        return at > 0 and position < self.skipped[at - 1][1]

    def struct_fields(self, name: str) -> tuple[str, ...] | None:
        """The names of a plain struct's data members, or None if the file defines no such struct."""
        alias = self.aliases.get(name.rpartition("::")[2])
        found = self.member_types(name) or (self.member_types(alias.name) if alias and not alias.pointers else {})
        return tuple(found) or None

    def member_types(self, struct: str) -> dict[str, Type]:
        name, bound = self.instance_of(struct)
        return {member: with_types(type, bound) for member, type in self._structs.get(name, {}).items()}

    def instance_of(self, struct: str) -> tuple[str, dict[str, Type]]:
        """The plain name of a type such as `ns::View<float, 2>`, and the types that its template is given.

        The name is empty if they cannot be told, or if a specialisation may have other members.
        """
        head, _, listed = struct.removeprefix("struct ").partition("<")
        name, arguments = head.rpartition("::")[2].strip(), listed.removesuffix(">").split(",")
        formal = self._types[name].template if listed and name in self._types else ()
        is_plain = "<" not in listed and listed.endswith(">") and len(formal) == len(arguments)
        if listed and not (is_plain and sum(e.kind == "type" and e.name == name for e in self._unit.declarations) == 1):
            return "", {}
        pairs = zip(formal, arguments, strict=False)
        return name, {part.name: parse_type(text) for part, text in pairs if part.type == "typename"}

    @functools.cached_property
    def identifiers(self) -> frozenset[str]:
        return frozenset(re.findall(r"[A-Za-z_]\w*", " ".join(t.text for t in self.tokens if t.kind != "comment")))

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
    def _forms(self) -> dict[int, MacroForm]:
        """For each use of a macro whose text is one expression over its parameters, wherever it stands."""
        forms = {}
        bodies = [each.body for each in self._unit.declarations if each.body]
        meanings = Counter(each.macro for each in self.directives)  # a rewrite holds for one branch of an #if only
        for name, macro in ((name, each[0]) for name, each in self.macros.definitions.items() if each):
            body, is_local = list(macro.body), any(start < macro.span[1] < end for start, end in bodies)
            if meanings[name] > 1 or is_local or not macro.parameters or not (value := self._value(body)):
                continue
            if isinstance(value, Call | Index) or (body[0].text == "(" and closing(body, 0) == len(body) - 1):
                triples = zip(body, body[1:], body[2:], strict=False)
                bare = {body[0].text, *(b.text for a, b, c in triples if a.text not in "([," or c.text not in ")],")}
                forms[name] = MacroForm(name, macro.parameters, value, frozenset(bare))
        return {each.place.start: forms[each.name] for each in self._unit.macro_uses if each.name in forms}

    def _expanded(self, tokens: list[Token]) -> list[Token]:
        return self.macros.expand(tokens, self._kept_macros)

    def _parser(self, span: Span, types: list[str], variables: list[str]) -> Parser:
        tokens = self._expanded(between(self._statement_tokens, *span))
        known_types, known_values = self._known(tokens)
        parser = Parser(self.text, tokens, [*types, *known_types], [*variables, *known_values])
        parser.targets, parser.variable_templates = self._targets, self._variable_templates
        parser.forms = self._forms
        return parser

    @functools.cached_property
    def _with_effects(self) -> set[int]:
        return uses_with_effects(self._unit, self._in_full, {*self.constants})

    def _in_full(self, span: Span) -> list[Token]:
        return self.macros.expand(between(self._code, *span))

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
        for macro in sorted(single, key=lambda macro: macro.span[1]):
            around = bisect.bisect(bodies, (macro.span[1], 0))
            is_local = around > 0 and macro.span[1] < bodies[around - 1][1]
            words = (token.text for token in macro.body if token.kind == "name")
            if macro.parameters is None and macro.body and not is_local and all(map(is_known, words)):
                value = self._macro_value(macro, types)
                if isinstance(value, TypeName):
                    self.aliases[macro.macro] = value.type
                    types.add(macro.macro)
                elif value:
                    self.constants[macro.macro] = value
                    fixed.add(macro.macro)
                yield from [macro.macro] if value else []

    def _macro_value(self, macro: Directive, types: set[str]) -> Expr | None:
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
        return Counter(dict(places) | {name: self.macros.definitions[name][0].span[1] for name in self._kept_macros})

    def _read_declaration(self, statement: Alias | Declare) -> None:
        if isinstance(statement, Alias):
            if statement.name != statement.type.name:
                self.aliases[statement.name] = statement.type
        else:
            self.variables[statement.name] = statement
            fixed = {"const", "constexpr"} & set(statement.type.qualifiers) and not statement.type.pointers
            if fixed and statement.value and not statement.dims:
                self.constants[statement.name] = statement.value
