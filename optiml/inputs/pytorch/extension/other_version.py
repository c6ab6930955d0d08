"""Another version of an extension, as a candidate for the first one's launcher."""

from dataclasses import replace

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.records import Program
from optiml.inputs.kernel.sources import is_for_pytorch
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch.extension.form import Extension
from optiml.inputs.pytorch.extension.items import Item, split
from optiml.inputs.pytorch.extension.merge import is_plain, tainted_names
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
    has_launcher = first.launcher is not None and any(f"void {first.entry}(" in text for text in files.values())
    other = reduced(other, first.arch, first.entry if has_launcher else None)
    assert isinstance(other.form, Extension)
    old, new = (_pytorch_code(form, with_guards=has_launcher) for form in (first, other.form))
    if changed := next(
        (item for item in (*new, *old) if _words(old).count(item.words) != _words(new).count(item.words)), None
    ):
        what = f"`{min(changed.defines)}`" if changed.defines else "the file"
        raise UnsupportedError(f"it changes PyTorch code in {what}, and only kernels and their launches can be checked")
    return other.entry().program


def _pytorch_code(form: Extension, *, with_guards: bool) -> list[Item]:
    files = form.called | ({form.home: split(form.launcher.unguarded)} if form.launcher and not with_guards else {})
    tainted, items = tainted_names(files), (item for items in files.values() for item in items)
    return [item for item in items if not is_plain(item, tainted) and item.words[:2] != ("#", "include")]


def _words(items: list[Item]) -> list[tuple[str, ...]]:
    return [item.words for item in items]
