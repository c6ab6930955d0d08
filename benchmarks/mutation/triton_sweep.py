"""Does the checker refuse small faults in Triton functions?

    cd benchmarks && python -m mutation.triton_sweep [--device cuda] [--out DIR] [ENTRY ...]

Every mutant of each function and its kernel is tried. One counts if it runs on the timed workload. Each
outcome is stored as it comes, so a second call goes on where the first stopped.
"""

import argparse
import ast
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from workloads import RESULTS

from mutation import triton_edits
from mutation.mutants import BOUNDS, Mutant
from optiml.inputs.problem import read_problem
from optiml.languages.triton import language
from optiml.languages.triton.moves.splices import span, text_of
from optiml.languages.triton.script import Script, last_name, read
from optiml.runner.candidates import Refused
from optiml.runner.prepare import prepare
from optiml.verify.examiner import Examiner
from optiml.workers.machine import open_machine

EXAMPLE, KERNELS = (
    Path(__file__).parents[2] / "examples/triton/layers.py",
    Path(__file__).with_name("triton_kernels.py"),
)
CALLS = {
    "rms_norm": (EXAMPLE, {"x": "randn(8192, 4096)"}),
    "linear": (EXAMPLE, {"x": "randn(1024, 512, dtype=float16)", "w": "randn(512, 2048, dtype=float16)"}),
    "softmax": (KERNELS, {"x": "randn(8192, 4096)"}),
    "bias_gelu": (KERNELS, {"x": "randn(8192, 4096)", "bias": "randn(4096)"}),
    "embed": (KERNELS, {"table": "randn(32000, 1024)", "ids": "randint(0, 32000, (8192,))"}),
    **{entry: (triton_edits.SOURCE, args) for entry, args in triton_edits.CALLS.items()},
}
SWAPS = {ast.Add: "-", ast.Sub: "+", ast.BitAnd: "|"}


def mutants_of(script: Script, node: ast.AST) -> Iterator[Mutant]:
    def mutant(kind: str, part: ast.expr, text: str) -> Mutant:
        return Mutant(kind, *span(script, part), text)

    match node:
        case ast.Compare(left, [ast.Lt() | ast.Gt() as op], [right]):
            sign = BOUNDS["<" if isinstance(op, ast.Lt) else ">"]
            yield mutant("bound", node, f"{text_of(script, left)} {sign} {text_of(script, right)}")
        case ast.BinOp(left, op, right) if type(op) in SWAPS:
            yield mutant("operator", node, f"({text_of(script, left)}) {SWAPS[type(op)]} ({text_of(script, right)})")
        case ast.If(test):
            yield from (mutant("branch", test, value) for value in ("True", "False"))
        case ast.keyword("mask", value):
            yield mutant("mask", value, f"({text_of(script, value)}) | True")
        case ast.Constant(float() as value):
            yield mutant("constant", node, repr(value * 1.01 or 0.01))
        case ast.Constant(int() as value) if not isinstance(value, bool):
            yield mutant("constant", node, str(value - 1 if value > 1 else value + 1))
        case ast.Attribute(_, "int64" | "float32" as name):
            yield mutant(
                "type", node, text_of(script, node).replace(name, {"int64": "int32", "float32": "float16"}[name])
            )
        case ast.Call(func, [a, b]) if last_name(func) == "cdiv":
            yield mutant("bound", node, f"({text_of(script, a)} // {text_of(script, b)})")
        case ast.Call(ast.Name("float")):
            yield mutant("constant", node, "1e4")
        case ast.Call(ast.Attribute(tensor, "contiguous")):
            yield mutant("stride", node, text_of(script, tensor))
        case ast.Call(ast.Attribute(tensor, "stride"), [ast.Constant(axis)]):
            yield mutant("stride", node, "1" if axis else f"{text_of(script, tensor)}.shape[1]")


def outcome_of(examiner: Examiner, mutant: Mutant) -> tuple[str, str]:
    """The rules on edits are left out, since they would refuse many a mutant unseen."""
    exam = examiner.exam
    program = exam.task.subject.program.with_source(mutant.applied(exam.task.subject.program.source))
    try:
        built = language.build(exam.task, exam.original, program, examiner.workers)
    except Refused as reason:
        return "does not run", str(reason)
    verdict = examiner.screen(built)[0]
    if verdict.status == "passed" and not verdict.losses:
        verdict = language.examine(examiner, program, built)
    is_caught = verdict.status != "passed" or verdict.losses
    return "caught" if is_caught else "survived", verdict.reason or " ".join(verdict.losses.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", default=list(CALLS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS / "triton_mutants")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with open_machine(options.device, None, with_spare=False) as machine:
        for entry in options.entries:
            file, path = options.out / f"{entry}.json", CALLS[entry][0]
            rows, script = json.loads(file.read_text()) if file.exists() else {}, read(path.read_text())
            examiner = prepare(read_problem(*CALLS[entry], {"entry": entry}, 0, options.out), machine)
            code = (each for each in script.reached([script.functions[entry]]) if isinstance(each, ast.FunctionDef))
            nodes = (
                node
                for each in code
                for line in each.body
                if not isinstance(line, ast.Assert)
                for node in ast.walk(line)
            )
            for mutant in (each for node in nodes for each in mutants_of(script, node)):
                if (label := mutant.label(script.text)) not in rows:
                    rows[label] = outcome_of(examiner, mutant)
                    file.write_text(json.dumps(rows, indent=1))
            print(entry, dict(Counter(outcome for outcome, _ in rows.values())), flush=True)
            print("".join(f"  {label}\n" for label, row in rows.items() if row[0] == "survived"), end="", flush=True)


if __name__ == "__main__":
    main()
