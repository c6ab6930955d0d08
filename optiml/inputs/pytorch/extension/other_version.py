"""Another version of an extension, as a candidate for the first one's launcher."""

from dataclasses import replace

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.records import Program
from optiml.inputs.kernel.sources import is_for_pytorch
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch.extension import torch_build
from optiml.inputs.pytorch.extension.form import Extension
from optiml.inputs.pytorch.extension.to_problem import reduced


def counterpart(given: Problem, problem: Problem, files: dict[str, str], main: str) -> Program:
    """`problem` is `given` reduced. PyTorch code is never run, so the two versions must have the same."""
    first = problem.form
    assert isinstance(first, Extension)
    if not is_for_pytorch(files, main):
        raise InputError("The original is a PyTorch extension, so the candidate must be one too.")
    headers = {name: text for name, text in given.files.items() if name != given.main}
    other = replace(given, files=headers | files, main=main)
    # A file that OptiML returned has the launcher in it already.
    has_launcher = first.launcher is not None and any(
        f"void {first.cut.whole.entry}(" in text for text in files.values()
    )
    other = reduced(other, first.cut.arch, first.cut.whole.entry if has_launcher else None)
    assert isinstance(other.form, Extension)
    old, new = (_pytorch_code(form, with_guards=has_launcher) for form in (first, other.form))
    if changed := [name for name in (*new, *old) if old.get(name) != new.get(name)]:
        raise UnsupportedError(
            f"it changes PyTorch code in `{changed[0]}`, and only kernels and their launches can be checked"
        )
    return other.entry().program


def _pytorch_code(form: Extension, *, with_guards: bool) -> dict[str, str]:
    sources = {name: text for name, text in form.cut.whole.files.items() if name != torch_build.PRELUDE}
    sources |= {form.home: form.launcher.unguarded} if form.launcher and not with_guards else {}
    unit = replace(form.unit, sources=sources)
    return {name: text for name, text in unit.definitions.items() if unit.foreign(text)}
