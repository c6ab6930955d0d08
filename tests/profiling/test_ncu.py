import os
import re
import time
from pathlib import Path

import pytest

from optiml.profiling import ProfileFailed, ProfilerUnavailable, ncu, profile
from optiml.profiling.launches import MAX_PROFILED, launch_filter

BLOCK = (256, 1, 1)
DRAM = ("dram", (32768, 1, 1), BLOCK)


@pytest.fixture
def fake_ncu(tmp_path, monkeypatch):
    """Profile with a shell script in ncu's place. It finds the report's path in $report."""

    def run(script, seconds=20, **options):
        tool = tmp_path / "ncu"
        find_report = 'for word; do [ "$previous" = --export ] && report=$word; previous=$word; done'
        tool.write_text(f"#!/bin/sh\ncd {tmp_path}\n{find_report}\n{script}\n")
        tool.chmod(0o755)
        monkeypatch.setattr(ncu, "cuda_tool", lambda name: tool)
        return profile(["program"], environment={"PATH": os.defpath}, launches=[DRAM] * 3, seconds=seconds, **options)

    return run


def test_a_profile_leaves_the_clocks_and_the_users_configuration_alone(fake_ncu, recorded, tmp_path):
    result = fake_ncu(f'echo "$@" > arguments; cp {recorded("dram")} $report')
    arguments = (tmp_path / "arguments").read_text()
    assert "--clock-control none" in arguments and "--config-file off" in arguments
    assert [(kernel.name, kernel.count) for kernel in result.kernels] == [("dram", 3)]


def test_the_instrumented_pass_can_be_left_out(fake_ncu, recorded, tmp_path):
    fake_ncu(f'echo "$@" > arguments; cp {recorded("dram")} $report', instrument=False)
    assert "memory_l1" not in (tmp_path / "arguments").read_text()


def test_an_older_ncu_is_asked_again_without_the_sampling_option(fake_ncu, recorded):
    refuse = 'echo "==ERROR== unrecognised option --warp-sampling-max-passes"; exit 1'
    result = fake_ncu(f'case "$*" in *--warp-sampling*) {refuse};; esac; cp {recorded("dram")} $report')
    assert result.kernels[0].name == "dram"


def test_a_chip_without_dram_metrics_is_profiled_without_them(fake_ncu, recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(ncu, "_absent_metrics", set())
    refuse = r"echo '==ERROR== Failed to find metric regex:^dram__bytes\.(sum|min|max|avg)$'; exit 1"
    for _ in range(2):
        result = fake_ncu(f'echo >> runs; case "$*" in *dram__bytes*) {refuse};; esac; cp {recorded("dram")} $report')
    assert (result.kernels[0].name, (tmp_path / "runs").read_text()) == ("dram", "\n" * 3)


def test_a_missing_ncu_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(ncu, "cuda_tool", lambda name: None)
    with pytest.raises(ProfilerUnavailable, match="Install it"):
        profile(["program"], environment={}, launches=[DRAM], seconds=1)


@pytest.mark.parametrize(
    ("complaint", "fix"),
    [
        ("ERR_NVGPUCTRPERM - The user does not have permission to access the counters", "SYS_ADMIN"),
        ("Profiling failed because a driver resource was unavailable.", "dcgmi profile --pause"),
        ("An error was reported by the driver: Error: Failed to open/create lock file /tmp/x", "TMPDIR"),
        ("Nsight Compute failed to connect to the CUDA driver (stub libcuda.so[.1] on path?).", "matches the driver"),
        ("Failed to initialize the profiler: LibraryNotLoaded", "direct access"),
        ("unrecognised option '--warp-sampling-max-passes'", "too old"),
    ],
)
def test_each_refusal_names_its_fix(fake_ncu, complaint, fix):
    with pytest.raises(ProfilerUnavailable, match=fix):
        fake_ncu(f'echo "==ERROR== {complaint}"; exit 1')


def test_what_the_candidate_prints_does_not_turn_profiling_off(fake_ncu):
    with pytest.raises(ProfileFailed, match="error code"):
        fake_ncu('echo "no lock file"; echo "==ERROR== The application returned an error code (11)."; exit 11')


def test_no_report_is_a_failure(fake_ncu):
    with pytest.raises(ProfileFailed, match="No kernels"):
        fake_ncu('echo "==WARNING== No kernels were profiled."')


def test_a_timeout_kills_the_profiled_program_too(fake_ncu, tmp_path):
    with pytest.raises(ProfileFailed, match="within 1 s"):
        fake_ncu("sleep 60 & echo $! > child; wait", seconds=1)
    status = Path(f"/proc/{(tmp_path / 'child').read_text().strip()}/status")

    def running():
        try:
            return "zombie" not in status.read_text()
        except OSError:
            return False

    deadline = time.monotonic() + 5
    while running() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not running()


def selected(launches):
    """The launches that ncu's filter lets through."""
    options = launch_filter(launches)
    names, numbers = options[options.index("--kernel-id") + 1].removeprefix("::regex:").split(":")
    matches = [
        launch
        for index, launch in enumerate(launches)
        if re.search(names, launch[0])
        and re.search(numbers, str(sum(earlier[0] == launch[0] for earlier in launches[: index + 1])))
    ]
    assert len(matches) == int(options[-1])
    return matches


def test_a_long_host_loop_is_profiled_once_per_configuration():
    a, b, last = ("a", (64, 1, 1), BLOCK), ("b", (64, 1, 1), BLOCK), ("a", (8, 1, 1), BLOCK)
    assert selected([a, b] * 500 + [last]) == [a, b, last]


def test_many_configurations_yield_to_the_largest_and_to_every_kernel():
    growing = [("step", (blocks, 1, 1), BLOCK) for blocks in range(2, 40)]
    finish = ("finish", (1, 1, 1), (1, 1, 1))
    chosen = selected([*growing, finish])
    assert len(chosen) == MAX_PROFILED
    assert growing[-1] in chosen and finish in chosen
