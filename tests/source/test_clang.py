import pytest

from optiml.core.records import Program
from optiml.source.clang import layouts, parse, parse_file, reach
from optiml.source.excerpt import excerpt
from optiml.toolchain.build import build

FILES = {
    "src/main.cu": """// Größe: offsets count characters.
#include <cstdio>
#include <absent/library.h>
#include "../include/kernels.cuh"
#define UNUSED 1
absent::Handle handle;
void check(int code) { printf("%d", code); }
void check(absent::Status status) { absent::report(handle, status); }
void scale(int) { absent::gemm(handle); }
template <class T> void both(T* x, Options o) { LAUNCH(x, 4); LAUNCH(x, 8); }
extern "C" void run(float* x, double* y, Options o, int scale) { both(x, o); both(y, o); check(scale); }
void by_address() { cudaFuncSetCacheConfig(plain, cudaFuncCachePreferL1); }
""",
    "include/kernels.cuh": """#pragma once
#ifdef WIDE
#define STEP 2
#else
#define STEP 1
#endif
struct Base { char tag; };
struct Options : Base { int n; float weights[3]; const float* table; };
__device__ float4 operator+(float4 a, float4 b) { return a; }
namespace ns { template <class T, int N> __global__ void fill(T* x, Options o) { x[threadIdx.x * STEP] = N; } }
__global__ void plain(const float* __restrict__ x) {}
#define LAUNCH(p, n) ns::fill<T, n><<<1, 32>>>(p, o)
""",
}


@pytest.fixture(scope="module")
def unit():
    return parse(FILES, "src/main.cu", ["-O3", "-DWIDE", "--use_fast_math"])


def test_each_instantiation_that_a_macro_launches_is_an_instance(unit):
    found = {each.symbol: each for each in unit.instances}
    assert sorted(each.template_arguments for each in found.values()) == [
        (),
        *((type, n) for type in ("double", "float") for n in "48"),
    ]
    instance = found["_ZN2ns4fillIdLi8EEEvPT_7Options"]
    assert unit.text(instance.place).startswith("template <class T, int N> __global__ void fill")
    pointer, options = instance.parameters
    assert (pointer.name, pointer.layout.kind, pointer.layout.element.spelling) == ("x", "pointer", "double")
    assert [(f.name, f.offset, f.layout.size) for f in options.layout.fields] == [
        ("tag", 0, 1),
        ("n", 4, 4),
        ("weights", 8, 12),
        ("table", 24, 8),
    ]


def test_a_launch_is_placed_at_the_macros_use_and_at_its_spelling(unit):
    sites = [each for each in unit.launches if each.host == "both"]
    assert len(sites) == 4
    assert {unit.text(each.place) for each in sites} == {"LAUNCH(x, 4)", "LAUNCH(x, 8)"}
    for site in sites:
        assert unit.files[site.kernel_at.file][site.kernel_at.start :].startswith("fill<T, n><<<")
        assert unit.files[site.chevrons_at.file][site.chevrons_at.start :].startswith("<<<1, 32")
    [address] = [each for each in unit.launches if each.host == "by_address"]
    assert (address.symbol, address.chevrons_at) == ("_Z5plainPKf", None)


def test_reach_leaves_out_what_only_shares_a_name_or_needs_a_missing_header(unit):
    [run] = [each for each in unit.declarations if each.name == "run"]
    found = reach(unit, [run])
    names = sorted(each.name for each in found.declarations)
    assert names == ["Base", "Options", "both", "check", "fill", "run"]
    assert unit.text(run.place).startswith('extern "C" void run')
    assert {"LAUNCH", "STEP"} <= found.words and "UNUSED" not in found.words
    assert found.tested == {"WIDE"} and not found.errors
    assert reach(unit, [each for each in unit.declarations if each.name == "scale"]).errors
    assert [each.name for each in unit.includes if each.found is None] == ["absent/library.h"]
    assert [unit.text(each).split()[0] for each in unit.skipped] == ["#else"]


def test_a_file_on_disk_is_read_with_its_own_flags(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "k.cuh").write_bytes(b"// \xe9\r\n__global__ void k(REAL* x) {}\r\n")
    (tmp_path / "a.cu").write_text("#include <k.cuh>\n")
    unit = parse_file(tmp_path / "a.cu", ["-I", "..", "-DREAL=double"], tmp_path / "build", tmp_path)
    assert [(each.symbol, unit.text(each.place)) for each in unit.instances] == [
        ("_Z1kPd", "__global__ void k(REAL* x) {}")
    ]


def test_clang_takes_what_nvcc_takes():
    text = """__global__ void k(int* p, long n) { register int i = min(n, 1L); p[max(i, 2u)] = rsqrtf(2); }
    void go(int* p, long long n) { k << <min(n, 9LL), max(32, 1u) >> > (p, min(1.f, 2.)); }"""
    unit = parse({"a.cu": text}, "a.cu")
    assert (unit.errors, len(unit.launches), unit.files) == ((), 1, {"a.cu": text})


def test_layouts_are_of_types_as_the_compiler_sees_them():
    [entry] = layouts(FILES, "src/main.cu", [], "90a", ["decltype(&both<short>)"])
    assert [each.layout.spelling for each in entry.element.fields] == ["short *", "Options"]


def test_instances_are_found_by_the_symbols_that_nvcc_gives_them():
    text = """namespace { template <bool B> __global__ void hidden(int*) {} }
    static __global__ void local(float*) {}
    namespace ns { static __global__ void inner() {} }
    template <class T> __global__ void unlaunched(T*) {}
    template __global__ void unlaunched<char>(char*);
    void run() { hidden<true><<<1, 1>>>(0); local<<<1, 1>>>(0); ns::inner<<<1, 1>>>(); }"""
    unit, built = parse({"a.cu": text}, "a.cu"), build(Program({"a.cu": text}, "a.cu", "run"), "90")
    found = [unit.instance(each.symbol) for each in built.resources]
    assert sorted((each.name, *each.template_arguments) for each in found) == [
        ("hidden", "true"),
        ("inner",),
        ("local",),
        ("unlaunched", "char"),
    ]
    assert [each.name for each in unit.declarations] == ["hidden", "local", "inner", "unlaunched", "run"]


def test_an_excerpt_compiles_and_keeps_the_numbers_of_its_lines(unit):
    found = excerpt(unit, [each for each in unit.declarations if each.name == "run"], lean=True)
    for name, text in found.files.items():
        assert all(new in ("", old) for new, old in zip(text.split("\n"), FILES[name].split("\n"), strict=True))
    assert "absent" not in found.files["src/main.cu"] and "plain" not in found.files["include/kernels.cuh"]
    assert "#define STEP 1" in found.files["include/kernels.cuh"]
    assert len(build(Program(found.files, "src/main.cu", "run"), "90").resources) == 4
