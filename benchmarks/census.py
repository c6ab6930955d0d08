"""How many kernels are read, and have a domain: python -m benchmarks.census FOLDER --out FILE [--seconds 200].

The kernels are those that nvcc compiles from each .cu file under the folder, with the -I, -D and -std of the Makefile
beside it. A template counts once. One is read if it is found and no statement of it is opaque, but for inline PTX.
FILE gets a line for each source, and a later call goes on from there.
"""

import argparse
import json
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

from optiml.core.errors import OptimlError
from optiml.core.records import Program, Terms
from optiml.inputs.kernel.sources import read_sources
from optiml.source.joined_files import joined
from optiml.source.kernel import Kernel, Unit, domain_of
from optiml.source.kernel.phases import phases_of
from optiml.source.syntax import Opaque
from optiml.source.trees import find
from optiml.toolchain.build import source_name
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.cards import card_named
from optiml.toolchain.find import toolchain

SECONDS_A_KERNEL = 5


def flags_for(path, top):
    folder = next((each for each in path.parents if (each / "Makefile").exists() or each == top), top)
    makefile = (folder / "Makefile").read_text(errors="replace") if (folder / "Makefile").exists() else ""
    unconditional = re.sub(r"(?ms)^\s*if.*?^\s*endif|#.*?$", "", makefile)
    flags = re.findall(r"(?<!\S)(?:-[ID][^\s$\\\"']+|--?std=\S+|--expt-\S+|--extended-lambda)(?!\S)", unconditional)
    return [f"-I{(folder / flag[2:]).resolve()}" if flag.startswith("-I") else flag for flag in dict.fromkeys(flags)]


def compiled_kernels(path, flags):
    command = [str(toolchain().nvcc), "-ptx", "-arch=sm_90", "-w", "-Xcicc=-O0", *flags, str(path), "-o", "unit.ptx"]

    def make(folder):
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
        ptx = folder / "unit.ptx"
        (folder / "kernels").write_text(" ".join(re.findall(r"\.entry (\w+)", ptx.read_text() if ptx.exists() else "")))
        ptx.unlink(missing_ok=True)

    symbols = (cached_folder((command, path.read_bytes()), make) / "kernels").read_text().split()
    return sorted({source_name(each) for each in symbols if not re.match(r"_ZN(3cub|6thrust)", each)})


def outcome(unit, name):
    """What kept it from being read, and from having a domain; "" for nothing."""
    function = next((each for each in unit.source.overloads(name) if each.kind == "global"), None)
    if function is None:
        return "not found", "not_found"
    opaque = [each.text for each in find(unit.source.body(function), Opaque) if not re.match(r"_*asm", each.text)]
    signal.alarm(SECONDS_A_KERNEL)
    try:
        kernel = Kernel(unit, function)
        (phases_of if kernel.scope.obstacle else domain_of)(kernel)
        refusal = "has a domain of phases:" if kernel.scope.obstacle else ""
    except Exception as error:
        refusal = f"{getattr(error, 'code', type(error).__name__)}: {error}"
    signal.alarm(0)
    return "".join(opaque[:1])[:80], refusal


def survey(path, top):
    flags = flags_for(path, top)
    if not (names := compiled_kernels(path, flags)):
        return {}
    try:
        sources = read_sources(path, flags)
        unit = Unit(joined(Program(sources.files, sources.main, "", sources.flags)), "main", Terms(card_named("H100")))
        words = set(re.findall(r"\w+", unit.text))
        return {name: outcome(unit, name) for name in names if name in words or not name.startswith("_")}
    except OptimlError as error:
        return dict.fromkeys(names, (str(error)[:80], "not_found"))


def too_slow(*_):
    raise TimeoutError


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    options, start = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGALRM, too_slow)
    top = options.folder.resolve()
    done = dict(map(json.loads, options.out.read_text().splitlines())) if options.out.exists() else {}
    paths = sorted(top.rglob("*.cu"))
    with options.out.open("a") as out:
        for path in paths:
            if (name := str(path.relative_to(top))) not in done and time.monotonic() - start < options.seconds:
                done[name] = survey(path, top)
                print(json.dumps([name, done[name]]), file=out, flush=True)
    # A file that another includes, or a header that several do, counts once for its program.
    kernels = {(file.split("/")[0], name): row for file, found in done.items() for name, row in found.items()}
    reasons = Counter(refusal.partition(":")[0] or "has a domain" for _, refusal in kernels.values())
    print(f"{len(done)} of {len(paths)} files, {len(kernels)} kernels")
    for what, count in [("is read", sum(not opaque for opaque, _ in kernels.values())), *reasons.most_common()]:
        print(f"| {what} | {count} | {count / len(kernels):.1%} |")


if __name__ == "__main__":
    main()
