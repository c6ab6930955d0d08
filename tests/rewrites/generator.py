"""Random programs over a rows x cols grid, in many spellings, with one signature.

`a` and `out` hold rows * cols elements and `b` holds cols; `k` is a small radius.
"""

import random

BODIES = [
    "out[AT(r, c)] = a[AT(r, c)] * 0.5 + b[c];",
    """const real* row = a + r * cols; real v = row[c];
       if (v > 0) out[r * cols + c] = v; else out[r * cols + c] = b[c] * v;""",
    "out[AT(r, c)] += a[AT(r, cols - 1 - c)] / (1.0f + expf(-b[c]));",
    "if (a[AT(r, c)] < b[c]) out[AT(r, c)] = pow(a[AT(r, c)], 2);",
    "out[c * rows + r] = a[r * cols + c];",
    """real sum = 0;
       for (int dr = -k; dr <= k; ++dr)
           for (int dc = -k; dc <= k; dc++) {
               int y = r + dr, x = c + dc;
               if (y < 0 || y >= rows || x < 0 || x >= cols) continue;
               sum = sum + a[AT(y, x)];
           }
       out[AT(r, c)] = sum;""",
    """int up = (int)r - 1, right = c + 1;
       if (up < 0) up = 0;
       right = min(right, cols - 1);
       out[AT(r, c)] = a[AT(up, c)] + a[AT(r, right)] - 2 * a[AT(r, c)];""",
    "out[AT(r, c)] = a[AT((r + 1) % rows, c)] - a[AT(r, (c + cols - 1) % cols)] + a[AT(r, c)];",
    """if (r == 0 || c == 0 || r == rows - 1 || c == cols - 1) out[AT(r, c)] = a[AT(r, c)];
       else out[AT(r, c)] = 0.25f * (a[AT(r - 1, c)] + a[AT(r + 1, c)] + a[AT(r, c - 1)] + a[AT(r, c + 1)]);""",
    """real top = -1e30f;
       for (int x = max((int)c - k, 0); x < min((int)c + k + 1, cols); x++) if (a[AT(r, x)] > top) top = a[AT(r, x)];
       out[AT(r, c)] = top;""",
    """int j;
       out[AT(r, c)] = b[c];
       for (j = 0; j < cols; j++) out[AT(r, c)] += a[AT(r, j)] * b[j] * a[AT(0, c)];""",
    """int from = a[AT(r, c)] > 0 ? 0 : rows - 1; real sum = 0;
       for (int j = 0; j < rows; j += 1) sum += a[AT(j, c)];
       out[AT(r, c)] = sum * a[AT(from, c)];""",
    "if (r >= 1 && c + 2 < cols) out[AT(r, c)] = a[AT(r - 1, c + 2)] * a[AT(r, c + 1)] * a[AT(r, c)];",
]

# The kernel's text around the body, and the launch.
MAPPINGS = [
    (
        "I c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;"
        "if (r < rows && c < cols) { BODY }",
        "dim3 block(16, 16), grid((cols + block.x - 1) / block.x, (rows + 15) / 16); KERNEL<<<grid, block>>>",
    ),
    (
        "const I r = threadIdx.x + 8 * blockIdx.x; const I c = threadIdx.y + blockDim.y * blockIdx.y;"
        "if (r >= rows) return; if (c > cols - 1) return; BODY",
        "KERNEL<<<dim3(rows / 8 + 1, up(cols, 4)), dim3(8, 4)>>>",
    ),
    (
        "I t = blockDim.x * blockIdx.x + threadIdx.x; if (t >= rows * cols) return; I r = t / cols; I c = t - r * cols;"
        "BODY",
        "const int threads = 128; int blocks = up(rows * cols, threads); KERNEL<<<blocks, threads>>>",
    ),
    (
        "for (I t = blockIdx.x * blockDim.x + threadIdx.x; t < rows * cols; t += blockDim.x * gridDim.x) {"
        "I r = t; I c = r % cols; r /= cols; BODY }",
        "KERNEL<<<min(up(rows * cols, 64), 6), 64>>>",
    ),
    (
        "I r = blockIdx.x; I c = threadIdx.x; while (c < cols) { BODY c += blockDim.x; }",
        "KERNEL<<<rows, 32>>>",
    ),
    (
        "I r = blockIdx.x * blockDim.x + threadIdx.x; if (r < rows) for (I c = 0; c != cols; ++c) { BODY }",
        "KERNEL<<<up(rows, 32), 32>>>",
    ),
]

EPILOGUE = """
__global__ void finish(float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = fmaxf(out[i], 0.0f) + 1.0;
}
"""

PROGRAM = """#include <cuda_runtime.h>
#define AT(r, c) ((r) * cols + (c))
typedef float real;
static int up(int a, int b) {{ return (a + b - 1) / b; }}

__global__ void work(const real* a, const real* b, real* out, int rows, int cols, int k) {{
    {kernel}
}}
{epilogue}
extern "C" void solve(const float* a, const float* b, float* out, int rows, int cols, int k) {{
    {launch}(a, b, out, rows, cols, k);
    {second}
}}
"""


def generated(draw: random.Random, body: int | None = None) -> str:
    kernel, launch = draw.choice(MAPPINGS)
    kernel = kernel.replace("I ", draw.choice(["int ", "int ", "unsigned ", "size_t ", "long long "]))
    kernel = kernel.replace("BODY", draw.choice(BODIES) if body is None else BODIES[body])
    second = "cudaDeviceSynchronize(); finish<<<up(rows * cols, 256), 256>>>(out, rows * cols);" * (draw.random() < 0.3)
    return PROGRAM.format(
        kernel=kernel, epilogue=EPILOGUE * bool(second), launch=launch.replace("KERNEL", "work"), second=second
    )
