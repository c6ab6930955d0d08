// 2-D FDTD (TMz, Yee grid) in a metal box filled with an inhomogeneous dielectric.
// Fields are ny x nx, advanced in place, and taken as zero outside the grid.
#include <cuda_runtime.h>

__global__ void update_H(const float *Ez, float *Hx, float *Hy, int nx, int ny, float courant)
{
    long id = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= (long)nx * ny) return;
    int i = id % nx;
    int j = id / nx;

    float east  = (i + 1 < nx) ? Ez[id + 1]  : 0.0f;
    float north = (j + 1 < ny) ? Ez[id + nx] : 0.0f;
    Hx[id] -= courant * (north - Ez[id]);
    Hy[id] += courant * (east - Ez[id]);
}

__global__ void update_E(float *Ez, const float *Hx, const float *Hy, const float *eps_r,
                         int nx, int ny, float courant)
{
    long id = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= (long)nx * ny) return;
    int i = id % nx;
    int j = id / nx;

    float west  = (i > 0) ? Hy[id - 1]  : 0.0f;
    float south = (j > 0) ? Hx[id - nx] : 0.0f;
    float curl = (Hy[id] - west) - (Hx[id] - south);
    Ez[id] += courant / eps_r[id] * curl;
}

extern "C" void solve(float *Ez, float *Hx, float *Hy, const float *eps_r,
                      int nx, int ny, int nsteps, float courant)
{
    int nblocks = ((long)nx * ny + 255) / 256;
    for (int step = 0; step < nsteps; step++) {
        update_H<<<nblocks, 256>>>(Ez, Hx, Hy, nx, ny, courant);
        update_E<<<nblocks, 256>>>(Ez, Hx, Hy, eps_r, nx, ny, courant);
    }
}
