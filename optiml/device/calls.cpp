// Linked into every program with ld's --wrap, on both devices. It notes each call that orders, allocates
// or launches, and passes it on. calls.py reads the notes.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <map>
#include <string>

// Kernels register before this file's globals would be constructed.
static std::map<const void*, const char*>& kernel_names() {
    static std::map<const void*, const char*> names;
    return names;
}

static std::string notes;

static void note(const char* kind, const char* name, const void* stream, const void* other = 0, size_t number = 0) {
    char line[160];
    snprintf(line, sizeof line, "%s %s %zu %zu %zu\n", kind, name, (size_t)stream, (size_t)other, number);
    if (notes.size() < (64u << 20)) notes += line;
}

static void note_launch(const void* kernel, dim3 grid, dim3 block, size_t shared, cudaStream_t stream, int error) {
    char line[200];
    snprintf(line, sizeof line, " %zu %d %zu %u %u %u %u %u %u\n", (size_t)stream, error, shared, grid.x, grid.y, grid.z,
             block.x, block.y, block.z);
    const char* name = kernel_names()[kernel];
    if (notes.size() < (64u << 20)) notes.append("launch ").append(name ? name : "?").append(line);
}

extern "C" const char* optiml_take_calls() {
    static std::string taken;
    taken.swap(notes);
    notes.clear();
    return taken.c_str();
}

#define WRAP(name, parameters, arguments, noting)                         \
    extern "C" cudaError_t __real_##name parameters __attribute__((weak)); \
    extern "C" cudaError_t __wrap_##name parameters {                      \
        if (!__real_##name) return note("missing", #name, 0), cudaErrorNotSupported; \
        cudaError_t error = __real_##name arguments;                       \
        const char* called = #name;                                        \
        (void)called;                                                      \
        noting;                                                            \
        return error;                                                      \
    }
#define WORK(stream, bytes) note("copy", called, stream, 0, bytes)
#define BLOCKING(bytes) WORK(0, bytes), note("sync_stream", called, 0)
#define SYMBOL note("symbol", called, 0)

typedef cudaMemcpyKind Kind;
typedef cudaStream_t Stream;

extern "C" void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*, void*, void*, int*);
extern "C" void __wrap___cudaRegisterFunction(void** a, const char* host, char* b, const char* name, int c, void* d,
                                              void* e, void* f, void* g, int* h) {
    kernel_names()[host] = name;
    __real___cudaRegisterFunction(a, host, b, name, c, d, e, f, g, h);
}

WRAP(__cudaGetKernel, (void** handle, const void* host), (handle, host), kernel_names()[*handle] = kernel_names()[host])
#define WRAP_LAUNCH(name)                                                                          \
    WRAP(name, (const void* k, dim3 g, dim3 b, void** a, size_t m, Stream s), (k, g, b, a, m, s), \
         note_launch(k, g, b, m, s, error))
WRAP_LAUNCH(__cudaLaunchKernel)
WRAP_LAUNCH(cudaLaunchKernel)
WRAP_LAUNCH(cudaLaunchCooperativeKernel)
WRAP(cudaLaunchKernelExC, (const cudaLaunchConfig_t* c, const void* k, void** a), (c, k, a),
     note_launch(k, c->gridDim, c->blockDim, c->dynamicSmemBytes, c->stream, error))
WRAP(cudaGraphLaunch, (cudaGraphExec_t g, Stream s), (g, s), WORK(s, 0))

WRAP(cudaMemset, (void* p, int v, size_t n), (p, v, n), BLOCKING(n))
WRAP(cudaMemsetAsync, (void* p, int v, size_t n, Stream s), (p, v, n, s), WORK(s, n))
WRAP(cudaMemset2DAsync, (void* p, size_t a, int v, size_t w, size_t h, Stream s), (p, a, v, w, h, s), WORK(s, w * h))
WRAP(cudaMemcpy, (void* p, const void* q, size_t n, Kind k), (p, q, n, k), BLOCKING(2 * n))
WRAP(cudaMemcpyAsync, (void* p, const void* q, size_t n, Kind k, Stream s), (p, q, n, k, s), WORK(s, 2 * n))
WRAP(cudaMemcpy2D, (void* p, size_t a, const void* q, size_t b, size_t w, size_t h, Kind k), (p, a, q, b, w, h, k),
     BLOCKING(2 * w * h))
