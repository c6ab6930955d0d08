"""The functions that clang finds in a text, with their parts as they are written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from optiml.source.clang.facts import Declaration, Part
from optiml.source.edits import Span
from optiml.source.tokens import Token, between, closing, listed

_ATTRIBUTES = {"__launch_bounds__", "__attribute__", "__declspec", "__align__", "__cluster_dims__", "__maxnreg__"}
_SPECIFIERS = {"__global__", "__device__", "__host__", "__forceinline__", "__noinline__", "__inline__", "inline"}
_SPECIFIERS |= {"static", "extern", '"C"', "constexpr", "friend"}
_LONGEST_CALLEE = 200  # tokens, with its template arguments
_NOT_CALLS = {"if", "for", "while", "switch", "return", "sizeof", "alignof", "decltype", "catch", "asm", "volatile"}


@dataclass(frozen=True)
class Parameter:
    name: str  # "" if it has none
    type_text: str  # the declaration without its name and default: "const float* __restrict__"
    text: str  # the whole declaration
    span: Span = (0, 0)


@dataclass(frozen=True)
class KernelCall:
    kernel: str  # without scope or template arguments
    position: int


@dataclass(frozen=True)
class Function:
    name: str
    qualified_name: str
    kind: Literal["global", "device", "host"]  # `__host__ __device__` counts as "device"
    is_static: bool
    template_parameters: tuple[tuple[str, str, str | None], ...]  # type, name, default
    parameters: tuple[Parameter, ...]
    calls: tuple[str, ...]
    launches: tuple[KernelCall, ...]
    span: Span  # from `template` or the first specifier to the closing brace
    name_span: Span
    parameters_span: Span  # with the parentheses
    body_span: Span  # with the braces
    return_type: str
    owner: str = ""  # the class of a method


def function_of(
    found: Declaration, text: str, code: list[Token], expand: Callable[[list[Token]], list[Token]]
) -> Function | None:
    """None unless it is a definition whose name, parameters and body stand in the text, and not in a macro."""
    if found.body is None or not text.startswith(found.name, found.name_at) or text[found.body[0]] != "{":
        return None
    name_span = found.name_at, found.name_at + len(found.name)
    rest = between(code, name_span[1], found.body[0])
    opener = next((at for at, token in enumerate(rest) if token.text == "("), None)
    if opener is None or (closer := closing(rest, opener)) == len(rest):
        return None
    calls, launches = _calls(expand(between(code, *found.body)))
    after_template = max((part.place.end for part in found.template), default=found.place.start)
    return Function(
        found.name,
        found.qualified_name,
        found.space,
        found.is_static,
        tuple(_template_parameter(part, text) for part in found.template),
        _parameters(found.parts, rest[opener + 1 : closer], text),
        calls,
        launches,
        found.place.span,
        name_span,
        (rest[opener].start, rest[closer].end),
        found.body,
        " ".join(_result(expand(between(code, after_template, found.name_at)))),
        found.owner,
    )


def type_tokens(declaration: list[Token], name: str) -> list[Token]:
    """A parameter's, without its name and its default."""
    own = declaration[: next((at for at, token in enumerate(declaration) if token.text == "="), None)]
    named = [at for at, token in enumerate(own) if token.text == name]
    return [token for at, token in enumerate(own) if at not in named[-1:]]


def _parameters(parts: tuple[Part, ...], tokens: list[Token], text: str) -> tuple[Parameter, ...]:
    written = [each for each in listed(tokens, angles=True) if [token.text for token in each] != ["void"]]
    if len(written) != len(parts):  # a macro declares several
        return tuple(Parameter(part.name, part.type, f"{part.type} {part.name}") for part in parts)
    return tuple(
        Parameter(
            part.name,
            _spaced(type_tokens(own, part.name)),
            text[own[0].start : own[-1].end],
            (own[0].start, own[-1].end),
        )
        for part, own in zip(parts, written, strict=True)
    )


def _spaced(tokens: list[Token]) -> str:
    """With one space wherever the text has something between two of them."""
    ends = [tokens[0].start, *(token.end for token in tokens)] if tokens else []
    return "".join(
        token.text if token.start == end else f" {token.text}" for token, end in zip(tokens, ends, strict=False)
    )


def _template_parameter(part: Part, text: str) -> tuple[str, str, str | None]:
    declared, _, default = text[part.place.start : part.place.end].partition("=")
    return declared.strip().removesuffix(part.name).strip(), part.name, default.strip() or None


def _result(head: list[Token]) -> Iterator[str]:
    """The words of the return type, from those ahead of the function's name."""
    while len(head) > 1 and head[-1].text == "::":
        head = head[:-2]
    at = next((at for at, token in enumerate(head) if token.text not in ("template", "<", ">")), 0)
    while at < len(head):
        if head[at].text in _ATTRIBUTES and at + 1 < len(head) and head[at + 1].text == "(":
            at = closing(head, at + 1)
        elif head[at].text not in _SPECIFIERS:
            yield head[at].text
        at += 1


def _calls(tokens: list[Token]) -> tuple[tuple[str, ...], tuple[KernelCall, ...]]:
    calls, launches = [], []
    for index, token in enumerate(tokens):
        if token.text not in ("(", "<<<") or (callee := _callee(tokens, index - 1)) is None:
            continue
        if token.text == "<<<":
            launches.append(KernelCall(callee.text, callee.start))
        elif callee.text not in _NOT_CALLS:
            calls.append(callee.text)
    return tuple(dict.fromkeys(calls)), tuple(launches)


def _callee(tokens: list[Token], index: int) -> Token | None:
    """The name that ends at `index`, template arguments aside."""
    depth, limit = 0, max(index - _LONGEST_CALLEE, 0)
    while index >= limit and (depth or tokens[index].text in (">", ">>")):
        word = tokens[index].text
        if word in (";", "{", "}", "&&", "||"):
            return None
        depth += {">": 1, ">>": 2, "<": -1}.get(word, 0)
        index -= 1
    return tokens[index] if index >= limit and tokens[index].kind == "name" else None
