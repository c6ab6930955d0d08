from optiml.source import read

FILE = r"""
// größe: offsets must survive text that is not ASCII
#define HD __host__ __device__ __forceinline__
#define KERNEL __global__ void
#define EACH(i, n) for (int i = 0; i < (n); ++i)  // a loop macro
#define RUN(k) k<<<1, 32>>>(p, n)
typedef struct { float *a, b[3]; const int n; } Pack;
struct Shape { int rows; static constexpr int RANK = 2; int cols = 1; int area() const { return rows * cols; } };
HD int twice(int x) { return 2 * x; }
namespace ops { namespace detail {
template <typename T, int TILE = 16>
static __global__ void __launch_bounds__(256, 2) scale(const T* __restrict__ x /* in */, T y[], unsigned n) {
    EACH(i, n) { y[i] = twice(x[i]); }
}
} }
KERNEL fill(float *p, int n) { if (n < 3 && p[0] > 0) p[0] = 1; }
__global__ void declared_only(int);
#if 0
__global__ void disabled() {
#endif
extern "C" void solve(float* p, int n, cudaStream_t stream = 0) {
    ops::detail::scale<float, 8> << <1, 32, 0, stream>> >(p, p, n);
    RUN(fill);
}
"""
FUNCTIONS = {function.name: function for function in read(FILE).functions}


def test_only_definitions_in_force_are_listed_with_their_kinds():
    kinds = {name: function.kind for name, function in FUNCTIONS.items()}
    assert kinds == {"twice": "device", "scale": "global", "fill": "global", "solve": "host"}


def test_a_template_in_a_namespace_is_described():
    scale = FUNCTIONS["scale"]
    assert (scale.qualified_name, scale.is_static) == ("ops::detail::scale", True)
    assert scale.template_parameters == (("typename", "T", None), ("int", "TILE", "16"))
    assert [(p.name, p.type_text) for p in scale.parameters] == [
        ("x", "const T* __restrict__"),
        ("y", "T []"),
        ("n", "unsigned"),
    ]
    assert scale.calls == ("twice",)


def test_a_default_argument_is_no_part_of_the_type():
    stream = FUNCTIONS["solve"].parameters[-1]
    assert (stream.type_text, stream.text) == ("cudaStream_t", "cudaStream_t stream = 0")


def test_launches_are_found_with_spaced_chevrons_and_inside_macros():
    assert [launch.kernel for launch in FUNCTIONS["solve"].launches] == ["scale", "fill"]


def test_struct_fields_are_the_data_members():
    source = read(FILE)
    assert source.struct_fields("Pack") == ("a", "b", "n")
    assert source.struct_fields("Shape") == ("rows", "cols")
    assert source.struct_fields("Missing") is None


def test_broken_text_reads_as_empty():
    assert read("__global__ void k( { ] #").functions == ()
