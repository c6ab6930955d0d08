"""The CUDA sources of `load_inline` calls in a Python file. The file is read, and never run."""

import ast
import difflib
import io
import itertools
import re
import tokenize
from collections import Counter
from dataclasses import dataclass

from optiml.core.errors import InputError
from optiml.core.python_text import parse_python, span_in
from optiml.source.edits import Span, Splice, splice

_PARAMETERS = ("name", "cpp_sources", "cuda_sources")
_HARMLESS_METHODS = ("strip", "lstrip", "rstrip", "dedent")
_LITERAL = re.compile(r"""(?is)([a-z]*)(\"\"\"|'''|"|')(.*)\2""")


@dataclass(frozen=True)
class Piece:
    """One string literal."""

    span: Span
    text: str
    is_shared: bool  # something else uses it too, so it must stay as it is
    is_formatted: bool = False


@dataclass(frozen=True)
class Inline:
    """One call of load_inline."""

    python: str
    pieces: tuple[Piece, ...]
    separators: tuple[str, ...]  # what follows each piece
    flags: tuple[str, ...]
    unread_flags: tuple[str, ...] = ()  # as written: those that are only known when the file runs

    @property
    def source(self) -> str:
        return "".join(piece.text + after for piece, after in zip(self.pieces, self.separators, strict=True))

    def with_source(self, source: str) -> str:
        """The Python file with this CUDA source in its strings. InputError if a shared string would change."""
        edits = []
        for piece, text in zip(self.pieces, self._cut(source), strict=True):
            if text.strip() == piece.text.strip():
                continue
            if piece.is_shared:
                line = self.python.count("\n", 0, piece.span[0]) + 1
                raise InputError(f"it changes the string on line {line}, which the file also uses elsewhere")
            edits.append(Splice(piece.span, _literal(text, self.python[slice(*piece.span)])))
        return splice(self.python, edits)

    def _cut(self, source: str) -> list[str]:
        """At the lines where the old pieces met. New lines at a joint go to a piece that may change."""
        old, new = self.source.splitlines(keepends=True), source.splitlines(keepends=True)
        blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        cuts, length = [0], 0
        for piece, after in list(zip(self.pieces, self.separators, strict=True))[:-1]:
            length += len(piece.text + after)
            line = len(self.source[:length].splitlines())
            early = max((b + min(size, line - a) for a, b, size in blocks if a < line), default=0)
            late = min(b + max(0, line - a) for a, b, size in blocks if a + size > line or not size)
            cuts.append(max(cuts[-1], early if piece.is_shared else late))
        texts = ["".join(new[start:end]) for start, end in itertools.pairwise([*cuts, len(new)])]
        return [text.removesuffix(after) for text, after in zip(texts, self.separators, strict=True)]


def read_inlines(python: str, name: str) -> list[Inline]:
    reader = Reader(python, name)
    tree = reader.tree
    aliases = (each for each in ast.walk(tree) if isinstance(each, ast.alias) and each.name == "load_inline")
    spellings = {"load_inline", *(each.asname for each in aliases)}
    calls = [each for each in ast.walk(tree) if isinstance(each, ast.Call) and called(each) in spellings]
    found = [reader.inline(call) for call in sorted(calls, key=lambda call: call.lineno)]
    if not any(each.pieces for each in found):
        raise InputError(
            f"{name} has no call of load_inline with cuda_sources. If its kernels are in a .cu file, give that file."
        )
    return [each for each in found if each.pieces]


def called(call: ast.AST) -> str:
    function = getattr(call, "func", None)
    return str(getattr(function, "id", getattr(function, "attr", "")))


