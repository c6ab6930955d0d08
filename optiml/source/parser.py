"""Parsing statements. One that the grammar does not cover becomes Opaque, and the rest is still read."""

import bisect
import functools
import re
from collections.abc import Iterable
from dataclasses import replace

from optiml.source.expressions import ExpressionParser, ParseError
from optiml.source.limits import MOST_NESTING
from optiml.source.lowering import Callable, Case, as_branches
from optiml.source.syntax import (
    PRECEDENCE,
    Alias,
    Assign,
    Block,
    Body,
    Braces,
    Call,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Launch,
    Literal,
    Opaque,
    Stmt,
    Type,
    Unary,
    While,
)
from optiml.source.tokens import Token, closing, code_only, spell, tokenize
from optiml.source.trees import STEPS, find, operands

_INERT_DIRECTIVE = re.compile(r"\s*#\s*(define|undef|pragma\s+(no)?unroll|pragma\s+nv_diag)")


class Parser(ExpressionParser):
    def __init__(self, text: str, tokens: list[Token], types: Iterable[str], variables: Iterable[str] = ()) -> None:
        super().__init__([token for token in tokens if token.kind != "comment"], types, variables)
        self.text = text
        self.comments = [token for token in tokens if token.kind == "comment"]
        self.next_comment = 0
        self.depth = 0
        self.lambdas: dict[str, Callable] | None = None  # if set, they are taken out of the statements

    def statements(self) -> Body:
        found: list[Stmt] = []
        while self.at < len(self.tokens) and self.peek().text != "}":
            found += self.commented(blank_lines=bool(found))
        return tuple(found)

    def comments_before(self, position: int) -> list[Token]:
        end = max(self.next_comment, bisect.bisect_left(self.comments, position, key=lambda token: token.start))
        found, self.next_comment = self.comments[self.next_comment : end], end
        return found

    def commented(self, blank_lines: bool) -> list[Stmt]:
        if self.at >= len(self.tokens):
            raise ParseError("a statement is missing")
        first, head = self.at, self.peek()
        above = self.comments_before(head.start)
        gap = self.text[self.tokens[first - 1].end : (above[0] if above else head).start] if blank_lines else ""
        lines = [""] if gap.count("\n") > 1 else []
        lines += [line.strip() for token in above for line in token.text.splitlines()]
        state = self.next_comment
        self.depth += 1
        try:
            if self.depth > MOST_NESTING:  # a long chain of `else if`
                raise RecursionError
            found = self.statement()
        except (ParseError, RecursionError) as error:
            if isinstance(error, RecursionError) and self.depth > 1:
                raise
            self.at, self.next_comment = first, state
            found = [self.opaque()]
        finally:
            self.depth -= 1
        for statement in found:
            self.placed(statement, first)
        if not found:
            return found
        end = self.tokens[self.at - 1].end
        lines += [line.strip() for token in self.comments_before(end) for line in token.text.splitlines()]
        line_end = self.text.find("\n", end) % (len(self.text) + 1)  # or the end of the text
        if self.at == len(self.tokens) or self.peek().start >= line_end:
            after = " ".join(" ".join(token.text.split()) for token in self.comments_before(line_end))
            found[-1] = replace(found[-1], remark=after) if after else found[-1]
        found[0] = replace(found[0], comments=tuple(lines)) if lines else found[0]
        return found

    def opaque(self) -> Opaque:
        first = self.at
        while self.at < len(self.tokens) and (self.peek().text != "}" or self.at == first):
            token = self.peek()
            if token.text in ("(", "[", "{"):
                self.at = min(closing(self.tokens, self.at), len(self.tokens) - 1)
            self.at += 1
            ends_block = token.text == "{" and self.peek().text not in (";", ",", ")", "(", "else", "catch")
            if token.text == ";" or ends_block or (token.kind == "directive" and self.at == first + 1):
                break
        own = self.tokens[first : self.at]
        self.comments_before(own[-1].end)
        text = self.text[own[0].start : own[-1].end].strip() if own[0].opens and own[-1].closes else spell(own)
        return Opaque(text, frozenset(token.text for token in own if token.kind == "name"))

    def body(self) -> tuple[Body, bool]:
        if not self.accept("{"):
            return tuple(self.commented(blank_lines=False)), False
        found = self.statements()
        self.expect("}")
        return found, True

    def condition(self) -> Expr:
        self.expect("(")
        test = self.expression()
        self.expect(")")
        return test

    def statement(self) -> list[Stmt]:
        word = self.peek().text
        if pragma := self.loop_pragma():
            return [replace(self.loop(), pragma=pragma)]
        if self.declares_only():
            return [Alias("", Type(""), self.opaque().text)]
        if self.accept("switch"):
            return list(self.switch())
        if word == "{":
            return [Block(self.body()[0])]
        if word == "for":
            return [self.loop()]
        if self.accept("if"):
            constexpr, test = self.accept("constexpr"), self.condition()
            then, braces = self.body()
            return [If(test, then, self.body()[0] if self.accept("else") else (), constexpr, braces=braces)]
        if self.accept("while"):
            return [While(self.condition(), self.body()[0])]
        if self.accept("do"):
            inner = self.body()[0]
            self.expect("while")
            test = self.condition()
            self.expect(";")
            return [Block(inner) if test == Literal("0") and not _breaks(inner) else While(test, inner, True)]
        found = self.simple()
        self.expect(";")
        return found

    def declares_only(self) -> bool:
        """Whether what comes is a macro's definition, a hint, a namespace's name, or a type without a variable."""
        token = self.peek()
        if token.kind == "directive":
            return bool(_INERT_DIRECTIVE.match(token.text))
        if token.text in ("struct", "union", "enum", "class"):
            words = (n for n in range(self.at, len(self.tokens)) if self.tokens[n].text in ("{", ";", "="))
            brace = next(words, self.at)
            return self.tokens[brace].text == "{" and self.peek(closing(self.tokens, brace) + 1 - self.at).text == ";"
        return token.text == "namespace" or (token.text == "using" and self.peek(2).text != "=")

    def switch(self) -> Body:
        value, cases = self.cases()
        branches = as_branches(value, cases) if all(case.labels for case in cases) else None
        if branches is None:
            raise ParseError("the switch is no chain of branches")
        return branches

    def cases(self) -> tuple[Expr, list[Case]]:
        value, cases = self.condition(), list[Case]()
        self.expect("{")
        while not self.accept("}"):
            labels: list[Expr | None] = []
            while self.peek().text in ("case", "default"):
                labels.append(self.binary(PRECEDENCE["||"]) if self.take().text == "case" else None)
                self.expect(":")
            body: list[Stmt] = []
            while self.peek().text not in ("case", "default", "}"):
                body += self.commented(blank_lines=False)
            cases.append(Case(tuple(labels), tuple(body)))
        return value, cases

    def lambda_definition(self, lambdas: dict[str, Callable]) -> None:
        """From the name in `auto name = [&](int i) { ... }`."""
        name, parameters = self.identifier(), []
        self.expect("=")
        end = closing(self.tokens, self.at)
        captures, self.at = [token.text for token in self.tokens[self.at + 1 : end]], end + 1
        if name in lambdas or "=" in captures[1:]:
            raise ParseError("the lambda hides another, or has variables of its own")
        self.expect("(")
        while not self.accept(")"):
            type = self.type()
            parameters.append((self.identifier(), type))
            self.accept(",")
        result = self.type() if self.accept("->") else None
        self.variables |= {parameter for parameter, _ in parameters}
        self.expect("{")
        lambdas[name] = Callable(
            tuple(parameters), self.statements(), result, (), self.tokens[end].start, captures not in ([], ["&"])
        )
        self.expect("}")

    def loop_pragma(self) -> str:
        token = self.peek()
        length = 1 if token.kind == "directive" else 4 if token.text == "_Pragma" else 0
        text = token.text.strip().removeprefix("#").strip().removeprefix("pragma") if length == 1 else self.peek(2).text
        found = re.match(r'["\s]*(unroll[^"/\r\n]*)', text) if length and self.peek(length).text == "for" else None
        self.at += length if found else 0
        return found[1].strip() if found else ""

    def loop(self) -> For:
        self.expect("for")
        self.expect("(")
        init = self.simple()
        self.expect(";")
        test = None if self.peek().text == ";" else self.expression()
        self.expect(";")
        steps = tuple(map(_as_statement, self.listed(")")))
        inner, braces = self.body()
        return For(tuple(init), test, steps, inner, braces=braces)

    def simple(self) -> list[Stmt]:
        """A statement without its semicolon."""
        word = self.peek().text
        if word == ";":
            return []
        if word in ("return", "break", "continue"):
            return [Jump(self.take().text, None if self.peek().text == ";" else self.expression())]
        if word in ("typedef", "using"):
            return [self.alias()]
        if self.is_declaration():
            return self.declarations()
        first = self.at
        if self.peek().kind == "name":
            name, _ = self.scoped_name()
            template = self.template_arguments(name)
            if self.accept("<<<"):
                config = self.listed(">>>")
                self.expect("(")
                return [Launch(name, template, config, self.listed(")"))]
        self.at = first
        return [Evaluate(_as_statement(part)) for part in operands(self.expression(), ",")]

    def alias(self) -> Alias:
        if self.take().text == "typedef":
            type, name = self.type(), self.identifier()
        else:
            name = self.identifier()
            self.expect("=")
            type = self.type()
        self.types.add(name)
        return Alias(name, type)

    def is_declaration(self) -> bool:
        if self.starts_type() and self.peek(1).text != "(":
            return True
        if self.peek().kind != "name" or self.peek().text in self.variables:
            return False
        first = self.at
        try:
            self.type()
            return self.peek().kind == "name" and self.peek(1).text in ("=", ";", ",", "(", "[", "{")
        except ParseError:
            return False
        finally:
            self.at = first

    def declarations(self) -> list[Stmt]:
        base = self.base_type()
        found: list[Stmt] = []
        if self.lambdas is not None and [self.peek(1).text, self.peek(2).text] == ["=", "["]:
            self.lambda_definition(self.lambdas)
            return found
        while not found or self.accept(","):
            found.append(replace(self.declarator(base), joined=True) if found else self.declarator(base))
        return found

    def declarator(self, base: Type) -> Declare:
        type, name = self.with_stars(base), self.identifier()
        self.variables.add(name)
        dims = []
        while self.accept("["):
            dims.append(Literal("") if self.peek().text == "]" else self.expression())
            self.expect("]")
        direct = self.peek().text in ("(", "{")
        value = None
        if self.accept("("):
            arguments = self.listed(")")
            is_copy = len(arguments) == 1 and (type.pointers or self.is_type_name(type.name))
            value, direct = (arguments[0], False) if is_copy else (Call(type.name, arguments), True)
        elif direct or self.accept("="):
            value = self.assignment()
        if isinstance(value, Braces) and len(value.items) == 1 and not dims and type.name in ("int", "float", "double"):
            value, direct = value.items[0], False
        return Declare(type, name, value, tuple(dims), direct=direct)


