// Linked into an operator with ld's --wrap. Whatever the program puts on the default stream goes to the caller's.
#include <cuda_runtime_api.h>

typedef cudaStream_t Stream;
typedef cudaMemcpyKind Kind;

static thread_local Stream current = 0;

static Stream chosen(Stream stream) {
    return !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread ? current : stream;
}

#define WRAP(name, parameters, arguments)                                  \
    extern "C" cudaError_t __real_##name parameters __attribute__((weak)); \
    extern "C" cudaError_t __wrap_##name parameters { return __real_##name arguments; }
#define WRAP_LAUNCH(name) \
    WRAP(name, (const void* k, dim3 g, dim3 b, void** a, size_t m, Stream s), (k, g, b, a, m, chosen(s)))

WRAP_LAUNCH(__cudaLaunchKernel)
WRAP_LAUNCH(cudaLaunchKernel)
WRAP_LAUNCH(cudaLaunchCooperativeKernel)
WRAP(cudaMemsetAsync, (void* p, int v, size_t n, Stream s), (p, v, n, chosen(s)))
WRAP(cudaMemcpyAsync, (void* p, const void* q, size_t n, Kind k, Stream s), (p, q, n, k, chosen(s)))
WRAP(cudaMemcpyToSymbolAsync, (const void* p, const void* q, size_t n, size_t o, Kind k, Stream s),
     (p, q, n, o, k, chosen(s)))
WRAP(cudaMallocAsync, (void** p, size_t n, Stream s), (p, n, chosen(s)))
WRAP(cudaFreeAsync, (void* p, Stream s), (p, chosen(s)))
WRAP(cudaStreamSynchronize, (Stream s), (chosen(s)))
WRAP(cudaEventRecord, (cudaEvent_t e, Stream s), (e, chosen(s)))
WRAP(cudaStreamWaitEvent, (Stream s, cudaEvent_t e, unsigned f), (chosen(s), e, f))

extern "C" cudaError_t __real_cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**) __attribute__((weak));
extern "C" cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* kernel, void** arguments) {
    cudaLaunchConfig_t config = *given;
    config.stream = chosen(config.stream);
    return __real_cudaLaunchKernelExC(&config, kernel, arguments);
}

extern "C" cudaError_t __wrap_cudaMemset(void* p, int v, size_t n) { return __real_cudaMemsetAsync(p, v, n, current); }

// The host may read or reuse its side of a blocking copy as soon as that returns.
static cudaError_t finished(cudaError_t error, Kind kind) {
    return error || kind == cudaMemcpyDeviceToDevice ? error : __real_cudaStreamSynchronize(current);
}

extern "C" cudaError_t __wrap_cudaMemcpy(void* p, const void* q, size_t n, Kind k) {
    return finished(__real_cudaMemcpyAsync(p, q, n, k, current), k);
}

extern "C" cudaError_t __wrap_cudaMemcpyToSymbol(const void* p, const void* q, size_t n, size_t o, Kind k) {
    return finished(__real_cudaMemcpyToSymbolAsync(p, q, n, o, k, current), k);
}

extern "C" void optiml_call(void** arguments);

// Returns null, or what went wrong.
extern "C" const char* optiml_call_on(void** arguments, Stream stream) {
    current = stream;
    optiml_call(arguments);
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : nullptr;
}
