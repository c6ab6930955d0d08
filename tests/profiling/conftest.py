import lzma
from pathlib import Path

import pytest


@pytest.fixture
def recorded(tmp_path):
    """The path of a report that ncu 2025.3.1 wrote for kernels.cu on an H100."""
    pytest.importorskip("ncu_report")

    def unpack(name):
        report = tmp_path / f"{name}.ncu-rep"
        report.write_bytes(lzma.decompress((Path(__file__).parent / "reports" / f"{report.name}.xz").read_bytes()))
        return report

    return unpack
