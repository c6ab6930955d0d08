"""Running a version of the user's file as its module, and calling its entry."""

import ast
import contextvars
import functools
import importlib
import inspect
import linecache
import sys
import traceback
import types
from pathlib import Path
from typing import Any

import torch
from triton.compiler.errors import CompilationError

from optiml.core.records import Program
from optiml.languages.triton.script import is_kernel, read

_TOOK = "_optiml_took"
_MOST_CHARACTERS = 1500


class Loaded:
    def __init__(self, program: Program, root: str) -> None:
        self.program, self.context = program, contextvars.Context()  # which holds Triton's allocator
        self.taken: set[int] = set()  # the host code's branches, by their places in the script's list
        self._root, self._module = root, None

    def entry(self) -> Any:
        """A function, or the class of an autograd function. The first call runs the file."""
        text, name = self.program.source, self.program.main
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)  # Triton reads kernels there
        self._module = self._module or self._run()
        return getattr(self._module, self.program.entry.split(".")[0])

    def _run(self) -> Any:
        package = _imported_package(Path(self._root), self.program.main) if self._root else ""
        name = f"{package}.{Path(self.program.main).stem}".lstrip(".")
        module = types.ModuleType(name)
        vars(module).update(
            {"__package__": package, "__file__": str(Path(self._root, self.program.main)), _TOOK: self.taken.add}
        )
        sys.modules.setdefault(name, module)  # as dataclasses expect
        exec(compile(_marked(self.program), self.program.main, "exec", dont_inherit=True), vars(module))
        return module


@functools.lru_cache(16)
def loaded(text: str, main: str, entry: str, root: str, variant: str) -> Loaded:
    """Each `variant` gets a module of its own, since wrappers remember the kernels that they launched."""
    return Loaded(Program({main: text}, main, entry), root)


def _imported_package(root: Path, main: str) -> str:
    """With the folder that holds it, or else the file, among those that imports search. An application's is too."""
    folder, parts = (root / main).parent, list[str]()
    while (folder / "__init__.py").is_file():
        folder, parts = folder.parent, [folder.name, *parts]
    sys.path[:0] = [
        str(each) for each in dict.fromkeys([folder, *([root] if "/" in main else [])]) if str(each) not in sys.path
    ]
    return importlib.import_module(".".join(parts)).__name__ if parts else ""


def _marked(program: Program) -> ast.Module:
    """What the entry needs of the file, with a call at the start of each branch of its host code."""
    script = read.__wrapped__(program.source)  # a tree of its own
    needed = script.needed_for(program.entry)
    for index, branch in enumerate(script.branches):
        if not is_kernel(branch.owner):
            mark = ast.Expr(ast.Call(ast.Name(_TOOK, ast.Load()), [ast.Constant(index)], []))
            branch.body.insert(0, ast.copy_location(mark, branch.body[0]))
    return ast.fix_missing_locations(ast.Module(needed, []))


class _Context(torch.autograd.function.FunctionCtx):
    needs_input_grad: tuple[bool, ...]

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(getattr(self, "to_save", ()))


def forward(function: Any, arguments: dict[str, Any]) -> tuple[Any, _Context, list[str]]:
    """Of an autograd function, without the engine: its results, its context, and the names of its parameters."""
    context, is_apart = _Context(), function.setup_context is not torch.autograd.Function.setup_context
    bound = inspect.signature(function.forward).bind(*([] if is_apart else [context]), **arguments)
    bound.apply_defaults()
    inputs = {name: value for name, value in bound.arguments.items() if value is not context}
    context.needs_input_grad = tuple(torch.is_tensor(each) and each.is_floating_point() for each in inputs.values())
    for each, needs_grad in zip(inputs.values(), context.needs_input_grad, strict=True):
        if needs_grad:
            each.requires_grad_()
    results = function.forward(*bound.args, **bound.kwargs)
    if is_apart:
        function.setup_context(context, bound.args, results)
    return results, context, list(inputs)


def line_in(main: str) -> int:
    """The line of the user's file that is running."""
    return next((line for frame, line in traceback.walk_stack(sys._getframe()) if frame.f_code.co_filename == main), 0)


def explained(error: BaseException, program: Program) -> str:
    """With the line of the user's file, which for a kernel that does not compile is in the kernel."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == program.main]
    words = f"{type(error).__name__}: {error}"
    while isinstance(error, CompilationError):
        start = program.source.find(error.src or "\0")
        lines += [program.source.count("\n", 0, start) + getattr(error.node, "lineno", 1)] if start >= 0 else []
        words = f"Triton cannot compile it: {error.error_message or error.__cause__ or ''}"
        error = error.__cause__ or Exception()
    return (f"{program.main}:{lines[-1]}: " if lines else "") + words.removesuffix(": ")[:_MOST_CHARACTERS]
