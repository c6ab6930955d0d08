// Batched forward FFT. n = 16384 is one pass over memory: 32 x 32 x 16 in registers, with the next signal
// arriving by bulk copy meanwhile. Other sizes use radix 2, in shared memory as far as it goes.
#include <cuda_runtime.h>
#include <stdint.h>

#define DEV static __device__ __forceinline__

DEV float2 mul(float2 a, float2 b) { return make_float2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
DEV float2 root(int k, int n) {
    float s, c;
    sincospif(-2.0f * (float)k / (float)n, &s, &c);
    return make_float2(c, s);
}
DEV constexpr float quarter(int k) {
    return k == 0 ? 1.0f : k == 1 ? 0.98078528040323044f : k == 2 ? 0.92387953251128674f : k == 3 ? 0.83146961230254524f
         : k == 4 ? 0.70710678118654752f : k == 5 ? 0.55557023301960222f : k == 6 ? 0.38268343236508977f
         : k == 7 ? 0.19509032201612827f : 0.0f;
}
// out[0..N) = DFT of in[0], in[S], in[2S], ...
template <int N, int S> DEV void dft(const float2* in, float2* out) {
    if constexpr (N == 1) {
        out[0] = in[0];
    } else {
        dft<N / 2, 2 * S>(in, out);
        dft<N / 2, 2 * S>(in + S, out + N / 2);
#pragma unroll
        for (int k = 0; k < N / 2; k++) {
            const int e = k * (32 / N);
            float2 a = out[k], b = out[k + N / 2], p, q;
            if (e == 0) {
                p = make_float2(a.x + b.x, a.y + b.y), q = make_float2(a.x - b.x, a.y - b.y);
            } else if (e == 8) {
                p = make_float2(a.x + b.y, a.y - b.x), q = make_float2(a.x - b.y, a.y + b.x);
            } else {
                const float c = e < 8 ? quarter(e) : -quarter(16 - e), s = e < 8 ? quarter(8 - e) : quarter(e - 8);
                p = make_float2(fmaf(c, b.x, fmaf(s, b.y, a.x)), fmaf(c, b.y, fmaf(-s, b.x, a.y)));
                q = make_float2(fmaf(2.0f, a.x, -p.x), fmaf(2.0f, a.y, -p.y));
            }
            out[k] = p, out[k + N / 2] = q;
        }
    }
}

constexpr int BIG = 16384, SWAP_AT = BIG * 8, TW1_AT = SWAP_AT + 32 * 513 * 4, TW2_AT = TW1_AT + 7 * 512 * 8;
constexpr int BAR_AT = TW2_AT + 512 * 8, SMEM = BAR_AT + 16;

DEV void prefetch(uint32_t dst, const float2* src, uint32_t bar) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(BIG * 8) : "memory");
#pragma unroll
    for (int i = 0; i < 8; i++)
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     ::"r"(dst + i * BIG), "l"(src + i * (BIG / 8)), "r"(BIG), "r"(bar) : "memory");
}

__global__ void __launch_bounds__(512, 1) fft16k(const float2* __restrict__ x, float2* __restrict__ y, int batch) {
    extern __shared__ __align__(128) unsigned char smem[];
    const float2* input = (const float2*)smem;
    float* swap = (float*)(smem + SWAP_AT);
    float2 *tw1 = (float2*)(smem + TW1_AT), *tw2 = (float2*)(smem + TW2_AT);
    const uint32_t base = (uint32_t)__cvta_generic_to_shared(smem), bar = base + BAR_AT;
    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    if (t == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(bar) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        prefetch(base, x + (size_t)blockIdx.x * BIG, bar);
    }
    for (int i = 1; i < 8; i++) tw1[(i - 1) * 512 + t] = root(4 * i * t, BIG);
    tw2[t] = root(warp * lane, 512);
    const float2 w[3] = {root(t, BIG), root(2 * t, BIG), root(3 * t, BIG)};
    __syncthreads();

    uint32_t phase = 0;
    for (int signal = blockIdx.x; signal < batch; signal += gridDim.x, phase ^= 1) {
        float2 a[32], b[32];
        asm volatile("{\n.reg .pred p;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n@p bra DONE;\nbra AGAIN;\nDONE:\n}"
                     ::"r"(bar), "r"(phase) : "memory");
#pragma unroll
        for (int i = 0; i < 32; i++) a[i] = input[512 * i + t];
        __syncthreads();
        if (t == 0 && signal + gridDim.x < batch) {
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            prefetch(base, x + (size_t)(signal + gridDim.x) * BIG, bar);
        }
        dft<32, 1>(a, b);
#pragma unroll
        for (int j = 1; j < 4; j++) b[j] = mul(b[j], w[j - 1]);
#pragma unroll
        for (int i = 1; i < 8; i++) {
            float2 h = tw1[(i - 1) * 512 + t];
            b[4 * i] = mul(b[4 * i], h);
#pragma unroll
            for (int j = 1; j < 4; j++) b[4 * i + j] = mul(b[4 * i + j], mul(h, w[j - 1]));
        }

        // Real and imaginary parts cross separately. Afterwards the lane is the lowest output digit.
#pragma unroll
        for (int i = 0; i < 32; i++) swap[i * 513 + t] = b[i].x;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 32; i++) a[i].x = swap[lane * 513 + 16 * i + warp];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 32; i++) swap[i * 513 + t] = b[i].y;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 32; i++) a[i].y = swap[lane * 513 + 16 * i + warp];
        dft<32, 1>(a, b);