def _as_statement(expr: Expr) -> Expr:
    if isinstance(expr, Unary) and expr.op in STEPS:
        return Assign(expr.op[-1] + "=", expr.operand, Literal("1"), spelling=expr.op, span=expr.span)
    return expr


def _breaks(body: Body) -> bool:
    return any(jump.kind != "return" for jump in find(body, Jump))


@functools.lru_cache(maxsize=4096)
def parse_expression(text: str) -> Expr:
    """An expression from text that has no macros to expand. Its nodes' spans mean nothing in any file."""
    parser = ExpressionParser(code_only(tokenize(text)), ())
    expr = parser.expression()
    if parser.at < len(parser.tokens):
        raise ParseError(f"`{text}` is not one expression")
    return expr


def parse_statements(text: str, types: Iterable[str] = ()) -> Body:
    """Statements from text that has no macros to expand. Their spans mean nothing in any file."""
    return Parser(text, tokenize(text), types).statements()


@functools.lru_cache(maxsize=1024)
def parse_type(text: str) -> Type:
    """A parameter's type. `float x[]` is a pointer, and what cannot be parsed is a type with that whole name."""
    plain, arrays = re.subn(r"\[[^\]]*\]", "", text)
    parser = ExpressionParser(code_only(tokenize(plain)), ())
    try:
        type = parser.type()
    except ParseError:
        return Type(text)
    return replace(type, pointers=type.pointers + arrays) if parser.at == len(parser.tokens) else Type(text)
