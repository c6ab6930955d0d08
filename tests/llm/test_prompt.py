from dataclasses import replace

import pytest

from optiml.core.records import (
    Attempt,
    Bottleneck,
    Brief,
    Diagnosis,
    Edit,
    HotLine,
    KernelProfile,
    KernelResources,
    Profile,
    Program,
    Terms,
)
from optiml.llm import prompt
from optiml.toolchain.cards import CARDS

SOURCE = "__global__ void scale(float* x) {\n    x[32 * threadIdx.x] *= 2;  // {{ braces }}\n}\nvoid solve(float* x);\n"
PROGRAM = Program({"scale.cu": SOURCE}, "scale.cu", "solve", ("-DWIDE",))
TERMS = Terms(
    CARDS["H100"],
    ({"N": 4096, "a": 0.5},),
    {"x": "input, float32[N]"},
    assume=("N % 4 == 0",),
    setting="It takes 9% of the time.",
)
LINES = (
    HotLine("/build/scale.cu", 2, "excess_sectors", 0.9, ("STG.E [R2], R5",)),
    HotLine("mma.hpp", 2, "stalls", 0.1),
)
BOTTLENECKS = (
    Bottleneck("uncoalesced", "scale", 0.8, "32.0 sectors per load request.", LINES),
    Bottleneck("launch", "", 0.2, "The host waits."),
)
BRIEF = Brief(
    PROGRAM,
    TERMS,
    "algorithm",
    milliseconds=2.5,
    diagnosis=Diagnosis("ncu", BOTTLENECKS, {"scale": 0.75, "finish": 0.25}, floor_ms=0.125),
    resources=(KernelResources("_Z5scalePf", "scale", 40, 0, 16, 16),),
    path=(Attempt("Wider blocks", "1.2x faster"),),
    siblings=(Attempt("Unrolling", "no gain"),),
)


def text(brief=BRIEF, **changes):
    return prompt(replace(brief, **changes))


@pytest.mark.parametrize(
    "words",
    [
        SOURCE,
        "-DWIDE",
        "132 SMs",
        "It takes 9% of the time.",
        "N = 4096, a = 0.5",
        "`x`: input, float32[N]",
        "`N % 4 == 0`",
        "2.5 ms (measured)",
        "20.0x the roofline",
        "`finish` 25%",
        "32.0 sectors per load request",
        "90% of the excess sectors: `x[32 * threadIdx.x] *= 2;",
        "above all in `STG.E [R2], R5`",
        "with a cold L2",
        "40 registers",
        "Wider blocks: 1.2x faster",
        "Unrolling: no gain",
        "Strategy: ",
        "constexpr",
    ],
)
def test_the_prompt_carries_all_of_the_brief(words):
    assert words in text()


def test_a_line_outside_the_program_is_not_quoted():
    assert "mma.hpp" not in text()


@pytest.mark.parametrize("size", ["algorithm", "patch", "constants"])
def test_what_is_unknown_goes_unmentioned(size):
    bare = text(Brief(PROGRAM, Terms(CARDS["T4"]), size))
    assert not [word for word in ("None", "How it runs", "tried\n", "workload\n", "\n\n\n") if word in bare]


def test_concurrent_requests_differ():
    assert len({text(ordinal=ordinal) for ordinal in range(12)}) == 12
    assert "bottleneck `uncoalesced` in `scale`" in text(size="patch")
    assert "bottleneck `launch`," in text(size="patch", ordinal=3)


def test_only_what_the_card_has_and_the_checker_can_run_is_offered():
    assert "`wgmma` (" in text()
    assert "cp.async" not in text(terms=replace(TERMS, card=CARDS["T4"]))
    assert "`tcgen05` (" not in text(evidence="predicted", terms=replace(TERMS, card=CARDS["B200"]))


def test_properties_are_demanded_or_waived():
    kept = text(terms=replace(TERMS, aliases=(("x", "y"),)))
    assert "Determinism:" in kept and "both `x` and `y`" in kept
    waived = text(terms=replace(TERMS, keep=("alignment",)))
    assert "Alignment:" in waived and "Determinism:" not in waived and "You may let rounding vary" in waived


@pytest.mark.parametrize(
    ("precision", "words"), [("exact", "same bits as"), ("same", "no half"), ("fast", "is enough")]
)
def test_the_precision_is_explained(precision, words):
    assert words in text(terms=replace(TERMS, precision=precision))


def test_a_repair_shows_the_plan_the_attempt_and_the_error():
    broken = Edit(PROGRAM.with_source("void solve(flaot* x);"), "Vector loads", "Fewer requests.")
    repair = text(broken=broken, error='identifier "flaot" is undefined\n' + "more\n" * 10_000)
    for words in ("Vector loads", "void solve(flaot* x);", '"flaot" is undefined', "changes apply to it"):
        assert words in repair
    assert "Be bold" not in repair and "threadIdx" not in repair
    assert len(repair) < len(text())


def test_the_repair_of_a_wrong_result_adds_only_what_the_attempt_replaced():
    lines = [f"int line_{number} = {number};" for number in range(100)]
    working = PROGRAM.with_source("\n".join(lines))
    broken = Edit(working.with_source(working.source.replace("= 50;", "= -50;")), "A sign")
    repair = text(program=working, broken=broken, error="y[0] differs, at scale.cu:81", ran=True)
    assert [repair.count(line) for line in (lines[0], lines[49], lines[50], "= -50;")] == [1, 2, 1, 1]
    assert f"scale.cu:81 is `{lines[80]}`" in repair


def test_all_prompts_of_a_run_begin_alike_and_hold_no_runs_of_empty_lines():
    other = PROGRAM.with_source(SOURCE + "\n \n" * 500 + "int more;")
    prompts = [text(), text(program=other, size="patch", hints=("Tile it",)), text(error="No code.")]
    (beginning,) = {each.partition('"rest unchanged"')[0] for each in prompts}
    assert prompts[0].partition("# The program")[0] == prompts[1].partition("# The program")[0]
    assert "# The rules" in beginning and "# Your reply" in beginning
    assert not any("\n\n\n" in each for each in prompts)


def test_a_traces_launches_are_shown_with_their_atomics():
    launch = KernelProfile("scale", (8, 1, 1), (32, 1, 1), 1, {"shared_atomic_requests": 640})
    shown = text(profile=Profile("trace", (launch,)))
    assert "8x1x1 blocks of 32x1x1 threads: 640 shared atomic requests" in shown and "runs it alone" not in shown


def test_a_repair_of_an_unreadable_reply_shows_the_program_once():
    assert text(broken=Edit(PROGRAM, "Vector loads"), error="No code.").count(SOURCE) == 1


def test_a_prompt_names_the_toolkit_and_recommends_only_what_it_and_the_card_have():
    old, new = (text(terms=replace(TERMS, cuda=cuda)) for cuda in ((12, 4), (13, 0)))
    assert "by CUDA 12.4" in old and "`cudaGetDriverEntryPoint`" in old and "ByVersion" in new
    offers = {name: text(terms=replace(TERMS, card=CARDS[name])) for name in ("V100", "H100", "B200", "RTX5090")}
    having = {word: [name for name in offers if word in offers[name]] for word in ("wgmma", "tcgen05", "ldmatrix")}
    assert having == {"wgmma": ["H100"], "tcgen05": ["B200"], "ldmatrix": ["H100", "B200", "RTX5090"]}


def test_each_workload_has_its_time_and_the_roofline_is_held_against_the_first():
    words = text(times=(0.5, 12.5))
    assert "take 0.5, 12.5 ms" in words and "4.0x the roofline" in words
