"""However an editor saved a file, the same program is read, and the winner is written back in the same manner."""

import random
import subprocess

import pytest

from optiml.core.errors import InputError
from optiml.core.text import decoded, encoded
from optiml.inputs.kernel.sources import read_sources
from optiml.inputs.problem import read_problem
from optiml.runner.delivery import write_winner
from optiml.source import read

CLEAN = """// {remark}
__global__ void scale(float* v, int n) {{
\tint i = blockIdx.x * blockDim.x + threadIdx.x;  // {remark}
\tif (i < n) v[i] *= 2;
}}
void run(float* v, int n) {{ scale << <(n + 63) / 64, 64 >> > (v, n); }}"""
FRENCH, CHINESE, JAPANESE = "mise\u00a0à l'échelle… \f", "按比例缩放向量", "ベクトルの倍率を表す"
MANNERS = {
    "crlf": (FRENCH, "utf-8", "", "\r\n"),
    "bom": (CHINESE, "utf-8", "\ufeff", "\n"),
    "utf-16": (JAPANESE, "utf-16-le", "\ufeff", "\r\n"),
    "utf-16 big": (FRENCH, "utf-16-be", "\ufeff", "\n"),
    "windows-1252": (FRENCH, "cp1252", "", "\r\n"),
    "gbk": (CHINESE, "gbk", "", "\r\n"),
    "shift-jis": (JAPANESE, "cp932", "", "\n"),
    "classic mac": ("plain", "ascii", "", "\r"),
}


def edited(text):
    return text.replace("\tif (i < n) v[i] *= 2;\n", "\tif (i >= n) return;\n\tv[i] += v[i];\n")


def deliver(path, folder):
    problem = read_problem(path, None, {}, 0, folder)
    write_winner({path.name: edited(problem.files[path.name])}, problem, folder)
    return problem


@pytest.mark.parametrize("manner", MANNERS)
def test_the_winner_and_its_diff_keep_the_encoding_and_the_line_ends(manner, tmp_path):
    remark, encoding, mark, end = MANNERS[manner]
    clean, path = CLEAN.format(remark=remark), tmp_path / "mes données" / "mise à l'échelle.cu"

    def saved(text):
        return (mark + text.replace("\n", end)).encode(encoding)

    path.parent.mkdir()
    path.write_bytes(saved(clean))
    problem = deliver(path, tmp_path / "run")
    assert encoded(problem.files[path.name]) == clean.encode("utf-8" if mark else encoding)
    assert problem.entry().program.entry == "run"
    assert path.read_bytes() == saved(clean)
    assert (tmp_path / "run" / "best.cu").read_bytes() == saved(edited(clean))
    subprocess.run(["git", "apply", tmp_path / "run" / "best.diff"], cwd=path.parent, check=True, capture_output=True)
    assert path.read_bytes() == saved(edited(clean))


def test_each_untouched_line_keeps_its_own_end(tmp_path):
    text = CLEAN.format(remark="mixed").replace("\n", "\r\n", 2)
    (tmp_path / "k.cu").write_bytes(text.encode())
    deliver(tmp_path / "k.cu", tmp_path / "run")
    assert (tmp_path / "run" / "best.cu").read_bytes().decode() == edited(text)


@pytest.mark.parametrize(
    "pasted",
    [
        "```cuda\n{}\n```",
        "Here's the kernel:\r\n\r\n```C++\r\n{}\r\n```\r\nBuild it with:\r\n```sh\r\nnvcc k.cu\r\n```\r\n",
        "\ufeff~~~\n{}\n",
        "```\n{}```",
    ],
)
def test_code_is_taken_out_of_its_markdown_fence(pasted):
    clean = CLEAN.format(remark="pasted")
    sources = read_sources(pasted.format(clean.replace("void run", "void\u00a0run")))
    assert sources.files[sources.main].strip() == clean


def test_a_fence_in_a_comment_is_only_a_comment():
    text = f"/* Call it so:\n```\nrun(v, n);\n```\n*/\n{CLEAN.format(remark='')}"
    assert read(read_sources(text).files["kernel.cu"]).function("scale")


def test_any_bytes_pass_through_as_text_that_json_can_hold():
    draw = random.Random(0)
    for _ in range(200):
        data = draw.choice([b" ", b"\xef\xbb\xbf", b"int \x82\xa0"]) + draw.randbytes(draw.randrange(40))
        text, encoding = decoded(data)
        assert encoded(text.encode().decode(), encoding) == data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("int a;\n// 表\nint b;".encode("cp932"), "Line 2 .* backslash"),
        ("int a;".encode("utf-16-le"), "needs its byte order mark"),
        ("int a;".encode("utf-16")[:-1], "Cannot read"),
    ],
)
def test_bytes_that_only_a_guess_could_read_are_refused(data, message, tmp_path):
    (tmp_path / "k.cu").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_sources(tmp_path / "k.cu")
