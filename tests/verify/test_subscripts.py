import pytest

from optiml.core.records import Program
from optiml.verify.subscripts import stray_subscript


def program(body):
    text = f"constexpr int U = 4;\n__global__ void k(float* y, int n) {{\n    float v[U], m[2][U];\n    {body}\n}}\n"
    return Program({"k.cu": text}, "k.cu", "k")


@pytest.mark.parametrize(
    ("body", "is_stray"),
    [
        ("for (int i = 0; i <= U; i++) v[i] = 0;", True),
        ("for (int j = 0; j < n; j++) for (int i = -1; i < U; i++) y[j] += v[i];", True),
        ("for (int i = 0; i < 2; i++) for (int j = 0; j < U; j += 2) { const int at = j + 2; m[i][at] = 0; }", True),
        ("for (int i = 0; i < 2 * U; i++) m[0][i] = 0;", False),
        ("for (int i = 0; i < U; i++) if (i + 1 < U) v[i + 1] = i ? v[i - 1] : 0;", False),
        ("for (int i = 0; i < 64; i++) if (i < n) v[i] = 0;", False),
        ("for (int i = 0; i < 64; i++) { if (i == n) break; v[i] = 0; }", False),
        ("for (int i = U - 1; i >= 0; i--) v[i] = 0;", False),
        ("{ float* v = y; v[U] = 0; } y = &v[U];", False),
    ],
)
def test_only_a_subscript_that_is_sure_to_leave_its_array_is_refused(body, is_stray):
    assert bool(stray_subscript(program(""), program(body))) == is_stray
    assert not stray_subscript(program(body), program(body))
