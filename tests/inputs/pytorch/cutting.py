from pathlib import Path

from optiml.inputs.problem import read_problem
from optiml.inputs.pytorch.extension.to_problem import reduced


def cut(source, args=None, **task):
    return reduced(read_problem(source, args, task, 0, Path()), "90a")


def launcher_of(problem):
    return " ".join(problem.files[problem.main].partition("static void ")[2].split())


def patched(problem, *changes):
    program = problem.entry().program
    files = dict(program.files)
    for old, new in changes:
        assert any(old in text for text in files.values())
        files = {name: text.replace(old, new) for name, text in files.items()}
    return problem.form.patch_back(type(program)(files, program.main, program.entry, program.flags))
