/* Multichannel decimating FIR filter:
 *     y[ch][m] = sum_k h[k] * x[ch][m*decim - k],   with x = 0 before the first sample.
 * The coefficients pass through shared memory one block at a time. */
#include <cuda_runtime.h>

#define NTHREADS 128

__global__ void fir_dec(const float *x, const float *h, float *y,
			int n_chan, int n_in, int n_out, int n_taps, int decim)
{
	__shared__ float coef[NTHREADS];

	long long gid = (long long)blockIdx.x * NTHREADS + threadIdx.x;
	bool active = gid < (long long)n_chan * n_out;
	int ch = gid / n_out;
	int m = gid % n_out;
	float acc = 0.0f;

	for (int k0 = 0; k0 < n_taps; k0 += NTHREADS) {
		int len = min(NTHREADS, n_taps - k0);

		if (threadIdx.x < len)
			coef[threadIdx.x] = h[k0 + threadIdx.x];
		__syncthreads();

		if (active) {
			for (int k = 0; k < len; k++) {
				int n = m * decim - (k0 + k);
				if (n >= 0)
					acc += coef[k] * x[(size_t)ch * n_in + n];
			}
		}
		__syncthreads();
	}
	if (active)
		y[gid] = acc;
}

extern "C" void solve(const float *x, const float *h, float *y, int n_chan, int n_in, int n_taps, int decim)
{
	int n_out = (n_in + decim - 1) / decim;
	int n_blocks = ((long long)n_chan * n_out + NTHREADS - 1) / NTHREADS;

	fir_dec<<<n_blocks, NTHREADS>>>(x, h, y, n_chan, n_in, n_out, n_taps, decim);
}
