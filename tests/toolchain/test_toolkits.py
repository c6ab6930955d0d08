"""Choosing among toolkits. The others than the real one are stand-ins, which answer questions and build nothing."""

import pytest

from optiml.core.errors import UnsupportedError
from optiml.toolchain import find, toolkit

ARCHS = {"11.8": "70 75 80 90", "12.4": "70 75 80 90", "13.0": "75 80 90 100 120", "13.5": "75 80 90 100 120"}


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Install these releases, in the order in which they are looked for. Returns each one's nvcc."""

    def install(*releases, driver=None, cards=(), headers=None, newest_gcc=99):
        for release in releases:
            root, (major, minor) = tmp_path / release, map(int, (headers or release).split("."))
            script(root / "bin/nvcc", f"echo V{release}.1 {' '.join(f'sm_{arch}' for arch in ARCHS[release].split())}")
            script(root / "include/cuda_runtime_api.h", f"#define CUDART_VERSION {1000 * major + 10 * minor}")
            script(root / "include/crt/host_config.h", f"#if __GNUC__ > {newest_gcc}")
            script(root / f"lib/libcudart.so.{major}", "")
        monkeypatch.setattr(find, "_tool_folders", lambda: [str(tmp_path / each / "bin") for each in releases])
        monkeypatch.setattr(find, "driver_version", lambda: driver)
        monkeypatch.setattr(find, "installed_archs", lambda: set(cards))
        return [tmp_path / each / "bin/nvcc" for each in releases]

    monkeypatch.delenv(find.NVCC, raising=False)
    monkeypatch.setattr(find, "toolchain", find.toolchain.__wrapped__)
    return install


@pytest.mark.parametrize(
    ("releases", "driver", "card", "chosen"),
    [
        (["13.0", "12.4"], (12, 2), "80", "12.4.1"),
        (["13.0", "12.4"], (13, 0), "70", "12.4.1"),
        (["12.4", "13.5"], (13, 0), "120", "13.5.1"),
        (["11.8", "12.4", "13.0"], (13, 0), "90", "12.4.1"),
    ],
)
def test_the_first_toolkit_that_suits_the_driver_and_the_card_is_used(machine, releases, driver, card, chosen):
    machine(*releases, driver=driver, cards=[card])
    assert find.toolchain().version == chosen


@pytest.mark.parametrize(
    ("releases", "driver", "card", "words"),
    [
        (["13.0"], (12, 4), "80", r"needs driver 580.*conda-forge cuda-nvcc cuda-cupti-dev cuda-version=12"),
        (["13.0"], (13, 0), "70", r"does not know sm_70.*conda-forge"),
        (["12.4"], (13, 0), "100a", r"does not know sm_100a.*pip install 'cuda-toolkit"),
        (["12.4"], (11, 4), "80", r"Update the driver to 525"),
        (["11.8"], (13, 0), "80", r"needs 12 or later"),
        ([], (12, 8), "80", r"nvcc was not found.*conda-forge"),
    ],
)
def test_where_none_suits_the_message_says_which_to_get(machine, releases, driver, card, words):
    machine(*releases, driver=driver, cards=[card])
    with pytest.raises(UnsupportedError, match=words):
        find.require_suitable([card], on_gpu=True)


def test_the_emulator_needs_no_driver_and_names_an_installed_toolkit_that_knows_the_card(machine):
    _, newer = machine("12.4", "13.0", driver=(11, 4))
    find.require_suitable(["90a"], on_gpu=False)
    with pytest.raises(UnsupportedError, match=f"set OPTIML_NVCC={newer}"):
        find.require_suitable(["120a"], on_gpu=False)


def test_an_nvcc_with_another_releases_headers_is_not_used(machine):
    machine("13.5", headers="13.0")
    with pytest.raises(UnsupportedError, match=r"pip install .*==13\.0\.\*"):
        find.toolchain()


def test_an_older_compiler_stands_in_for_one_that_nvcc_refuses(machine, tmp_path, monkeypatch):
    (nvcc,) = machine("12.4", newest_gcc=13)
    for name, version in {"g++": 15, "g++-14": 14, "g++-12": 12}.items():
        script(tmp_path / "compilers" / name, f"echo {version}")
    monkeypatch.setenv("PATH", str(tmp_path / "compilers"))
    monkeypatch.delenv("CXX", raising=False)
    assert toolkit.read_toolkit(nvcc).cxx.name == "g++-12"