class Reader:
    """The strings of a Python file, as far as they are known before it runs."""

    def __init__(self, python: str, name: str) -> None:
        self.python, self.name, self.tree = python, name, parse_python(python, name)
        self.values: dict[str, ast.expr] = {}
        self.stores, self.loads = Counter[str](), Counter[str]()
        self.extensions: list[str] = []  # the calls that add to a list
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(ast.Attribute(ast.Name(), "append" | "extend" | "insert")):
                    self.extensions.append(ast.unparse(node))
                case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, ast.expr() as value):
                    self.values[target] = value
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                    self.values |= {ast.unparse(name): value for name, value in zip(targets, values, strict=True)}
                case ast.arg(target):
                    self.stores[target] += 1
                case ast.Name(target, context):
                    (self.loads if isinstance(context, ast.Load) else self.stores)[target] += 1

    def inline(self, call: ast.Call) -> Inline:
        given = dict(zip(_PARAMETERS, call.args, strict=False)) | {each.arg or "": each.value for each in call.keywords}
        code = given.get("cuda_sources", ast.Constant(None))
        return self.inline_of(code, given.get("extra_cuda_cflags"), given.get("extra_include_paths"))

    def inline_of(self, code: ast.expr, options: ast.expr | None, folders: ast.expr | None = None) -> Inline:
        sources, is_shared = self.resolved(code)
        is_absent = isinstance(sources, ast.Constant) and not sources.value
        strings = sources.elts if isinstance(sources, ast.List | ast.Tuple) else [] if is_absent else [sources]
        groups = [self._pieces(each, is_shared) for each in strings]
        separators = [after for group in groups for after in [*[""] * (len(group) - 1), "\n"]]
        flags, unread = self._strings(options)
        flags += [f"-I{folder}" for folder in self._strings(folders)[0]]
        words = tuple(word for flag in flags for word in flag.split())
        pieces = tuple(piece for group in groups for piece in group)
        return Inline(self.python, pieces, tuple(separators), words, tuple(unread))

    def resolved(self, node: ast.expr) -> tuple[ast.expr, bool]:
        """What a name stands for, and whether anything else reads it."""
        seen: set[str] = set()
        while isinstance(node, ast.Name) and self.stores[node.id] == 1 and node.id in self.values.keys() - seen:
            seen.add(node.id)
            node = self.values[node.id]
        return node, any(self.loads[name] > 1 for name in seen)

    def _strings(self, listed: ast.expr | None) -> tuple[list[str], list[str]]:
        """Those of a list that can be read, and how the others are written."""
        node = listed and self.resolved(listed)[0]
        if listed is None or isinstance(node, ast.Constant):
            return [], []
        if not isinstance(node, ast.List | ast.Tuple):
            return [], [ast.unparse(listed)]
        texts = {each: self._text(each) for each in node.elts}
        unread = [ast.unparse(each) for each, text in texts.items() if text is None]
        unread += [call for call in self.extensions if call.startswith(f"{ast.unparse(listed)}.")]
        return [text for text in texts.values() if text], unread

    def _text(self, node: ast.expr) -> str | None:
        match self.resolved(node)[0]:
            case ast.Constant(str() | int() | float() as value):
                return str(value)
            case ast.FormattedValue(value, -1, None):
                return self._text(value)
            case ast.JoinedStr(parts) if None not in (texts := [self._text(part) for part in parts]):
                return "".join(text or "" for text in texts)
        return None

    def _pieces(self, written: ast.expr, is_shared: bool, depth: int = 0) -> list[Piece]:
        node, is_read_elsewhere = self.resolved(written)
        is_shared = is_shared or is_read_elsewhere
        match node:
            case ast.BinOp(left, ast.Add(), right) if depth < 50:
                return self._pieces(left, is_shared, depth + 1) + self._pieces(right, is_shared, depth + 1)
            case ast.Call(ast.Attribute(owner, method), arguments, []) if method in _HARMLESS_METHODS and depth < 50:
                if len(arguments) == (method == "dedent"):
                    return self._pieces(arguments[0] if arguments else owner, is_shared, depth + 1)
            case ast.Constant(str()) | ast.JoinedStr() if (text := self._text(node)) is not None:
                return [Piece(span_in(self.python, node), text, is_shared, isinstance(node, ast.JoinedStr))]
        raise InputError(
            f"The CUDA source `{ast.unparse(node)[:60]}` (line {node.lineno} of {self.name}) is only known when "
            "the file runs. Make it a string that is assigned once, or give the .cu file that it is read from."
        )


def _literal(text: str, old: str) -> str:
    """A literal for the text, in the old one's style, in which the lines that did not change are spelled as before."""
    parts = _LITERAL.fullmatch(old)
    prefix, quotes, body = parts.groups() if parts and len(parts[2]) == 3 else ("", '"""', "")
    is_formatted, prefix = "f" in prefix.lower(), re.sub("[fF]", "", prefix)
    lines = [] if is_formatted else re.findall(r"(?s)(?:\\.|[^\\\n])*\n", body)
    spellings = {_value(f"{prefix}{quotes}{line}{quotes}"): line for line in lines}

    def escaped(line: str) -> str:
        return line.replace("\\", "\\\\").replace(quotes, "".join(f"\\{quote}" for quote in quotes))

    spelled = "".join(spellings.get(line) or escaped(line) for line in text.splitlines(keepends=True))
    attempts = [
        f"{prefix}{quotes}{text if 'r' in prefix.lower() else spelled}{quotes}",
        quotes + escaped(text) + quotes,
    ]
    return next((attempt for attempt in attempts if _value(attempt) == text), repr(text))


def _value(literal: str) -> object:
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(literal).readline))
        return ast.literal_eval(literal) if tokens[0].string == literal else None
    except (SyntaxError, ValueError, tokenize.TokenError):
        return None
