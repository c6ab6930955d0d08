"""From the Python file to a problem with a bare kernel, and back."""

import ast
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.core.python_text import span_in
from optiml.core.records import Program, Verdict
from optiml.inputs.problem import Problem
from optiml.inputs.raw_kernels.python_launcher import STANDARD, Translation, translated
from optiml.inputs.raw_kernels.sites import Site, called, keyword_of, site_in
from optiml.source import read
from optiml.source.edits import Splice, line_start, margin, splice

_CUPY_FLAGS = ("--ftz=true",)  # which it gives every kernel
_SETTING = (
    "The kernels go back into a string of {}, and the entry point is translated to Python. So write no other host "
    "function, and in the entry point only compute sizes, test sizes and addresses, and launch. No loops or CUDA calls."
)
_NAMES = {"cupy": "CuPy, which compiles with NVRTC and has no host headers", "pycuda": "PyCUDA"}


@dataclass(frozen=True)
class RawKernel:
    given: dict[str, str]
    site: Site
    original: Program

    def patch_back(self, program: Program) -> dict[str, str]:
        main, site, numpy = self.original.main, self.site, _numpy_in(self.given[self.original.main])
        before, after = (translated(each, site.library, numpy or "np") for each in (self.original, program))
        if program == self.original:
            return self.given
        python = site.inline.with_source(f"{after.device_code}\n")
        if after.lines != before.lines or before.kernels != after.kernels:
            python = _with_launcher(site_in(python, main, site.name), after, needs_numpy=not numpy)
        return self.given | {main: python}

    def confirm(self, files: dict[str, str]) -> Verdict:
        note = "Its launcher was tested as C++, and then translated. OptiML did not run the Python file."
        return Verdict("passed", notes=(note,))


def reduce(problem: Problem) -> Problem:
    site = site_in(problem.files[problem.main], problem.main, problem.options.entry)
    inline, options = site.inline, problem.options
    if shared := next((each for each in inline.pieces if each.is_shared), None):
        line = inline.python.count("\n", 0, shared.span[0]) + 1
        raise InputError(f"The file uses the string on line {line} elsewhere too. Give `{site.name}` one of its own.")
    kernel = read(inline.source).function(site.name)
    if kernel is None or len(kernel.parameters) != len(site.arguments):
        raise InputError(
            f"The string has no kernel `{site.name}` with the {len(site.arguments)} arguments of its launch."
        )
    scalars = {
        p.name: value for p, value in zip(kernel.parameters, site.arguments, strict=True) if "*" not in p.type_text
    }
    found = site.geometry(scalars)
    if unknown := [
        name for name in ("grid", "block", "shared_bytes") if name not in found and not getattr(options, name)
    ]:
        raise InputError(
            f"The launch on line {site.launch.lineno} does not follow from the kernel's arguments alone. Pass "
            f"{unknown[0]}= to say what it is; it may be a formula in those, such as '(n + 255) / 256'."
        )
    geometry: dict = {name: getattr(options, name) or found[name] for name in ("grid", "block", "shared_bytes")}
    geometry["block"] = tuple(map(int, geometry["block"]))
    flags = (*(_CUPY_FLAGS if site.library == "cupy" else ()), *inline.flags, *options.flags)
    constants = {name: value for name, node in scalars.items() if (value := site.value_of(node)) is not None}
    reduced = replace(
        problem,
        files={problem.main: inline.source},
        args=[{**constants, **each} if isinstance(each, Mapping) else each for each in problem.workloads],
        options=replace(options, entry=site.name, flags=flags, **geometry),
        origin=replace(problem.origin, library=site.library, targets=("native",)),
        setting=_SETTING.format(_NAMES[site.library]),
    )
    return replace(reduced, form=RawKernel(problem.files, site, reduced.entry().program))


def _numpy_in(python: str) -> str:
    found = re.search(r"(?m)^import numpy(?: as (\w+))?$", python)
    return (found[1] or "numpy") if found else ""


def _with_launcher(site: Site, translation: Translation, *, needs_numpy: bool) -> str:
    python = site.reader.python
    span = functools.partial(span_in, python)

    def text(node: ast.expr) -> str:
        return python[slice(*span(node))]

    indent, edits = margin(python, span(site.statement)[0]), []
    templates = [name for name in translation.kernels if "<" in name]
    old_options, old_names = (keyword_of(site.constructor, each) for each in ("options", "name_expressions"))
    changed = (
        {}
        if site.library == "pycuda"
        else {"options": f'({f"*{text(old_options)}, " if old_options else ""}"{STANDARD}",)'}
    )
    changed |= (
        {"name_expressions": f"[{f'*{text(old_names)}, ' if old_names else ''}{str(templates)[1:]}"}
        if templates
        else {}
    )
    others = [
        f"{each.arg}={text(each.value)}"
        for each in site.constructor.keywords
        if each.arg not in (*changed, "code", "name")
    ]
    library = text(site.constructor.func).replace("RawKernel", "RawModule")
    module = f"{library}({', '.join([f'code={text(site.code)}', *others, *(f'{k}={v}' for k, v in changed.items())])})"
    lines = []
    if called(site.constructor) == "RawKernel" or site.constructor in ast.walk(site.statement):
        owner = f"{site.name}_module"
        lines.append(f"{owner} = {module if changed else text(site.constructor)}")
    else:
        owner = ast.unparse(site.statement.value).rpartition(".get_function")[0]
        edits += [Splice(span(site.constructor), module)] if changed else []
    lines += [f'{name} = {owner}.get_function("{kernel}")' for kernel, name in translation.kernels.items()]
    gap = ["", ""] if not indent else [""]
    definition = "\n".join(line and indent + line for line in (*lines, *gap, *translation.lines))
    edits.append(Splice(span(site.statement), definition.lstrip()))
    stream = keyword_of(site.launch, "stream")
    values = [*map(text, site.arguments), *([f"stream={text(stream)}"] if stream else [])]
    edits.append(Splice(span(site.launch), f"{translation.launcher.name}({', '.join(values)})"))
    first = line_start(python, re.search(r"(?m)^\s*(import|from) (cupy|pycuda)", python).end())  # type: ignore[union-attr]
    imports = [Splice((first, first), f"{margin(python, first)}import numpy as np\n")] if needs_numpy else []
    return splice(python, [*imports, *edits])
