"""Replays the answers of a real GPU. After changing forms.py, run benchmarks/record_instructions.py on one."""

from pathlib import Path

import numpy as np

from optiml.emulator.instructions.operands import dtype_of
from tests.emulator import forms


def agrees(form: forms.Form, recorded: np.ndarray, emulated: np.ndarray) -> bool:
    if form.kind not in forms.FLOATS | forms.PAIRS:
        return np.array_equal(recorded, emulated)
    bits = f"u{forms.bits_of(form.kind) // 8}"
    with np.errstate(invalid="ignore"):
        gpu, cpu = (values.astype(bits).view(dtype_of(form.kind)).astype(float) for values in (recorded, emulated))
        allowed = form.absolute + form.relative * np.abs(gpu)
        close = (np.abs(gpu - cpu) <= allowed) & (allowed > 0) & np.isfinite(gpu)
    return bool(np.all((gpu.view("u8") == cpu.view("u8")) | np.isnan(gpu) & np.isnan(cpu) | close))


def test_every_instruction_form_gives_the_answers_that_a_gpu_gave(load):
    recording = dict(np.load(Path(__file__).with_name("recorded.npz")))
    assert recording["format"] == 1
    assert recording["names"].astype(str).tolist() == forms.row_names()
    outputs, finished = np.zeros_like(recording["outputs"]), np.zeros(1, np.int32)

    program = load("forms.cu", "record", forms.source())
    execution = program.run(
        "record", {"error_seed": None}, inputs=recording["inputs"], outputs=outputs, finished=finished
    )

    assert (execution.fault, execution.unsupported, execution.races, execution.undefined) == (None, "", (), ())
    assert finished[0] == len(forms.FAMILIES)
    wrong, start = [], 0
    for form in (form for family in forms.FAMILIES.values() for form in family):
        rows = slice(start, start := start + form.rows)
        if not agrees(form, recording["outputs"][rows], outputs[rows]):
            wrong.append(form.name)
    assert wrong == []
