// Setting the GPU up for one call, and timing it with a cold or a warm L2 cache. This is native code
// so that no interpreter sits between the events.
#include <cuda_runtime.h>

#include <chrono>

// The runtime has these, but NVIDIA's wheels and conda's nvcc come without their header.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

static cudaEvent_t start, end;
static uint4* ballast;
static size_t ballast_count;

// Reading evicts the cache without leaving dirty lines, whose write-back would be charged to the call.
__global__ void load_all(const uint4* data, size_t count, uint4* sink) {
    unsigned sum = 0;
    for (size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x; i < count; i += size_t(gridDim.x) * blockDim.x) {
        uint4 value = data[i];
        sum += value.x + value.y + value.z + value.w;
    }
    if (sum == 1) sink->x = 0;
}

// Keeps the GPU busy for about as long as an eviction does, and leaves the cache alone.
__global__ void linger() {
    for (long long begun = clock64(); clock64() - begun < 200000;) {}
}

__device__ float reading;

__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

static float last_reading() {
    float value = 0;
    cudaMemcpyFromSymbol(&value, reading, sizeof value);
    return value;
}

// Adds up the times for which this kernel was off the GPU, because another process had its turn.
__global__ void watch_clock(unsigned long long nanoseconds) {
    unsigned long long begun = now(), last = begun, away = 0;
    while (last - begun < nanoseconds) {
        unsigned long long time = now();
        if (time - last > 100000) away += time - last;
        last = time;
    }
    reading = float(away) / float(last - begun);
}

extern "C" float share_of_others() {
    watch_clock<<<1, 1>>>(20000000);
    return last_reading();
}

__global__ void count_cycles(unsigned long long nanoseconds) {
    unsigned long long begun = now(), last = begun;
    long long first_cycle = clock64();
    while (last - begun < nanoseconds) last = now();
    reading = float(clock64() - first_cycle) / float(last - begun);
}

extern "C" float clock_ghz() {
    count_cycles<<<1, 1>>>(50000);
    return last_reading();
}

// Shared memory keeps what the last kernel left, and a stale right answer would hide a missing initialisation.
__global__ void soil(int words, unsigned word) {
    extern __shared__ unsigned shared[];
    for (int i = threadIdx.x; i < words; i += blockDim.x) ((volatile unsigned*)shared)[i] = word;
}

extern "C" void poison_shared_memory(int blocks, int bytes, unsigned byte) {
    cudaFuncSetAttribute(soil, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    soil<<<blocks, 1024, bytes>>>(bytes / 4, 0x01010101 * byte);
}

static double now_ms() {
    static auto origin = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - origin).count();
}

extern "C" int open_device(int ordinal, size_t l2_bytes, cudaStream_t* stream) {
    if (cudaError_t error = cudaSetDevice(ordinal)) return error;
    ballast_count = 8 * l2_bytes / sizeof(uint4);
    cudaMalloc(&ballast, ballast_count * sizeof(uint4));
    cudaMemset(ballast, 0, ballast_count * sizeof(uint4));
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    return cudaGetLastError();
}

extern "C" int finish() {
    cudaError_t running = cudaDeviceSynchronize(), pending = cudaGetLastError();
    return running ? running : pending;
}

extern "C" const char* error_text(int error) { return cudaGetErrorString(cudaError_t(error)); }

extern "C" int set_profiling(bool on) { return on ? cudaProfilerStart() : cudaProfilerStop(); }

extern "C" void warm_cache(const uint4* data, size_t bytes) {
    load_all<<<2048, 512>>>(data, bytes / sizeof(uint4), ballast);
}

extern "C" void time_call(void (*call)(void**), void** arguments, cudaStream_t stream, bool cold, float wait_ms,
                          float* milliseconds) {
    cudaDeviceSynchronize();
    if (cold) cudaCtxResetPersistingL2Cache();  // persisting lines would survive the eviction
    cudaGetLastError();
    if (wait_ms > 0) count_cycles<<<1, 1, 0, stream>>>(1e6 * wait_ms);  // for host code that is slower than a launch
    // The call is queued while the eviction runs, so the latency of its first launch is not counted.
    if (cold) load_all<<<2048, 512, 0, stream>>>(ballast, ballast_count, ballast);
    else linger<<<1, 1, 0, stream>>>();
    cudaEventRecord(start, stream);
    call(arguments);
    cudaEventRecord(end, stream);
    cudaEventSynchronize(end);
    double finished = now_ms();
    cudaDeviceSynchronize();
    double stragglers = now_ms() - finished;  // work left on streams that the caller's does not wait for
    *milliseconds = 0;
    cudaEventElapsedTime(milliseconds, start, end);
    if (stragglers > 0.05) *milliseconds += stragglers;
}
