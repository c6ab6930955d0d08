"""Finding the function to optimize."""

import ast
import contextlib
from collections.abc import Collection, Mapping

from optiml.core.errors import InputError
from optiml.core.options import listed, require_known
from optiml.core.records import Program
from optiml.inputs.problem import Problem
from optiml.languages.triton.script import Function, Script, is_kernel, last_name, parameters_of, read


def program_of(problem: Problem) -> Program:
    text, first = problem.files[problem.main], problem.workloads[0]
    entry = find_entry(read(text, problem.main), problem.options.entry, first if isinstance(first, Mapping) else ())
    return Program({problem.main: text}, problem.main, entry, language="triton")


def find_entry(script: Script, wanted: str | None, given: Collection[str]) -> str:
    """A function, or an autograd function's `Class.forward` or `Class.backward`, which runs both."""
    choices = entries_of(script)
    if wanted in script.kernels:
        users = [name for name in choices if script.kernels[wanted] in script.reached([_statement_of(script, name)])]
        advice = f"Pass entry={users[0]!r}" if users else "Add a function that allocates its results and launches it"
        raise InputError(f"`{wanted}` is a kernel, and an edit may change its launch too. {advice}.")
    if wanted is not None:
        aliases = {name: f"{owner}.forward" for name, owner in _applied(script).items()}
        aliases |= {name.partition(".")[0]: name for name in choices if "." in name}
        wanted = aliases.get(wanted, wanted)
        if wanted in script.functions and "." not in wanted and wanted not in choices:
            raise launches_nothing(wanted)
        require_known([wanted], choices, "entry")
        choices = [wanted]
    if not choices:
        raise InputError("No function of the file launches a Triton kernel. Give the file that has the launch.")
    whole = [name for name in choices if wanted or f"{name.partition('.')[0]}.backward" not in set(choices) - {name}]
    fitting = [name for name in whole if _fits(script, name, given)] or whole
    below = {name: script.reached([_statement_of(script, name)]) for name in fitting}
    outermost = [name for name in fitting if all(_statement_of(script, each) in below[name] for each in fitting)]
    if not outermost:
        raise InputError(f"There are several entry points: {listed(fitting)}. Choose one with entry=.")
    _require_fit(script, outermost[0], given)
    return outermost[0]


def defaults_of(program: Program) -> dict[str, object]:
    """The entry's plain defaults. Callers may pass other values, so tests treat them like any argument."""
    arguments = callers_function(read(program.source), program.entry).args
    pairs = [*zip(arguments.args[::-1], arguments.defaults[::-1], strict=False)]
    found: dict[str, object] = {}
    for parameter, default in (*pairs, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)):
        with contextlib.suppress(ValueError):
            if default and isinstance(value := ast.literal_eval(default), bool | int | float | str | None):
                found[parameter.arg] = value
    return found


def launches_nothing(entry: str) -> InputError:
    return InputError(f"`{entry}` launches no Triton kernel with these arguments, so there is nothing to optimize.")


def callers_function(script: Script, entry: str) -> Function:
    """The one that takes the arguments."""
    return script.functions[entry.replace(".backward", ".forward")]


def entries_of(script: Script) -> list[str]:
    def is_callable(name: str) -> bool:
        owner, _, method = name.partition(".")
        classes = (each for each in script.tree.body if isinstance(each, ast.ClassDef) and each.name == owner)
        bases = [base for each in classes for base in each.bases]
        return not method or (method in ("forward", "backward") and "Function" in map(last_name, bases))

    hosts = {name: each for name, each in script.functions.items() if not is_kernel(each) and is_callable(name)}
    imported = {name for name, path in script.imports.items() if path.split(".")[0] not in ("torch", "triton", "math")}
    return [name for name, each in hosts.items() if script.launches(each) or (imported and not script.kernels)]


def _applied(script: Script) -> dict[str, str]:
    """`name = Class.apply`."""
    assignments = (each for each in script.tree.body if isinstance(each, ast.Assign))
    return {
        ast.unparse(each.targets[0]): ast.unparse(each.value).removesuffix(".apply")
        for each in assignments
        if last_name(each.value) == "apply"
    }


def _statement_of(script: Script, entry: str) -> ast.stmt:
    return next(each for each in reversed(script.tree.body) if getattr(each, "name", "") == entry.partition(".")[0])


def parameters(script: Script, entry: str) -> tuple[list[str], list[str]]:
    """All, and those without a default."""
    function = callers_function(script, entry)
    arguments, has_context = (
        function.args,
        "." in entry and f"{entry.split('.')[0]}.setup_context" not in script.functions,
    )
    positional = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    needed = positional[: len(positional) - len(arguments.defaults)]
    needed += [
        each.arg for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default
    ]
    return parameters_of(function)[has_context:], needed[has_context:]


def _fits(script: Script, entry: str, given: Collection[str]) -> bool:
    names, needed = parameters(script, entry)
    return set(needed) <= set(given) <= set(names)


def _require_fit(script: Script, entry: str, given: Collection[str]) -> None:
    names, needed = parameters(script, entry)
    if not callers_function(script, entry).args.kwarg:
        require_known(given, names, f"argument of `{entry}`")
    if missing := [name for name in needed if name not in given]:
        raise InputError(
            f"Give {', '.join(f'`{name}`' for name in missing)} in args: a Python function does not say what it takes. "
            "A tensor may be a torch tensor, an array, or text such as 'randn(8192, 4096, dtype=float16)'."
        )
