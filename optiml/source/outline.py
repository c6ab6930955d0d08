"""What a file declares outside of functions, as tree-sitter-cuda sees it.

tree-sitter misreads some statements without reporting an error (`dim3 b(X, Y)` as a function, `x < w && y > 0` as a
template, loop macros), and knows no macros. So it gets a copy of the text without function bodies, directives and
attributes, in which everything else keeps its offset; parser.py reads the bodies.
"""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import tree_sitter
import tree_sitter_cuda

from optiml.source.edits import Span
from optiml.source.macros import Macros
from optiml.source.tokens import Token, between, closing, code_only

_LANGUAGE = tree_sitter.Language(tree_sitter_cuda.language())
_WITH_ARGUMENTS = {"__launch_bounds__", "__attribute__", "__declspec", "__align__", "alignas", "__cluster_dims__"}
_WITH_ARGUMENTS |= {"__maxnreg__"}
_SPECIFIERS = {"__global__", "__device__", "__host__", "__forceinline__", "__noinline__", "__inline__", "inline"}
_SPECIFIERS |= {"static", "__restrict__", "__restrict", "__grid_constant__", "__constant__", "__managed__"}
_LONGEST_HEAD = 200  # tokens of specifiers and attributes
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
    line: int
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


@dataclass
class Outline:
    functions: list[Function] = field(default_factory=list)
    structs: dict[str, tuple[Parameter, ...]] = field(default_factory=dict)
    declarations: list[Span] = field(default_factory=list)  # variables, typedefs, enums and prototypes


def outline(text: str, tokens: list[Token], macros: Macros) -> Outline:
    code = code_only(tokens)
    tree = tree_sitter.Parser(_LANGUAGE).parse(_masked(text, code, macros))
    found, line_ends = Outline(), [end.start() for end in re.finditer("\n", text)]
    for node, scope in _top_level(tree.root_node, "", text):
        inner = node.named_children[-1] if node.type == "template_declaration" else node
        if inner.type == "function_definition":
            if function := _function(node, inner, scope, text, code, macros, line_ends):
                found.functions.append(function)
            continue
        found.declarations.append((_first_token(node, code), node.end_byte))
        struct = inner if inner.type.endswith("_specifier") else inner.child_by_field_name("type")
        if struct and struct.type in ("struct_specifier", "class_specifier"):
            names = [struct.child_by_field_name("name")]
            names += inner.children_by_field_name("declarator") if inner.type == "type_definition" else []
            if (members := _members(struct, text)) is not None:
                found.structs |= {_text(n, text): members for n in names if n and n.type == "type_identifier"}
    return found


def _masked(text: str, code: list[Token], macros: Macros) -> bytes:
    masked = bytearray(b" " * len(text))
    index = 0
    while index < len(code):
        token = code[index]
        word, index = token.text, index + 1
        if word in macros.definitions and (index == len(code) or code[index].text != "="):
            meaning = [t.text for t in macros.expand([token])]
            if not meaning or meaning[0] in _SPECIFIERS | _WITH_ARGUMENTS | {"extern"}:
                stand_in = b"T" * bool(meaning and meaning[-1] in ("void", "int", "float", "double"))
                masked[token.start : token.start + len(stand_in)] = stand_in
                continue
        if word in _WITH_ARGUMENTS and index < len(code) and code[index].text == "(":
            index = closing(code, index) + 1
        elif word not in _SPECIFIERS:
            masked[token.start : token.end] = text[token.start : token.end].encode("ascii", "replace")
            if word == "{" and index >= 2 and code[index - 2].text in (")", "const", "noexcept"):
                index = closing(code, index - 1)
    return bytes(masked)


def _text(node: tree_sitter.Node, text: str) -> str:
    return text[node.start_byte : node.end_byte]


def _top_level(node: tree_sitter.Node, scope: str, text: str) -> Iterator[tuple[tree_sitter.Node, str]]:
    for child in node.named_children:
        if child.type == "namespace_definition":
            name = child.child_by_field_name("name")
            yield from _top_level(child, f"{scope}{_text(name, text)}::" if name else scope, text)
        elif child.type in ("linkage_specification", "declaration_list", "ERROR"):
            yield from _top_level(child, scope, text)
        elif child.type not in ("string_literal", "namespace_identifier"):
            yield child, scope


def _first_token(node: tree_sitter.Node, code: list[Token]) -> int:
    """Where a declaration starts, with the specifiers that the mask hid."""
    start = node.start_byte
    before = bisect.bisect_left(code, start, key=lambda token: token.start)
    for at in range(before - 1, max(before - _LONGEST_HEAD, -1), -1):
        if code[at].text in (";", "{", "}") or (code[at].text == ")" and not _in_attribute(at, code)):
            break
        start = code[at].start
    return start


def _in_attribute(parenthesis: int, code: list[Token]) -> bool:
    near = code[max(parenthesis - _LONGEST_HEAD, 0) : parenthesis + 1]
    return any(
        token.text in _WITH_ARGUMENTS and near[at + 1].text == "(" and closing(near, at + 1) >= len(near) - 1
        for at, token in enumerate(near[:-1])
    )


