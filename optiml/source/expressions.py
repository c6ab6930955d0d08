"""Parsing types and expressions from tokens whose macros are already expanded."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from optiml.source.ctype import TYPE_WORDS, is_builtin_type
from optiml.source.limits import MOST_NESTING
from optiml.source.syntax import (
    BUILTINS,
    PRECEDENCE,
    Assign,
    Binary,
    Braces,
    Call,
    Cast,
    Conditional,
    Expr,
    Index,
    Literal,
    MacroForm,
    Member,
    Name,
    Node,
    Type,
    TypeName,
    Unary,
)
from optiml.source.tokens import Token, closing, spell
from optiml.source.trees import children

N = TypeVar("N", bound=Node)
QUALIFIERS = {"const", "volatile", "static", "constexpr", "extern", "register", "inline", "typename", "struct"}
QUALIFIERS |= {"__shared__", "__device__", "__constant__", "__managed__", "__grid_constant__", "thread_local"}
ALIGNMENTS = ("__align__", "alignas", "__attribute__")
_SUFFIXES = {"const", "volatile", "__restrict__", "__restrict", "&", "&&"}
_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}
_KEYWORDS = {"new", "delete", "throw", "asm", "__asm__", "goto", "switch", "case", "try", "else", "operator", "enum"}
_KEYWORDS |= {"union", "class", "namespace", "template", "return"}
_WORDS = {"and": "&&", "or": "||", "not": "!", "xor": "^", "bitand": "&", "bitor": "|", "compl": "~", "not_eq": "!="}
_LONGEST_TEMPLATE = 200  # tokens
_END = Token("end", "", 0, 0)


class ParseError(ValueError):
    pass


class ExpressionParser:
    """Recursive descent. `x < a && y > b` is told from a template by knowing which names are variables."""

    def __init__(self, tokens: list[Token], types: Iterable[str], variables: Iterable[str] = ()) -> None:
        self.tokens = [
            each._replace(kind="punct", text=_WORDS[each.text]) if each.text in _WORDS else each for each in tokens
        ]
        self.at = 0
        self.types, self.variables = set(types), set(variables)
        self.targets: Mapping[tuple[int, str], int] = {}  # by the place and the name of a call: see Call.target
        self.variable_templates: Container[str] = ()  # those that are constant
        self.forms: Mapping[int, MacroForm] = {}  # by where the macro is used
        self.with_effects: Container[int] = ()  # where an operator is used that does more than compute a value
        self._heights: dict[int, tuple[Node, int]] = {}

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[self.at + ahead] if self.at + ahead < len(self.tokens) else _END

    def take(self) -> Token:
        if self.at >= len(self.tokens):
            raise ParseError("the text ends too early")
        if self.tokens[self.at].start in self.with_effects:
            raise ParseError("the trees would show it as arithmetic")
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, word: str) -> bool:
        found = self.peek().text == word
        self.at += found
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise ParseError(f"expected `{word}` and found `{self.peek().text}`")

    def identifier(self) -> str:
        if self.peek().kind != "name" or self.peek().text in _KEYWORDS:
            raise ParseError(f"expected a name and found `{self.peek().text}`")
        return self.take().text

    def target(self, name: str) -> int | None:
        """Of the call of that name at the last token."""
        return self.targets.get((self.tokens[self.at - 1].start, name))

    def placed(self, node: N, first: int) -> N:
        head, tail = self.tokens[first], self.tokens[self.at - 1]
        if self.at - first > MOST_NESTING and isinstance(node, Expr) and self._height(node) > MOST_NESTING:
            raise ParseError("the expression is too deep for code that walks it by recursion")
        # The node is new and not yet shared, and copying each one would double the time of parsing.
        object.__setattr__(node, "span", (head.start, tail.end) if head.opens and tail.closes else None)
        return self.marked(node, first)

    def marked(self, node: N, first: int) -> N:
        """With its macro, if it is all that one use of that gave."""
        head, tail = self.tokens[first], self.tokens[self.at - 1]
        if (
            head.start in self.forms
            and head.opens
            and tail.closes
            and head.start == tail.start
            and isinstance(node, Expr)
        ):
            object.__setattr__(node, "macro", self.forms[head.start])
        return node

    def _height(self, node: Node) -> int:
        if id(node) not in self._heights:
            self._heights[id(node)] = node, 1 + max(map(self._height, children(node)), default=0)
        return self._heights[id(node)][1]

    def is_type_name(self, name: str) -> bool:
        return name not in self.variables and (name in self.types or is_builtin_type(name) or name.endswith("_t"))

    def starts_type(self) -> bool:
        word = self.peek(2).text if self.peek().text == "std" else self.peek().text
        return word in QUALIFIERS or (self.is_type_name(word) and self.peek(1).text != "::") or word in ALIGNMENTS

    def base_type(self) -> Type:
        """A type up to its stars."""
        qualifiers: list[str] = []
        words: list[str] = []
        while True:
            word = self.peek().text
            if word in QUALIFIERS:
                qualifiers.append(self.take().text)
            elif word in ALIGNMENTS and self.peek(1).text == "(":
                first, self.at = self.at, closing(self.tokens, self.at + 1) + 1
                qualifiers.append(spell(self.tokens[first : self.at]))
            elif word in TYPE_WORDS and TYPE_WORDS.issuperset(words):
                words.append(self.take().text)
            elif not words:
                name, template = self.scoped_name(in_type=True)
                words.append(name + template)
            else:
                return Type(" ".join(words), 0, tuple(qualifiers))

    def with_stars(self, base: Type) -> Type:
        pointers = 0
        suffix: list[str] = []
        while self.peek().text == "*" or self.peek().text in _SUFFIXES:
            word = self.take().text
            pointers += word == "*"
            suffix = [] if word == "*" else [*suffix, word.replace("&&", "&")]
        return replace(base, pointers=pointers, suffix=tuple(suffix))

    def type(self) -> Type:
        return self.with_stars(self.base_type())

    def scoped_name(self, in_type: bool = False) -> tuple[str, str]:
        """A name with its scopes. In a type, also the text of its template arguments."""
        name = f"::{self.identifier()}" if self.accept("::") else self.identifier()
        while True:
            end = self.template_end(name)
            after = self.tokens[end + 1].text if end is not None and end + 1 < len(self.tokens) else ""
            if end is not None and (in_type or after == "::"):
                template, self.at = spell(self.tokens[self.at : end + 1]), end + 1
                if after != "::":
                    return name, template
                name += template
            if not self.accept("::"):
                return name, ""
            name += "::" + self.identifier()

    def template_end(self, name: str) -> int | None:
        if self.peek().text != "<" or name in self.variables:
            return None
        depth, index = 0, self.at
        while index < min(len(self.tokens), self.at + _LONGEST_TEMPLATE):
            word = self.tokens[index].text
            if word in ("(", "["):
                index = closing(self.tokens, index)
            elif word in (";", ")", "]", "{", "&&", "||", "?", "="):
                return None
            depth += {"<": 1, ">": -1, ">>": -2}.get(word, 0)
            if depth <= 0:
                return index if depth == 0 else None
            index += 1
        return None

    def template_arguments(self, name: str) -> tuple[Expr, ...]:
        end = self.template_end(name)
        if end is None or end + 1 >= len(self.tokens) or self.tokens[end + 1].text not in ("(", "<<<", ",", ")"):
            return ()
        inside = self.tokens[self.at + 1 : end]
        if self.tokens[end].text == ">>":
            inside.append(self.tokens[end]._replace(text=">"))
        inner, self.at = ExpressionParser(inside, self.types, self.variables), end + 1
        arguments = []
        while inner.peek() is not _END:
            arguments.append(inner.type_or_expression())
            if inner.peek() is not _END:
                inner.expect(",")
        return tuple(arguments)

    def type_or_expression(self) -> Expr:
        first = self.at
        if self.starts_type() and self.peek(1).text != "(":
            return self.placed(TypeName(self.type()), first)
        return self.assignment()

    def expression(self) -> Expr:
        first, expr = self.at, self.assignment()
        while self.accept(","):
            expr = self.placed(Binary(",", expr, self.assignment()), first)
        return expr

    def assignment(self) -> Expr:
        first, left = self.at, self.binary(PRECEDENCE["||"])
        if self.accept("?"):
            then = self.expression()
            self.expect(":")
            return self.placed(Conditional(left, then, self.assignment()), first)
        if self.peek().text in _ASSIGNMENTS:
            return self.placed(Assign(self.take().text, left, self.assignment()), first)
        return left

    def binary(self, weakest: int) -> Expr:
        first, left = self.at, self.unary()
        while (strength := PRECEDENCE.get(self.peek().text, 0)) >= weakest:
            left = self.placed(Binary(self.take().text, left, self.binary(strength + 1)), first)
        return left

    def unary(self) -> Expr:
        first, word = self.at, self.peek().text
        if word in ("-", "+", "!", "~", "&", "*", "++", "--"):
            return self.placed(Unary(self.take().text, self.unary()), first)
        if word == "(" and (type := self.cast_type()):
            return self.placed(Cast(type, self.unary()), first)
        return self.postfix()

    def cast_type(self) -> Type | None:
        first = self.at
        self.at += 1
        known = self.starts_type()
        if known or (self.peek().kind == "name" and self.peek().text not in self.variables):
            try:
                type = self.type()
                if self.accept(")") and (known or type.pointers or self.peek().kind in ("name", "number")):
                    return type
            except ParseError:
                pass
        self.at = first
        return None

    def listed(self, closer: str, item: Callable[[], Expr] | None = None) -> tuple[Expr, ...]:
        items = []
        while not self.accept(closer):
            items.append((item or self.assignment)())
            if self.peek().text != closer:
                self.expect(",")
        return tuple(items)

    def postfix(self) -> Expr:
        first, expr = self.at, self.primary()
        while True:
            if self.accept("["):
                target, index = self.target("operator[]"), self.expression()
                self.expect("]")
                expr = Index(expr, index) if target is None else Call(".operator[]", (index,), (), expr, target=target)
            elif self.peek().text in (".", "->"):
                through = self.take().text + ("template " if self.accept("template") else "")
                expr = self.member(expr, through, self.identifier())
            elif self.peek().text in ("++", "--"):
                expr = Unary("post" + self.take().text, expr)
            else:
                return expr
            self.placed(expr, first)

    def member(self, base: Expr, through: str, name: str) -> Expr:
        if isinstance(base, Name) and f"{base.name}.{name}" in BUILTINS:
            return Name(f"{base.name}.{name}")
        target = self.target(name)
        template = self.template_arguments(name) if self.is_method_template() or "template" in through else ()
        if self.accept("("):
            return Call(through + name, self.listed(")"), template, base, target=target)
        return Member(base if through == "." else Unary("*", base), name)

    def is_method_template(self) -> bool:
        """`a.f<T>(b)`, unless a variable shows that it is `a.f < x > (b)`."""
        end = self.template_end("")
        return end is not None and (
            end == self.at + 2 or self.variables.isdisjoint(t.text for t in self.tokens[self.at : end])
        )

    def primary(self) -> Expr:
        first, token = self.at, self.peek()
        if token.kind in ("number", "string"):
            text = self.take().text
            while token.kind == "string" and self.peek().kind == "string":
                text += " " + self.take().text
            return self.placed(Literal(text), first)
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return self.marked(inner, first)
        if self.accept("{"):
            return self.placed(Braces(self.listed("}")), first)
        return self.placed(self.named(), first)

    def named(self) -> Expr:
        if self.peek().text in _CASTS:
            style = self.take().text
            self.expect("<")
            type = self.type()
            self.expect(">")
            self.expect("(")
            operand = self.expression()
            self.expect(")")
            return Cast(type, operand, style=style)
        name, _ = self.scoped_name()
        target = self.target(name.rpartition("::")[2])
        if name in ("sizeof", "__is_same"):
            self.expect("(")
            return Call(name, self.listed(")", self.type_or_expression))
        if (name in self.variable_templates or name.endswith("_v")) and (end := self.template_end(name)):
            first, self.at = self.at, end + 1
            return Name(name + spell(self.tokens[first : self.at]))
        if (end := self.template_end(name)) and self.peek(end + 1 - self.at).text == "{":
            first, self.at = self.at, end + 1
            return Cast(Type(name + spell(self.tokens[first : self.at])), self.primary(), style="function")
        template = self.template_arguments(name)
        if self.peek().text == "{" and (name == "dim3" or "::" in name or self.is_type_name(name)):
            return Cast(Type(name), self.primary(), style="function")
        if not self.accept("("):
            if template:
                return Call(f"&{name}", (), template)  # the address of an instantiation
            return Name(name)
        method, arguments = self.target("operator()"), self.listed(")")
        if name in self.variables and method is not None:
            return Call(".operator()", arguments, (), Name(name), target=method)
        if len(arguments) == 1 and not template and self.is_type_name(name):
            return Cast(Type(name), arguments[0], style="function")
        return Call(name, arguments, template, target=target)