WRAP(cudaMemcpy2DAsync, (void* p, size_t a, const void* q, size_t b, size_t w, size_t h, Kind k, Stream s),
     (p, a, q, b, w, h, k, s), WORK(s, 2 * w * h))
WRAP(cudaMemcpyToSymbol, (const void* p, const void* q, size_t n, size_t o, Kind k), (p, q, n, o, k), (SYMBOL, BLOCKING(n)))
WRAP(cudaMemcpyFromSymbol, (void* p, const void* q, size_t n, size_t o, Kind k), (p, q, n, o, k), BLOCKING(n))
WRAP(cudaMemcpyToSymbolAsync, (const void* p, const void* q, size_t n, size_t o, Kind k, Stream s), (p, q, n, o, k, s),
     (SYMBOL, WORK(s, n)))
WRAP(cudaGetSymbolAddress, (void** p, const void* q), (p, q), SYMBOL)

WRAP(cudaDeviceSynchronize, (), (), note("sync_device", called, 0))

// Fresh device memory is often zero, which would hide a workspace that is never cleared.
extern "C" {
int optiml_poison = -1;  // a byte, or -1 while calls are timed
}

static void poison(void** address, size_t bytes, Stream stream, cudaError_t error) {
    if (optiml_poison < 0 || error) return;
    __real_cudaMemsetAsync(*address, optiml_poison, bytes, stream);
    __real_cudaDeviceSynchronize();
}

WRAP(cudaMalloc, (void** p, size_t n), (p, n), (poison(p, n, 0, error), note("allocate", called, 0)))
WRAP(cudaMallocManaged, (void** p, size_t n, unsigned f), (p, n, f), note("allocate", called, 0))
WRAP(cudaMallocPitch, (void** p, size_t* a, size_t w, size_t h), (p, a, w, h), note("allocate", called, 0))
WRAP(cudaMallocHost, (void** p, size_t n), (p, n), note("allocate", called, 0))
WRAP(cudaHostAlloc, (void** p, size_t n, unsigned f), (p, n, f), note("allocate", called, 0))
WRAP(cudaMallocAsync, (void** p, size_t n, Stream s), (p, n, s), (poison(p, n, s, error), note("allocate", called, s)))
WRAP(cudaMallocFromPoolAsync, (void** p, size_t n, cudaMemPool_t m, Stream s), (p, n, m, s), note("allocate", called, s))
WRAP(cudaFreeAsync, (void* p, Stream s), (p, s), if (p) note("release", called, s))
WRAP(cudaFree, (void* p), (p), if (p) note("sync_device", called, 0))

WRAP(cudaStreamSynchronize, (Stream s), (s), note("sync_stream", called, s))
WRAP(cudaEventSynchronize, (cudaEvent_t e), (e), note("sync_event", called, 0, e))
WRAP(cudaEventRecord, (cudaEvent_t e, Stream s), (e, s), note("record", called, s, e))
WRAP(cudaEventRecordWithFlags, (cudaEvent_t e, Stream s, unsigned f), (e, s, f), note("record", called, s, e))
WRAP(cudaStreamWaitEvent, (Stream s, cudaEvent_t e, unsigned f), (s, e, f), note("wait", called, s, e))
WRAP(cudaStreamCreate, (Stream* s), (s), note("stream", called, *s))
WRAP(cudaStreamCreateWithFlags, (Stream* s, unsigned f), (s, f), note("stream", called, *s, 0, f))
WRAP(cudaStreamCreateWithPriority, (Stream* s, unsigned f, int p), (s, f, p), note("stream", called, *s, 0, f))