def _declared_name(node: tree_sitter.Node | None) -> tree_sitter.Node | None:
    while node is not None and node.type not in ("identifier", "field_identifier", "type_identifier"):
        inner = node.child_by_field_name("declarator") or node.child_by_field_name("name")
        wraps = node.type in ("reference_declarator", "parenthesized_declarator")
        node = inner or (node.named_children[0] if wraps and node.named_children else None)
    return node


def _function(
    outer: tree_sitter.Node,
    node: tree_sitter.Node,
    scope: str,
    text: str,
    code: list[Token],
    macros: Macros,
    line_ends: list[int],
) -> Function | None:
    declarator, body = node.child_by_field_name("declarator"), node.child_by_field_name("body")
    while declarator is not None and declarator.type != "function_declarator":
        declarator = declarator.named_children[-1] if declarator.named_children else None
    name = _declared_name(declarator)
    listed = declarator and declarator.child_by_field_name("parameters")
    if not (declarator and name and body and listed):
        return None
    start = _first_token(outer, code)
    head = {t.text for t in macros.expand(between(code, start, name.start_byte))}
    calls, launches = _calls(macros.expand(between(code, body.start_byte, body.end_byte)))
    template = outer.child_by_field_name("parameters") if outer != node else None
    return Function(
        name=_text(name, text),
        qualified_name=scope + text[declarator.start_byte : name.end_byte],
        kind="global" if "__global__" in head else "device" if "__device__" in head else "host",
        line=bisect.bisect(line_ends, name.start_byte) + 1,
        is_static="static" in head,
        template_parameters=tuple(_template_parameter(p, text) for p in template.named_children) if template else (),
        parameters=tuple(_parameters(listed, text, code)),
        calls=calls,
        launches=launches,
        span=(start, node.end_byte),
        name_span=(name.start_byte, name.end_byte),
        parameters_span=(listed.start_byte, listed.end_byte),
        body_span=(body.start_byte, body.end_byte),
        return_type=" ".join(
            t.text for t in between(code, node.start_byte, declarator.start_byte) if t.text not in _SPECIFIERS
        ),
    )


def _parameters(listed: tree_sitter.Node, text: str, code: list[Token]) -> Iterator[Parameter]:
    inside = between(code, listed.start_byte + 1, listed.end_byte - 1)
    separators = [child.start_byte for child in listed.children if child.type in ("(", ",", ")")]
    for node in listed.named_children:
        left = max((at for at in separators if at < node.start_byte), default=node.start_byte - 1)
        right = min((at for at in separators if at >= node.end_byte), default=node.end_byte)
        own = [token for token in inside if left < token.start < right]
        if not own or [token.text for token in own] == ["void"]:
            continue
        start, end = own[0].start, own[-1].end
        stop = next((token.start for token in own if token.text == "="), end)
        name = _declared_name(node.child_by_field_name("declarator"))
        type_text = text[start : name.start_byte] + text[name.end_byte : stop] if name else text[start:stop]
        type_text = " ".join(re.sub(r"(?s)/\*.*?\*/|//[^\n]*", " ", type_text).split())
        yield Parameter(_text(name, text) if name else "", type_text, text[start:end], (start, end))


def _template_parameter(node: tree_sitter.Node, text: str) -> tuple[str, str, str | None]:
    declared, _, default = _text(node, text).partition("=")
    words = re.fullmatch(r"(?s)(.*\W)(\w+)", declared.strip())
    kind, name = (words[1].strip(), words[2]) if words else (declared.strip(), "")
    return kind, name, default.strip() or None


def _members(struct: tree_sitter.Node, text: str) -> tuple[Parameter, ...] | None:
    body = struct.child_by_field_name("body")
    if body is None or any(child.type == "base_class_clause" for child in struct.children):
        return None
    members = []
    for node in body.named_children:
        base = node.child_by_field_name("type")
        line = text[text.rfind(";", 0, node.start_byte) + 1 : node.start_byte].rpartition("{")[2]
        if node.type != "field_declaration" or base is None or re.search(r"\bstatic\s*$", line):
            continue
        for declarator in node.children_by_field_name("declarator"):
            name = _declared_name(declarator)
            if name and "(" not in _text(declarator, text):
                around = text[declarator.start_byte : name.start_byte] + text[name.end_byte : declarator.end_byte]
                type_text = text[node.start_byte : base.end_byte] + around.strip()
                members.append(Parameter(_text(name, text), type_text, _text(node, text)))
    return tuple(members)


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
    depth, limit = 0, max(index - _LONGEST_HEAD, 0)
    while index >= limit and (depth or tokens[index].text in (">", ">>")):
        word = tokens[index].text
        if word in (";", "{", "}", "&&", "||"):
            return None
        depth += {">": 1, ">>": 2, "<": -1}.get(word, 0)
        index -= 1
    return tokens[index] if index >= limit and tokens[index].kind == "name" else None
