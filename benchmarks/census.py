"""How far the reader and the rewrites reach: python -m benchmarks.census FOLDER --out FILE [--share 0.3] [--compile].

The kernels are those that nvcc compiles from each .cu file under the folder, with the -I, -D and -std of the Makefile
beside it. A template counts once. One is read if it is found and no statement of it is opaque, but for inline PTX.
A rewrite is structural if it changes which thread does what, where data is kept, or how often a value is computed.
`--share` takes a seeded sample of the folder's programs, and `--compile` builds one structural offer of each file.
FILE gets a line for each source, and a later call goes on from there: `--seconds` ends a call early.
"""

import argparse
import contextlib
import json
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from optiml.core.errors import OptimlError
from optiml.core.records import Program, Terms
from optiml.inputs.kernel.sources import read_sources
from optiml.rewrites.catalogue import REWRITES
from optiml.rewrites.driver import legal_views
from optiml.rewrites.rewrite import KernelRewrite
from optiml.source.declined import Declined
from optiml.source.joined_files import joined, separated
from optiml.source.kernel import Kernel, Unit, domain_of
from optiml.source.kernel.phases import phases_of
from optiml.source.syntax import Opaque
from optiml.source.trees import find
from optiml.toolchain.build import source_name
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.cards import card_named
from optiml.toolchain.find import toolchain

SECONDS_A_KERNEL = 5
KNOBS = {"alternatives", "block_shape", "constants", "launch_bounds", "restrict", "unroll"}
ARITHMETIC = {"divisors", "intrinsics", "round_near_zero", "single_precision", "specialise", "wide_sums"}
STRUCTURAL = {each.name for each in REWRITES if isinstance(each, KernelRewrite)} - KNOBS - ARITHMETIC


def flags_for(path, top):
    folder = next((each for each in path.parents if (each / "Makefile").exists() or each == top), top)
    makefile = (folder / "Makefile").read_text(errors="replace") if (folder / "Makefile").exists() else ""
    unconditional = re.sub(r"(?ms)^\s*if.*?^\s*endif|#.*?$", "", makefile)
    flags = re.findall(r"(?<!\S)(?:-[ID][^\s$\\\"']+|--?std=\S+|--expt-\S+|--extended-lambda)(?!\S)", unconditional)
    return [f"-I{(folder / flag[2:]).resolve()}" if flag.startswith("-I") else flag for flag in dict.fromkeys(flags)]


def nvcc(path, flags):
    return [str(toolchain().nvcc), "-ptx", "-arch=sm_90", "-w", "-Xcicc=-O0", *flags, str(path), "-o", "unit.ptx"]


def compiled_kernels(path, flags):
    command = nvcc(path, flags)

    def make(folder):
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
        ptx = folder / "unit.ptx"
        (folder / "kernels").write_text(" ".join(re.findall(r"\.entry (\w+)", ptx.read_text() if ptx.exists() else "")))
        ptx.unlink(missing_ok=True)

    symbols = (cached_folder((command, path.read_bytes()), make) / "kernels").read_text().split()
    return sorted({source_name(each) for each in symbols if not re.match(r"_ZN(3cub|6thrust)", each)})


def too_slow(*_):
    raise TimeoutError


@contextlib.contextmanager
def time_limit():
    """In processor time, so that other load changes nothing."""
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_A_KERNEL)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def refusal_of(kernel):
    """What kept it from having a domain; "" for nothing."""
    try:
        with time_limit():
            (phases_of if kernel.scope.obstacle else domain_of)(kernel)
            return "has a domain of phases:" if kernel.scope.obstacle else ""
    except Exception as error:
        return f"{getattr(error, 'code', type(error).__name__)}: {error}"


def offers_of(kernel):
    """By rewrite, the view of the kernel and the settings of its most promising move."""
    found = {}
    with contextlib.suppress(TimeoutError), time_limit():
        for rewrite in [each for each in REWRITES if each.name in STRUCTURAL | ARITHMETIC]:
            try:
                moves = [
                    (view, option) for view, options in legal_views(rewrite, kernel).values() for option in options
                ]
            except TimeoutError:
                raise
            except Exception as error:  # the search loses a rewrite that fails as it does one that declines
                moves = []
                if not isinstance(error, Declined):
                    print(f"{rewrite.name} failed on {kernel.name}: {error!r}", file=sys.stderr)
            if moves:
                view, best = max(moves, key=lambda move: move[1].prior)
                found[rewrite] = (view, best.settings)
    return found


