from dataclasses import replace

import pytest

from optiml.core.records import Program
from optiml.llm import BadReply, read_reply

SOURCE = """\
__global__ void scale(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;
}

void solve(float* x, int n) {
    scale<<<(n + 31) / 32, 32>>>(x, n);
}
"""
LAUNCH, WIDER = "    scale<<<(n + 31) / 32, 32>>>(x, n);", "    scale<<<(n + 255) / 256, 256>>>(x, n);"
FASTER = SOURCE.replace(LAUNCH, WIDER)
BASE = Program({"scale.cu": SOURCE}, "scale.cu", "solve", ("-DX",))
PAIR = replace(BASE, files={"scale.cu": SOURCE, "lib/tile.cuh": "constexpr int TILE = 8;\n"})


def whole(code, label="File: scale.cu"):
    return f"{label}\n```cuda\n{code}```\n"


def block(search, code):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{code}\n>>>>>>> REPLACE\n"


def test_a_whole_file_comes_with_its_strategy_and_rationale():
    edit = read_reply(BASE, "Strategy: Wider blocks\nSmall blocks\nwaste slots.\n\n" + whole(FASTER))
    assert (edit.title, edit.rationale) == ("Wider blocks", "Small blocks waste slots.")
    assert edit.program == BASE.with_source(FASTER)


@pytest.mark.parametrize(
    "line", ["**Strategy:** Wider blocks", "## Strategy\n\nWider blocks.", "**strategy: Wider blocks**"]
)
def test_the_strategy_may_be_dressed_in_markdown(line):
    assert read_reply(BASE, f"{line}\n{whole(FASTER)}").title == "Wider blocks"


@pytest.mark.parametrize(
    "reply",
    [
        whole(FASTER, "Here you are:"),
        whole(FASTER, "File: optimized.cu"),
        whole(FASTER).replace("\n", "\r\n"),
        whole("__global__ void sketch();\n", "The idea:") + whole(FASTER, "In full:") + "```sh\nnvcc scale.cu\n```",
        whole(FASTER) + whole("solve(x, n);\n", "Call it so:"),
        whole(FASTER) + whole("int main() { solve(0, 0); }\n", "To try it:"),
        block(LAUNCH, WIDER),
        whole(block(LAUNCH, WIDER)),
        f"```\nscale.cu\n{block(LAUNCH, WIDER)}```",
        whole(SOURCE, "It was:") + block(LAUNCH, WIDER),
        block("scale <<< (n+31)/32,\n\t32 >>> (x,n);", WIDER),
        block("(n + 31) / 32, 32", "(n + 255) / 256, 256"),
        block("n + 31", "n + 255") + block("/ 32, 32", "/ 256, 256"),
        f"<think>{whole(SOURCE.replace('2', '3'))}</think>{whole(FASTER)}",
        f"{block('x[i] *= 2', 'x[i] *= 3')}</think>{block(LAUNCH, WIDER)}",
    ],
)
def test_the_usual_shapes_of_reply_give_the_same_program(reply):
    assert read_reply(BASE, reply).program.source == FASTER


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("I would use wider blocks.", "no code"),
        (whole(FASTER).removesuffix("```\n"), "never closed"),
        (whole(FASTER.partition("void solve")[0]), "lacks `solve`"),
        (whole("int x;\n", "File: ../../outside.cu"), "no file"),
        (whole(SOURCE), "changes nothing"),
        (whole("// Faster!\n" + SOURCE.replace("    ", "\t")), "changes nothing"),
        (block(LAUNCH, LAUNCH), "changes nothing"),
        (block("float* x, int n", "float* x, long n"), "matches 2 places"),
        (block(LAUNCH, WIDER) + block("x[j] *= 2;", "x[j] += x[j];"), "matches nothing"),
        (block("n + 3", "n + 4"), "matches nothing"),
        (block("", "int y;"), "empty"),
        (block(LAUNCH, WIDER).replace("=======\n", ""), "malformed"),
        (block(LAUNCH, WIDER).replace(">>>>>>> REPLACE\n", ""), "malformed"),
    ],
)
def test_an_unusable_reply_says_why_and_keeps_its_plan(reply, words):
    with pytest.raises(BadReply, match=words) as caught:
        read_reply(BASE, f"Strategy: Wider blocks\n{reply}")
    assert caught.value.title == "Wider blocks"


@pytest.mark.parametrize("reply", [f"<think>{whole(FASTER)}", f"{whole(FASTER)}</think>That should do."])
def test_code_is_never_taken_from_reasoning(reply):
    with pytest.raises(BadReply):
        read_reply(BASE, reply)


@pytest.mark.parametrize(
    "line",
    [
        "...",
        "// ...",
        "// rest unchanged",
        "// ... rest of the kernel remains the same ...",
        "/* same as before */",
        "// ... existing code ...",
        "// (bounds checks omitted for brevity)",
        "if (i < n) { /* unchanged */ }",
    ],
)
def test_an_elision_is_refused(line):
    with pytest.raises(BadReply, match="left out"):
        read_reply(BASE, whole(FASTER.replace("if (i < n) x[i] *= 2;", line)))


@pytest.mark.parametrize(
    "line",
    [
        "// The rest of the row goes to the tail loop",
        "// Elements past n stay unchanged",
        "// Entry point (signature unchanged)",
        "// lanes 0 ... 31",
        "int m = n;  // unchanged",
    ],
)
def test_an_ordinary_comment_is_no_elision(line):
    assert line in read_reply(BASE, block(LAUNCH, f"{line}\n{WIDER}")).program.source


def test_line_endings_are_kept():
    base = BASE.with_source(SOURCE.replace("\n", "\r\n"))
    for reply in (whole(FASTER), block(LAUNCH, WIDER)):
        assert read_reply(base, reply).program.source == FASTER.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "reply",
    [
        whole("constexpr int TILE = 16;\n", "File: lib/tile.cuh") + whole(FASTER),
        whole("constexpr int TILE = 16;\n", "**`tile.cuh`**") + block(LAUNCH, WIDER),
        block("TILE = 8", "TILE = 16") + block(LAUNCH, WIDER),
    ],
)
def test_one_reply_may_change_several_files(reply):
    assert read_reply(PAIR, reply).program.files == {"scale.cu": FASTER, "lib/tile.cuh": "constexpr int TILE = 16;\n"}


def test_a_first_draft_of_nothing_but_a_comment_is_refused():
    with pytest.raises(BadReply):
        read_reply(Program({"k.cu": ""}, "k.cu", "f"), "```cuda\n// __global__ void k() goes here\n```")
