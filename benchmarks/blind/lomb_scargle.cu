// Lomb-Scargle periodogram of an unevenly sampled, mean-subtracted light curve (Scargle 1982).
#include <cuda_runtime.h>
#include <math.h>

#define TWOPI 6.28318530718f
#define TINY 1e-4f

__global__ void periodogram(const float *t, const float *mag, float *power, int nobs, int nfreq, float f0, float df)
{
    for (int k = blockIdx.x * blockDim.x + threadIdx.x; k < nfreq; k += gridDim.x * blockDim.x) {
        float w = TWOPI * (f0 + k * df);

        // the offset tau makes the sine and cosine terms orthogonal
        float s2 = 0, c2 = 0;
        for (int i = 0; i < nobs; i++) {
            s2 += sinf(2 * w * t[i]);
            c2 += cosf(2 * w * t[i]);
        }
        float wtau = 0.5f * atan2f(s2, c2);

        float yc = 0, ys = 0, cc = 0, ss = 0;
        for (int i = 0; i < nobs; i++) {
            float c = cosf(w * t[i] - wtau);
            float s = sinf(w * t[i] - wtau);
            yc += mag[i] * c;
            ys += mag[i] * s;
            cc += c * c;
            ss += s * s;
        }
        power[k] = 0.5f * (yc * yc / fmaxf(cc, TINY) + ys * ys / fmaxf(ss, TINY));
    }
}

extern "C" void solve(const float *t, const float *mag, float *power, int nobs, int nfreq, float f0, float df)
{
    periodogram<<<256, 128>>>(t, mag, power, nobs, nfreq, f0, df);
    cudaDeviceSynchronize();
}
