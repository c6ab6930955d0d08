"""Whether printed kernels mean what was read: python -m benchmarks.round_trip FOLDER --out FILE [--share 0.3].

Each kernel and device function of a file is replaced by the print of its syntax tree, and both forms are compiled
without optimisation. The PTX of those that differ is left beside FILE to be read: a switch, a lambda or a method that
was lowered changes it too. A later call goes on where FILE ends.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.census import compiled_kernels, flags_for, nvcc
from optiml.core.errors import OptimlError
from optiml.core.records import Program
from optiml.inputs.kernel.sources import read_sources
from optiml.source import read
from optiml.source.edits import Splice, splice
from optiml.source.joined_files import joined, separated
from optiml.source.printer import show_body

_PLACES = re.compile(r"(?m)^\s*(//|\.(loc|file)|\.global .*\$str|\.global .*__unnamed).*\n|_[0-9a-f]{8}_\w+")


def printed(program):
    source = read(joined(program))
    own = [each for each in source.functions if each.kind != "host"]
    bodies = [Splice(each.body_span, f"{{\n{show_body(source.body(each), depth=1)}\n}}") for each in own]
    return separated(program, splice(source.text, bodies))


def ptx_of(program, flags):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in program.files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, errors="surrogateescape")
        done = subprocess.run(
            nvcc(program.main, [*program.flags, *flags]), cwd=folder, capture_output=True, check=False
        )
        if done.returncode:
            return f"error\n{done.stderr.decode(errors='replace')}"
        return _PLACES.sub("", Path(folder, "unit.ptx").read_text())


def outcome(path, top, keep):
    flags = [*flags_for(path, top), "-DNDEBUG"]
    if not compiled_kernels(path, flags[:-1]):
        return "no kernel"
    try:
        sources = read_sources(path, flags[:-1])
        program = Program(sources.files, sources.main, "", sources.flags)
        before, after = ptx_of(program, flags), ptx_of(printed(program), flags)
    except OptimlError:
        return "not read"
    if before == after:
        return "the same PTX"
    for text, ending in ((before, "before"), (after, "after")):
        keep.with_name(f"{keep.name}.{ending}").write_text(text)
    return "does not compile" if after.startswith("error") else "other PTX"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--share", type=float, default=1)
    options, start = parser.parse_args(), time.monotonic()
    top, log = options.folder.resolve(), options.out
    done = dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}
    programs = sorted(each for each in top.iterdir() if each.is_dir())
    for program in random.Random(0).sample(programs, round(options.share * len(programs))):
        for path in sorted(program.rglob("*.cu")):
            if (name := str(path.relative_to(top))) not in done and time.monotonic() - start < options.seconds:
                done[name] = outcome(path, top, log.with_name(name.replace("/", "_")))
                with log.open("a") as out:
                    print(json.dumps([name, done[name]]), file=out)
    print(*(f"{what}: {count}" for what, count in Counter(done.values()).most_common()), sep="\n")


if __name__ == "__main__":
    main()
