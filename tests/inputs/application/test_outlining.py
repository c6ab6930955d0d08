"""Regions and their launchers, from the text alone."""

import pytest

from optiml.core.records import Program
from optiml.inputs.application.mark import read_whole

KERNELS = """
__global__ void scale(float* x, int n, float by) { x[threadIdx.x] *= by; }
__global__ void clear(float* x) { x[threadIdx.x] = 0; }
"""


def whole_of(body, above=""):
    text = f"{above}\n{KERNELS}\nint main(int argc, char** argv) {{\n    float* d;\n    {body}\n}}\n"
    return read_whole(Program({"a.cu": text}, "a.cu", "main"))


def only(body, above=""):
    (launcher,) = whole_of(body, above).launchers
    return launcher.call.partition("(")[2][:-2], " ".join(launcher.body.split())


def test_the_launcher_computes_its_own_grid_from_the_size():
    body = "int n = atoi(argv[1]), threads = 64; int blocks; blocks = (n + threads - 1) / threads;"
    body += "if (blocks > 999) blocks = 999; scale<<<blocks, threads>>>(d, n, 2);"
    assert only(body) == (
        "d, n",
        "int threads = 64; int blocks; blocks = (n + threads - 1) / threads; if (blocks > 999) blocks = 999; "
        "scale<<<blocks, threads>>>(d, n, 2);",
    )


@pytest.mark.parametrize(
    "change",
    ["n /= 2;", 'scanf("%d", &n);', "std::cin >> n;", "halve(n);", "if (argc) { blocks = rand(); }", "++blocks, ++n;"],
)
def test_a_grid_whose_operands_changed_since_is_passed_and_not_computed_again(change):
    body = f"int n = atoi(argv[1]); int blocks = n / 32; {change} scale<<<blocks, 32>>>(d, n, 2);"
    assert only(body, "void halve(int& v) { v /= 2; }") == ("d, blocks, n", "scale<<<blocks, 32>>>(d, n, 2);")


@pytest.mark.parametrize(
    "body",
    [
        "int* p = &argc; int b = argc / 32; *p = 7;",
        "int b = 1; int& same = b; same = argc;",
        "int& same = argc; int b = argc / 32; same = 7;",
        "auto grow = [&] { argc *= 2; }; int b = argc / 32; grow();",
        "int b = 1; configure(3, b);",
        "int b = 1; Plan plan; plan.fill(b);",
        "int b = 1; auto set = [](int& v) { v = 9; }; set(b);",
        "int b = argc / 32; if ((argc /= 2) > 1)",
        'int b = 1; if (sscanf(argv[1], "%d", &b))',
    ],
)
def test_a_grid_that_may_change_through_another_name_or_in_a_test_is_passed(body):
    above = "void configure(int size, int& blocks);\nstruct Plan { void fill(int& blocks) { blocks = 9; } };"
    assert only(f"{body} clear<<<b, 32>>>(d);", above) == ("d, b", "clear<<<b, 32>>>(d);")


def test_a_loop_that_changes_an_operand_later_counts_only_if_the_grid_is_from_before_it():
    assert only("int n = argc, b = n / 32; while (n) { clear<<<b, 32>>>(d); n--; }")[0] == "d, b"
    assert only("int n = argc; while (n) { int b = n / 32; clear<<<b, 32>>>(d); n = b; }")[0] == "d, n"


def test_a_size_in_a_macro_becomes_a_parameter_unless_a_kernel_has_it_compiled_in():
    macros, body = "#define N 4096\n#define B 64\n", "scale<<<N / B, B>>>(d, N, 2);"
    assert only(body, macros) == ("d, N", "scale<<<n / B, B>>>(d, n, 2);")
    assert only(body, macros + "__device__ int last() { return N - 1; }") == ("d", body)


def test_the_host_reads_its_own_memory_and_passes_the_values():
    body = "for (int i = 0; i < 2; i++) scale<<<1, job->width>>>(thrust::raw_pointer_cast(v.data()), sizes[i], 2);"
    assert only(f"Job* job; Vector v; int sizes[2]; {body}") == (
        "job->width, thrust::raw_pointer_cast(v.data()), sizes[i]",
        "scale<<<1, job_width>>>(v_data, sizes_i, 2);",
    )


@pytest.mark.parametrize(
    ("between", "regions"),
    [
        ("cudaDeviceSynchronize();", 1),
        ("cudaMemset(d, 0, 64);", 1),
        ("int blocks = 3;", 1),
        ('printf("half way");', 1),
        ('printf("%d", argc);', 2),
        ("cudaMemcpy(argv, d, 4, cudaMemcpyDeviceToHost);", 2),
        ("cudaEventRecord(0);", 2),
        ("if (cudaGetLastError()) return 1;", 2),
        ("d += 4;", 2),
    ],
)
def test_only_what_the_host_does_not_care_about_stays_inside_a_region(between, regions):
    assert len(whole_of(f"clear<<<1, 32>>>(d); {between} scale<<<1, 32>>>(d, 1, 2);").launchers) == regions


def test_a_launch_that_reads_a_result_after_a_wait_starts_a_new_region():
    assert len(whole_of("clear<<<1, 32>>>(d); cudaDeviceSynchronize(); scale<<<1, 32>>>(d, 1, d[0]);").launchers) == 2


def test_a_warm_up_shares_the_launcher_of_the_timed_loop():
    whole = whole_of("clear<<<1, 32>>>(d); for (int i = 0; i < 9; i++) clear<<<1, 32>>>(d);")
    assert [each.name for each in whole.launchers] == ["launch_clear"] * 2


@pytest.mark.parametrize(("argument", "reason"), [("argc++", "side effects"), ("rand()", "call `rand`")])
def test_arguments_that_cannot_be_evaluated_twice_are_named(argument, reason):
    whole = whole_of(f"scale<<<1, 32>>>(d, {argument}, 2);")
    assert not whole.launchers and reason in whole.declined["scale"]


def test_marks_keep_the_numbers_of_lines():
    whole = whole_of("clear<<<1,\n32>>>(d);\ncudaDeviceSynchronize();\nclear<<<2, 32>>>(d);")
    assert whole.marked.source.count("\n") == whole.program.source.count("\n")
