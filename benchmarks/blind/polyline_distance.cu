// Distance from each query point to a planar polyline, e.g. from GPS fixes to a road.
// points is num_points x 2, vertices is (num_segments + 1) x 2.
#include <cuda_runtime.h>
#include <cfloat>

namespace {

constexpr int chunk = 256;

__device__ float squared_distance_to_segment(float2 p, float2 a, float2 b)
{
    float ex = b.x - a.x, ey = b.y - a.y;
    float px = p.x - a.x, py = p.y - a.y;
    float t = (px * ex + py * ey) / fmaxf(ex * ex + ey * ey, 1e-20f);
    t = fminf(fmaxf(t, 0.0f), 1.0f);
    float dx = px - t * ex, dy = py - t * ey;
    return dx * dx + dy * dy;
}

__global__ void nearest_segment(const float* points, const float* vertices, float* distance,
                                int num_points, int num_segments)
{
    __shared__ float2 head[chunk], tail[chunk];

    size_t q = size_t(blockIdx.x) * chunk + threadIdx.x;
    float2 p = make_float2(0.0f, 0.0f);
    if (q < num_points)
        p = make_float2(points[2 * q], points[2 * q + 1]);

    float best = FLT_MAX;
    for (int base = 0; base < num_segments; base += chunk) {
        size_t s = base + threadIdx.x;
        if (s < num_segments) {
            tail[threadIdx.x] = make_float2(vertices[2 * s], vertices[2 * s + 1]);
            head[threadIdx.x] = make_float2(vertices[2 * s + 2], vertices[2 * s + 3]);
        }
        __syncthreads();

        for (int j = 0; j < chunk && base + j < num_segments; ++j)
            best = fminf(best, squared_distance_to_segment(p, tail[j], head[j]));
        __syncthreads();
    }

    if (q < num_points)
        distance[q] = sqrtf(best);
}

}  // namespace

extern "C" void solve(const float* points, const float* vertices, float* distance, int num_points, int num_segments)
{
    int blocks = (num_points + chunk - 1) / chunk;
    nearest_segment<<<blocks, chunk>>>(points, vertices, distance, num_points, num_segments);
}