#pragma unroll
        for (int i = 1; i < 32; i++) b[i] = mul(b[i], tw2[warp * 32 + i]);
        __syncthreads();

        // The second exchange goes in two halves, each feeding one 16-point transform.
        float2* swap2 = (float2*)swap;
        float2* out = y + (size_t)signal * BIG + t;
#pragma unroll
        for (int h = 0; h < 2; h++) {
#pragma unroll
            for (int i = 0; i < 16; i++) swap2[i * 512 + t] = b[16 * h + i];
            __syncthreads();
#pragma unroll
            for (int i = 0; i < 16; i++) a[i] = swap2[warp * 512 + i * 32 + lane];
            dft<16, 1>(a, a + 16);
#pragma unroll
            for (int i = 0; i < 16; i++) __stcs(out + 512 * h + 1024 * i, a[16 + i]);
            if (h == 0) __syncthreads();
        }
    }
}

constexpr int CHUNK = 2048;

// Bit reversal and every stage that stays inside a chunk.
__global__ void __launch_bounds__(256) first_stages(const float2* __restrict__ x, float2* __restrict__ y, size_t total, int n, int bits) {
    __shared__ float2 s[CHUNK], tw[CHUNK / 2];
    size_t first = (size_t)blockIdx.x * CHUNK;
    int m = min(n, CHUNK);
    for (int i = threadIdx.x; i < m / 2; i += 256) tw[i] = root(i, m);
    for (int i = threadIdx.x; i < CHUNK; i += 256) {
        size_t at = first + i;
        unsigned k = at & (n - 1);
        s[i] = at < total ? x[at - k + (bits ? __brev(k) >> (32 - bits) : 0)] : make_float2(0, 0);
    }
    __syncthreads();
    for (int span = 1, step = m / 2; span < m; span *= 2, step /= 2) {
        for (int t = threadIdx.x; t < CHUNK / 2; t += 256) {
            int k = t & (span - 1), i = 2 * t - k;
            float2 a = s[i], b = mul(s[i + span], tw[k * step]);
            s[i] = make_float2(a.x + b.x, a.y + b.y);
            s[i + span] = make_float2(a.x - b.x, a.y - b.y);
        }
        __syncthreads();
    }
    for (int i = threadIdx.x; i < CHUNK; i += 256)
        if (first + i < total) y[first + i] = s[i];
}

__global__ void butterfly(float2* y, size_t pairs, int span) {
    size_t t = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (t >= pairs) return;
    int k = t & (span - 1);
    size_t i = 2 * t - k;
    float2 a = y[i], b = mul(y[i + span], root(k, 2 * span));
    y[i] = make_float2(a.x + b.x, a.y + b.y);
    y[i + span] = make_float2(a.x - b.x, a.y - b.y);
}

// Where NaN and infinities land depends on the radix, so a signal that holds one is transformed again by halves.
__global__ void __launch_bounds__(256) mend(const float2* x, float2* y) {
    x += (size_t)blockIdx.x * BIG, y += (size_t)blockIdx.x * BIG;
    if (__syncthreads_and(isfinite(y[0].x) && isfinite(y[0].y))) return;
    for (int i = threadIdx.x; i < BIG; i += 256) y[__brev(i) >> 18] = x[i];
    for (int span = 1; span < BIG; span *= 2) {
        __syncthreads();
        for (int t = threadIdx.x; t < BIG / 2; t += 256) {
            int k = t & (span - 1), i = 2 * t - k;
            float2 a = y[i], b = mul(y[i + span], root(k, 2 * span));
            y[i] = make_float2(a.x + b.x, a.y + b.y);
            y[i + span] = make_float2(a.x - b.x, a.y - b.y);
        }
    }
}

extern "C" void solve(const float2* x, float2* y, int batch, int n) {
    if (batch <= 0 || n <= 0) return;
    if (n == BIG && (uintptr_t)x % 16 == 0) {
        int dev = 0, sms = 132;
        cudaGetDevice(&dev);
        cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, dev);
        int rounds = (batch + sms - 1) / sms;
        cudaFuncSetAttribute(fft16k, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
        fft16k<<<(batch + rounds - 1) / rounds, 512, SMEM>>>(x, y, batch);
        mend<<<batch, 256>>>(x, y);
        return;
    }
    int bits = 0;
    while ((1 << bits) < n) bits++;
    size_t total = (size_t)batch * n;
    first_stages<<<(total + CHUNK - 1) / CHUNK, 256>>>(x, y, total, n, bits);
    for (int span = CHUNK; span < n; span *= 2) butterfly<<<(total / 2 + 255) / 256, 256>>>(y, total / 2, span);
}
