"""Of a file's top level, only what the entry needs is run, since nothing keeps the rest from the user's files."""

import pytest

from optiml.languages.triton.script import read

HEAD = """import os, shutil, sys, torch, triton
from os import environ
from pathlib import Path
SIZES, OUT = {}, Path("out")
def entry(x):
    return SIZES[x], OUT
def start():
    open("log", "w")
"""


def is_run(statement):
    script = read(HEAD + statement)
    return script.tree.body[-1] in script.needed_for("entry")


@pytest.mark.parametrize(
    "statement",
    [
        "shutil.rmtree('checkpoints')",
        "os.remove('log')",
        "torch.save(SIZES, 'sizes.pt')",
        "OUT.write_text('')",
        "start()",
        "with open('log', 'w'): pass",
        "log = open('log', 'w')",
        "for name in os.listdir(): os.remove(name)",
        "for n in (1, 2):\n    SIZES[n] = n\n    os.remove('log')",
        "if OUT.exists(): shutil.rmtree(OUT)",
    ],
)
def test_what_may_write_a_file_is_not_run(statement):
    assert not is_run(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "sys.path.insert(0, '..')",
        "environ['MODE'] = 'fast'",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.set_default_dtype(torch.half)",
        "triton.set_allocator(start)",
        "SIZES.update(a=1)",
        "entry.is_builtin = True",
        "for n in (1, 2):\n    twice = 2 * n\n    if n: SIZES[n] = twice",
        "from math import *",
    ],
)
def test_settings_and_the_entrys_tables_are_set_up(statement):
    assert is_run(statement)