def build_error(program, rewrite, view, settings, flags):
    try:
        edited = separated(program, rewrite.transform(view, settings))
    except Exception as error:
        return f"{'declined' if isinstance(error, Declined) else 'failed'} when applied: {error}"
    with tempfile.TemporaryDirectory() as folder:
        for name, text in edited.files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, errors="surrogateescape")
        done = subprocess.run(nvcc(edited.main, [*edited.flags, *flags]), cwd=folder, capture_output=True, check=False)
    return done.stderr.decode(errors="replace")[:300] if done.returncode else ""


def survey(path, top, compiles):
    flags = flags_for(path, top)
    if not (names := compiled_kernels(path, flags)):
        return {}
    unread = {"opaque": "not found", "refusal": "not_found", "offers": []}
    try:
        sources = read_sources(path, flags)
        program = Program(sources.files, sources.main, "", sources.flags)
        unit = Unit(joined(program), "main", Terms(card_named("H100")))
    except OptimlError as error:
        return dict.fromkeys(names, unread | {"opaque": str(error)[:80]})
    rows, structural, words = {}, [], set(re.findall(r"\w+", unit.text))
    for name in [name for name in names if name in words or not name.startswith("_")]:
        rows[name] = unread
        if function := next((each for each in unit.source.overloads(name) if each.kind == "global"), None):
            opaque = [s.text for s in find(unit.source.body(function), Opaque) if not re.match(r"_*asm", s.text)]
            kernel = Kernel(unit, function)
            refusal, offers = refusal_of(kernel), offers_of(kernel)
            rows[name] = {"opaque": "".join(opaque[:1])[:80], "refusal": refusal, "offers": [r.name for r in offers]}
            structural += [(name, rewrite, *move) for rewrite, move in offers.items() if rewrite.name in STRUCTURAL]
    if compiles and structural:
        name, rewrite, view, settings = random.Random(str(path.relative_to(top))).choice(structural)
        rows[name] |= {"built": rewrite.name, "error": build_error(program, rewrite, view, settings, flags)}
    return rows


def report(kernels):
    reasons = Counter(row["refusal"].partition(":")[0] or "has a domain" for row in kernels)
    counts = {"is read": sum(not row["opaque"] for row in kernels), **dict(reasons.most_common())}
    for what, kinds in [("a structural rewrite", STRUCTURAL), ("that, or arithmetic", STRUCTURAL | ARITHMETIC)]:
        counts[f"is offered {what}"] = sum(not kinds.isdisjoint(row["offers"]) for row in kernels)
    counts |= dict(Counter(f"`{name}`" for row in kernels for name in row["offers"]).most_common())
    for what, count in counts.items():
        print(f"| {what} | {count} | {count / len(kernels):.1%} |")
    if errors := [row["error"] for row in kernels if "built" in row]:
        print(f"{errors.count('')} of {len(errors)} drawn offers compile")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true")
    options, start = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGVTALRM, too_slow)
    top = options.folder.resolve()
    done = dict(map(json.loads, options.out.read_text().splitlines())) if options.out.exists() else {}
    programs = sorted(each for each in top.iterdir() if each.is_dir())
    drawn = random.Random(options.seed).sample(programs, round(options.share * len(programs)))
    paths = [path for program in drawn for path in sorted(program.rglob("*.cu"))]
    with options.out.open("a") as out:
        for path in paths:
            if (name := str(path.relative_to(top))) not in done and time.monotonic() - start < options.seconds:
                done[name] = survey(path, top, options.compile)
                print(json.dumps([name, done[name]]), file=out, flush=True)
    # A file that another includes, or a header that several do, counts once for its program.
    kernels = {(file.split("/")[0], name): row for file, found in done.items() for name, row in found.items()}
    print(f"{len(done)} of {len(paths)} files, {len(kernels)} kernels")
    report(list(kernels.values()))


if __name__ == "__main__":
    main()
