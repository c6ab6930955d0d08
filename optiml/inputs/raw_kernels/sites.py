"""Where a Python file makes a kernel from a string, and how it launches it. The file is read, and never run."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate, names_in
from optiml.core.options import listed, require_known
from optiml.inputs.pytorch.extension.inline import Inline, Reader, called

Library = Literal["cupy", "pycuda"]
_CONSTRUCTORS = {"RawKernel": "code", "RawModule": "code", "SourceModule": "source"}
_CONVERSIONS = ("int", "float", "intc", "int32", "int64", "uint32", "uint64", "float32", "float64", "double")


@dataclass(frozen=True)
class Site:
    reader: Reader
    name: str  # of the kernel in the CUDA source
    statement: ast.Assign  # that gives it a name in Python
    constructor: ast.Call
    launch: ast.Call

    @property
    def library(self) -> Library:
        return "pycuda" if called(self.constructor) == "SourceModule" else "cupy"

    @property
    def code(self) -> ast.expr:
        return _argument(self.constructor, 0, _CONSTRUCTORS[called(self.constructor)]) or self.constructor

    @property
    def inline(self) -> Inline:
        return self.reader.inline_of(self.code, keyword_of(self.constructor, "options"))

    @property
    def arguments(self) -> list[ast.expr]:
        given = self.reader.resolved(_argument(self.launch, 2, "args") or self.launch)[0]
        values = self.launch.args if self.library == "pycuda" else getattr(given, "elts", None)
        if values is None or any(isinstance(each, ast.Starred) for each in values):
            raise InputError(f"The arguments of `{self.name}` on line {self.launch.lineno} must be written out.")
        return values

    def geometry(self, scalars: Mapping[str, ast.expr]) -> dict[str, object]:
        """As the task's keywords, as far as it follows from the kernel's own scalars."""
        is_cupy = self.library == "cupy"
        written = {
            "grid": _argument(self.launch, 0, "grid")
            if is_cupy
            else keyword_of(self.launch, "grid") or ast.Constant(1),
            "block": _argument(self.launch, 1, "block") if is_cupy else keyword_of(self.launch, "block"),
            "shared_bytes": keyword_of(self.launch, "shared_mem" if is_cupy else "shared") or ast.Constant(0),
        }
        names, found = {ast.dump(_unconverted(value)): name for name, value in scalars.items()}, dict[str, object]()
        for keyword, node in written.items():
            sizes = [self._formula(each, {} if keyword == "block" else names) for each in self._axes(node)]
            if sizes and all(sizes):
                found[keyword] = sizes[0] if keyword == "shared_bytes" else (*sizes, "1", "1")[:3]
        return found

    def value_of(self, node: ast.expr) -> int | float | None:
        formula = self._formula(node, {})
        return evaluate(formula, {}) if formula else None

    def _axes(self, node: ast.expr | None) -> list[ast.expr]:
        resolved = node and self.reader.resolved(node)[0]
        return [] if resolved is None else list(resolved.elts) if isinstance(resolved, ast.Tuple) else [resolved]

    def _formula(self, node: ast.expr, names: Mapping[str, str]) -> str:
        """Or nothing."""

        def spelled(node: ast.expr, depth: int) -> str:
            node, inner = _unconverted(node), lambda each: spelled(each, depth + 1)
            if ast.dump(node) in names or depth > 40:
                return names[ast.dump(node)]
            match node:
                case ast.Constant(int() | float() as value):
                    return repr(value)
                case ast.Name(name):
                    return inner(self.reader.values[name] if self.reader.stores[name] == 1 else ast.Constant(None))
                case ast.Subscript(base, ast.Constant(int() as index)) if index < len(self._axes(base)) > 1:
                    return inner(self._axes(base)[index])
                case ast.Call(args=[ast.BinOp(a, ast.Div(), b)]) if called(node) == "ceil":
                    return f"(({inner(a)} + {inner(b)} - 1) / {inner(b)})"
                case ast.UnaryOp(ast.USub(), ast.BinOp(ast.UnaryOp(ast.USub(), a), ast.FloorDiv(), b)):
                    return f"(({inner(a)} + {inner(b)} - 1) / {inner(b)})"
                case ast.Call(args=[a, b]) if called(node) in ("min", "max"):
                    return f"{called(node)}({inner(a)}, {inner(b)})"
                case ast.BinOp(a, op, b):
                    text = f"({inner(a)} {_OPERATORS[type(op)]} {inner(b)})"
                    return text if names_in(text) else str(evaluate(text, {}))
            raise KeyError(node)

        try:
            return spelled(node, 0)
        except KeyError:
            return ""


_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "/",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.Pow: "**",
}


def site_in(python: str, file: str, entry: str | None) -> Site:
    reader = Reader(python, file)
    tree = reader.tree
    kernels = {name: (statement, constructor) for name, statement, constructor in _kernels(reader, tree)}
    if not kernels:
        raise InputError(
            f"{file} gives no variable a kernel from RawKernel, RawModule or SourceModule. "
            'Write `kernel = cp.RawKernel(source, "name")` or `kernel = module.get_function("name")`.'
        )
    require_known([entry] if entry else [], kernels, "entry")
    if entry is None and len(kernels) > 1:
        raise InputError(f"There are several entry points: {listed(list(kernels))}. Choose one with entry=.")
    name = entry or next(iter(kernels))
    variable = ast.unparse(kernels[name][0].targets[0])
    launches = [each for each in ast.walk(tree) if isinstance(each, ast.Call) and ast.unparse(each.func) == variable]
    if len(launches) != 1 or reader.loads[variable] != 1:
        raise InputError(
            f"`{variable}` must be used once in {file}, in its launch, because an edit changes the two together. "
            "Move the launch into a function that the others call."
        )
    return Site(reader, name, *kernels[name], launches[0])


def keyword_of(call: ast.Call, name: str) -> ast.expr | None:
    return next((each.value for each in call.keywords if each.arg == name), None)


def _argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    return call.args[position] if position < len(call.args) else keyword_of(call, name)


def _kernels(reader: Reader, tree: ast.Module) -> Iterator[tuple[str, ast.Assign, ast.Call]]:
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name()], ast.Call() as call) if called(call) == "RawKernel":
                name, constructor = _argument(call, 1, "name"), call
            case ast.Assign([ast.Name()], ast.Call(ast.Attribute(module, "get_function"), [name])):
                constructor = reader.resolved(module)[0]  # type: ignore[assignment]
            case _:
                continue
        if isinstance(name, ast.Constant) and called(constructor) in _CONSTRUCTORS:
            yield str(name.value), node, constructor


def _unconverted(node: ast.expr) -> ast.expr:
    """`n` of `np.int32(n)`."""
    is_conversion = isinstance(node, ast.Call) and called(node) in _CONVERSIONS and len(node.args) == 1
    return _unconverted(node.args[0]) if is_conversion and isinstance(node, ast.Call) else node
