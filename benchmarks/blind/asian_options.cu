// Monte Carlo prices of arithmetic-average Asian calls and puts under Black-Scholes.
// One block per contract; all contracts use the same normal draws Z (nPaths x nFixings).
#include <cuda_runtime.h>
#include <math.h>

__global__ void asianMC(const float *S0, const float *K, const float *vol, const float *Z,
                        float *call, float *put, int nPaths, int nFixings, float r, float T)
{
    extern __shared__ float sums[];
    float *callSum = sums;
    float *putSum = sums + blockDim.x;

    int opt = blockIdx.x;
    int tid = threadIdx.x;
    float dt = T / nFixings;
    float drift = (r - 0.5f * vol[opt] * vol[opt]) * dt;

    callSum[tid] = 0.0f;
    putSum[tid] = 0.0f;
    for (int p = tid; p < nPaths; p += blockDim.x) {
        float logReturn = 0.0f, avg = 0.0f;
        for (int f = 0; f < nFixings; f++) {
            logReturn += drift + vol[opt] * sqrtf(dt) * Z[(size_t)p * nFixings + f];
            avg += S0[opt] * expf(logReturn);
        }
        avg /= nFixings;
        callSum[tid] += fmaxf(avg - K[opt], 0.0f);
        putSum[tid] += fmaxf(K[opt] - avg, 0.0f);
    }
    __syncthreads();

    for (int s = blockDim.x >> 1; s > 0; s >>= 1) {
        if (tid < s) {
            callSum[tid] += callSum[tid + s];
            putSum[tid] += putSum[tid + s];
        }
        __syncthreads();
    }

    if (tid == 0) {
        call[opt] = expf(-r * T) * callSum[0] / nPaths;
        put[opt] = expf(-r * T) * putSum[0] / nPaths;
    }
}

extern "C" void solve(const float *S0, const float *K, const float *vol, const float *Z, float *call, float *put,
                      int nOptions, int nPaths, int nFixings, float r, float T)
{
    int threads = 256;
    asianMC<<<nOptions, threads, 2 * threads * sizeof(float)>>>(S0, K, vol, Z, call, put, nPaths, nFixings, r, T);
}
