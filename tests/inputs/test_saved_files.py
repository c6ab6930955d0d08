"""However an editor saved a file, the same program is read, and the winner is written back in the same manner."""

import subprocess
from types import SimpleNamespace

import pytest

from optiml.core.errors import InputError
from optiml.inputs.kernel.sources import read_files
from optiml.inputs.problem import read_problem
from optiml.runner.delivery import refuse_overwriting, write_winner
from optiml.source import read

CLEAN = """// {remark}
__global__ void scale(float* v, int n) {{
\tint i = blockIdx.x * blockDim.x + threadIdx.x;  // {remark}
\tif (i < n) v[i] *= 2;
}}
void run(float* v, int n) {{ scale << <(n + 63) / 64, 64 >> > (v, n); }}"""
FRENCH, CHINESE, JAPANESE = (
    "mise à l'échelle… \f",
    "按比例缩放向量",
    "ベクトルの倍率を表",
)  # 表 ends in a backslash's byte
MANNERS = {
    "crlf": (FRENCH, "utf-8", "", "\r\n"),
    "bom": (CHINESE, "utf-8", "\ufeff", "\n"),
    "utf-16": (JAPANESE, "utf-16-le", "\ufeff", "\r\n"),
    "utf-16 big, unmarked": (FRENCH, "utf-16-be", "", "\n"),
    "windows-1252": (FRENCH, "cp1252", "", "\r\n"),
    "gbk": (CHINESE, "gbk", "", "\r\n"),
    "shift-jis": (JAPANESE, "cp932", "", "\n"),
    "classic mac": ("plain", "ascii", "", "\r"),
}


def edited(text):
    return text.replace("\tif (i < n) v[i] *= 2;\n", "\tif (i >= n) return;\n\tv[i] += v[i];\n")


def deliver(path, folder, **task):
    problem = read_problem(path, None, task, 0, folder)
    refuse_overwriting(path, problem, folder)
    return problem, lambda: write_winner(
        SimpleNamespace(files={path.name: edited(problem.files[path.name])}), problem, folder
    )


@pytest.mark.parametrize("manner", MANNERS)
def test_the_winner_and_its_diff_keep_the_encoding_and_the_line_ends(manner, tmp_path):
    remark, encoding, mark, end = MANNERS[manner]
    clean, path = CLEAN.format(remark=remark), tmp_path / "mes données" / "mise à l'échelle.cu"

    def saved(text):
        return (mark + text.replace("\n", end)).encode(encoding)

    path.parent.mkdir()
    path.write_bytes(saved(clean))
    problem, write = deliver(path, tmp_path / "run")
    assert problem.files == {path.name: clean}
    assert problem.entry().program.entry == "run"
    write()
    assert path.read_bytes() == saved(clean)
    assert (tmp_path / "run" / "best.cu").read_bytes() == saved(edited(clean))
    subprocess.run(["git", "apply", tmp_path / "run" / "best.diff"], cwd=path.parent, check=True, capture_output=True)
    assert path.read_bytes() == saved(edited(clean))


def test_each_untouched_line_keeps_its_own_end(tmp_path):
    text = CLEAN.format(remark="mixed").replace("\n", "\r\n", 2)
    (tmp_path / "k.cu").write_bytes(text.encode())
    deliver(tmp_path / "k.cu", tmp_path / "run")[1]()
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
    files, main = read_files(pasted.format(clean.replace("void run", "void\u00a0run")))
    assert files[main].strip() == clean


def test_a_fence_in_a_comment_is_only_a_comment():
    text = f"/* Call it so:\n```\nrun(v, n);\n```\n*/\n{CLEAN.format(remark='')}"
    assert read(read_files(text)[0]["kernel.cu"]).function("scale")


def test_the_users_file_is_overwritten_only_on_request_and_only_if_it_is_as_it_was_read(tmp_path):
    path, clean = tmp_path / "best.cu", CLEAN.format(remark="mine")
    path.write_text(clean)
    with pytest.raises(InputError, match="would overwrite"):
        deliver(path, tmp_path)

    write = deliver(path, tmp_path / "run", in_place=True)[1]
    path.write_text(f"{clean} // typed meanwhile")
    with pytest.raises(InputError, match="changed during the search"):
        write()
    assert path.read_text().endswith("meanwhile")

    path.write_text(clean)
    write()
    assert (path.read_text(), (tmp_path / "run" / "original" / "best.cu").read_text()) == (edited(clean), clean)
