"""A C++ launcher as a Python function, and what is left of the file for CuPy or PyCUDA to compile.

Only arithmetic, tests and launches are translated. A launcher that does more is refused.
"""

import ast
import functools
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from optiml.core.records import Program
from optiml.inputs.raw_kernels.sites import Library
from optiml.source import Function, Source, read, syntax
from optiml.source.ctype import Typer, is_floating, is_integer, is_pointer, is_unsigned, size_of
from optiml.source.declined import Declined
from optiml.source.edits import Splice, above_comments, deletion, splice
from optiml.source.evaluate import literal_value
from optiml.source.printer import show, show_body
from optiml.source.syntax import Body, Expr, Type
from optiml.source.trees import find
from optiml.toolchain.nvrtc import complaint

STANDARD = "--std=c++17"
_OPERATORS = {"&&": "and", "||": "or", "!": "not "}
_ADDRESS = {
    "cupy": "{}.data.ptr",
    "pycuda": 'int({0}.get_device_alloc() if hasattr({0}, "array") else getattr({0}, "gpudata", {0}))',
}
_STEP = "    "


@dataclass
class Translation:
    source: Source
    launcher: Function
    library: Library
    numpy: str = "np"
    kernels: dict[str, str] = field(default_factory=dict)  # the Python name of each that it launches, by its C++ name
    _constants: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def lines(self) -> list[str]:
        """The function."""
        *parameters, _ = types = self.source.parameter_types(self.launcher)  # the last is the stream
        numbers = {name: self._typer.standard(types[name]) for name in parameters}
        kinds = {
            _name(n): "int" if is_integer(t) else "float" for n, t in numbers.items() if is_integer(t) or is_floating(t)
        }
        body = list(self._statements(self.source.body(self.launcher)))
        head = [f"{', '.join(kinds)} = {', '.join(f'{kind}({name})' for name, kind in kinds.items())}"] if kinds else []
        head += [f"{name} = {value}  # as in the CUDA source" for name, value in self._constants.items()]
        signature = f"def {self.launcher.name}({', '.join(map(_name, parameters))}, stream=None):"
        return [signature, *(_STEP + line for line in (*head, *body))]

    @property
    def device_code(self) -> str:
        """Without the launcher, and with kernels that can be found by their names."""
        text, (start, end) = self.source.text, self.launcher.span
        start -= len(found[0]) if (found := re.search(r'extern\s*"C"\s*\Z', text[:start])) else 0
        edits = [deletion(text, (above_comments(text, start), end))]
        for kernel in (
            each for each in self.source.functions if each.kind == "global" and not each.template_parameters
        ):
            if (
                not re.search(r'extern\s*"C"\s*\{?\s*(__\w+__|void)?\s*\Z', text[: kernel.span[0]])
                and '"C"' not in text[kernel.span[0] : kernel.name_span[0]]
            ):
                edits.append(Splice((kernel.span[0], kernel.span[0]), 'extern "C" '))
        code = re.sub(r"(?m)^#include <cuda_runtime.h>\n", "", splice(text, edits)).rstrip() + "\n"
        is_wrapped = self.library == "pycuda" and re.search(r"\btemplate\b|#include", code)
        return f'extern "C++" {{  // PyCUDA puts all of this into extern "C"\n{code}}}\n' if is_wrapped else code

    @functools.cached_property
    def _typer(self) -> Typer:
        return self.source.typer(self.launcher)

    def _statements(self, body: Body) -> Iterator[str]:
        outer = dict(self._typer.variables)
        for statement in body:
            yield from (f"# {each.removeprefix('//').strip()}" for each in statement.comments if each.startswith("//"))
            match statement:
                case syntax.Declare(type, name, value, ()) if (
                    value and not type.pointers and "static" not in type.qualifiers
                ):
                    if name in outer:  # Python has no scopes within a function
                        raise Declined(f"a second `{name}`", "host_code")
                    text = self._converted(value, type)
                    self._typer.declare(name, type, value)
                    yield f"{_name(name)} = {_tidy(text)}"
                case syntax.If(test, then, otherwise):
                    for call in find(test, syntax.Call):  # CuPy raises where C++ returns an error
                        if request := self._request(call):
                            yield from ("try:", _STEP + " = ".join(request), "except RuntimeError:", f"{_STEP}pass")
                    yield f"if {_tidy(self._expression(test))}:"
                    yield from (_STEP + line for line in list(self._statements(then)) or ["pass"])
                    yield from ["else:", *(_STEP + line for line in self._statements(otherwise))] if otherwise else ()
                case syntax.Jump("return", None):
                    yield "return"
                case syntax.Launch():
                    yield from self._launch(statement)
                case syntax.Evaluate(call) if request := self._request(call):
                    yield " = ".join(request)
                case _:
                    raise Declined(show_body((statement,)).strip().split("\n")[-1], "host_code")
        self._typer.variables.clear()
        self._typer.variables.update(outer)

    def _request(self, call: Expr) -> tuple[str, str] | None:
        """If it asks for more shared memory: the kernel's limit, and the bytes."""
        match call:
            case syntax.Call("cudaFuncSetAttribute", (syntax.Name(name), which, nbytes)) if (
                self.library == "cupy" and show(which).endswith("MaxDynamicSharedMemorySize")
            ):
                return f"{self._kernel(name)}.max_dynamic_shared_size_bytes", _tidy(self._expression(nbytes))
        return None

    def _launch(self, launch: syntax.Launch) -> list[str]:
        kernel = self.source.function(launch.kernel)
        if kernel is None or (kernel.template_parameters and (self.library == "pycuda" or not launch.template)):
            raise Declined(launch.kernel, "launch")
        name = self._kernel(launch.kernel + (f"<{', '.join(map(show, launch.template))}>" if launch.template else ""))
        types = map(self._typer.standard, self.source.parameter_types(kernel).values())
        if len(launch.arguments) != len(kernel.parameters):
            raise Declined(launch.kernel, "launch")
        values = ", ".join(map(self._argument, launch.arguments, types))
        grid, block = (_tidy(self._converted(each, Type("dim3"))) for each in launch.config[:2])
        shared = _tidy(self._expression(launch.config[2])) if len(launch.config) > 2 else "0"
        if self.library == "cupy":
            parts = [
                grid,
                block,
                f"({values},)" if len(launch.arguments) == 1 else f"({values})",
                f"shared_mem={shared}",
            ]
        else:
            parts = [values, f"grid={grid}", f"block={block}", f"shared={shared}"]
        parts = [*(parts[:-1] if shared == "0" else parts), "stream=stream"]
        return [f"{name}(", *(f"{_STEP}{each}," for each in parts), ")"]

    def _kernel(self, name: str) -> str:
        return self.kernels.setdefault(name, re.sub(r"\W+", "_", f"{name}_kernel").replace("_kernel_kernel", "_kernel"))

    def _argument(self, value: Expr, type: Type) -> str:
        while is_pointer(type) and isinstance(value, syntax.Cast):
            value = value.operand
        if type.name == "bool" or is_integer(type) or (type.name in ("float", "double") and not type.pointers):
            kind = "float" if is_floating(type) else "uint" if is_unsigned(type) else "int"
            dtype = "bool_" if type.name == "bool" else f"{kind}{8 * (size_of(type) or 0)}"
            return f"{self.numpy}.{dtype}({_tidy(self._expression(value))})"
        if isinstance(value, syntax.Name) and value.name in self.source.parameter_types(self.launcher):
            return _name(value.name)
        raise Declined(show(value), "parameter")

    def _converted(self, value: Expr, type: Type) -> str:
        text, was, to = self._expression(value), self._typer.of(value), self._typer.standard(type)
        if to.name == "dim3":
            return text if was and was.name == "dim3" else f"({text}, 1, 1)"
        if to.name == "bool":
            return text if was == to else f"bool({text})"
        if is_integer(to) and (size_of(to) or 0) >= 4 and is_floating(was):
            return f"int({text})"
        if is_pointer(to) or to.name == "auto" or is_floating(to) or (is_integer(to) and (size_of(to) or 0) >= 4):
            return text
        raise Declined(show(value), "host_code")

    def _expression(self, expr: Expr) -> str:
        """In brackets. A pointer is its address."""
        inner = self._expression
        match expr:
            case syntax.Literal(text) if (value := literal_value(text)) is not None:
                return repr(value)
            case syntax.Name(name) if name in self.source.constants and name not in self.source.parameter_types(
                self.launcher
            ):
                self._constants.setdefault(name, _tidy(inner(self.source.constants[name])))
                return name
            case syntax.Name(name) if name in self._typer.variables and name not in self.source.variables:
                return _ADDRESS[self.library].format(_name(name)) if is_pointer(self._typer.of(expr)) else _name(name)
            case syntax.Unary("-" | "!" | "~" as op, operand):
                return f"({_OPERATORS.get(op, op)}{inner(operand)})"
            case syntax.Binary(
                "||",
                syntax.Binary("==", call, syntax.Name("cudaSuccess")),
                syntax.Unary("!", syntax.Call("cudaGetLastError")),
            ) if request := self._request(call):
                return f"({' >= '.join(request)})"
            case syntax.Binary(op, left, right) if op != ",":
                return self._binary(op, left, right)
            case syntax.Conditional(test, then, otherwise):
                return f"({inner(then)} if {inner(test)} else {inner(otherwise)})"
            case syntax.Cast(type, operand):
                return self._converted(operand, type)
            case syntax.Member(base, "x" | "y" | "z" as axis) if self._typer.of(base) == Type("dim3"):
                return f"{inner(base)}[{'xyz'.index(axis)}]"
            case syntax.Call("dim3", sizes):
                return f"({', '.join([*(self._converted(each, Type('int')) for each in sizes), '1', '1', '1'][:3])})"
            case syntax.Call("min" | "max" | "std::min" | "std::max" as name, (a, b)):
                return f"{name[-3:]}({inner(a)}, {inner(b)})"
            case syntax.Call("sizeof", (what,)):
                type_ = self._typer.standard(what.type) if isinstance(what, syntax.TypeName) else self._typer.of(what)
                if size := size_of(type_):
                    return str(size)
        raise Declined(show(expr), "host_code")

    def _binary(self, op: str, left: Expr, right: Expr) -> str:
        (a, b), types = map(self._expression, (left, right)), [self._typer.of(left), self._typer.of(right)]
        if op in "+-" and any(map(is_pointer, types)):
            if not is_integer(types[1]) or not (size := types[0] and size_of(types[0].element)):
                raise Declined(f"{show(left)} {op} {show(right)}", "host_code")
            return f"({a} {op} {b} * {size})"
        if op in ("/", "%") and not any(map(is_floating, types)):
            if not all(map(is_integer, types)):
                raise Declined(f"{show(left)} {op} {show(right)}", "host_code")
            if "-" in re.sub(r"\+ \w+\) - 1\)", "", a):  # C++ rounds towards zero, which differs below it
                return f"int({a} / {b})" if op == "/" else f"({a} - int({a} / {b}) * {b})"
            op = op.replace("/", "//")
        result = self._typer.of(syntax.Binary(op, left, right))
        if op == "-" and is_unsigned(result) and not isinstance(right, syntax.Literal):
            return f"(({a} - {b}) % 2 ** {8 * (size_of(result) or 8)})"
        return f"({a} {_OPERATORS.get(op, op)} {b})"


def translated(program: Program, library: Library, numpy: str = "np") -> Translation:
    source = read(program.source)
    launcher = source.function(program.entry)
    if launcher is None or any(each.kind == "host" and each is not launcher for each in source.functions):
        raise Declined("a host function other than the entry point", "host_code")
    return Translation(source, launcher, library, numpy)


def objection(program: Program, library: Library, arch: str) -> str:
    """Why it cannot go back into the Python file."""
    try:
        translation = translated(program, library)
        assert translation.lines
    except Declined as part:
        return f"its launcher must become Python, so it may only compute, test and launch. This cannot: {part}"
    error = complaint(translation.device_code, arch, (STANDARD, *program.flags)) if library == "cupy" else ""
    return error and f"NVRTC, with which CuPy compiles, refuses it:\n{error}"


def _name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name in ("int", "float", "bool", "min", "max", "stream") else name


def _tidy(expression: str) -> str:
    return ast.unparse(ast.parse(expression))
