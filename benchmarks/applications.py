"""Optimize the applications in apps/ one after another. On a GPU, their referee then checks and times the patches.

python benchmarks/applications.py --out FOLDER [--seconds S] [--kernel PATTERN] [NAME ...]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import optiml

APPS = Path(__file__).with_name("apps")


def main():
    apps = json.loads((APPS / "apps.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(apps))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--kernel", action="append")
    options = parser.parse_args()
    for name in options.names:
        commands = {"build": apps[name]["build"], "run": apps[name]["run"], "kernels": options.kernel}
        result = optiml.optimize(APPS / name, **commands, seconds=options.seconds, run_dir=options.out / name)
        (options.out / f"{name}.patch").write_text(result.diff)
        print(
            f"{name}: {result} in {result.cost['seconds']:.0f} s", *result.edits, result.no_gain, sep="\n  ", flush=True
        )
    if result.evidence == "measured":
        subprocess.run([sys.executable, APPS / "referee.py", *options.names, "--patches", options.out], check=True)


if __name__ == "__main__":
    main()
