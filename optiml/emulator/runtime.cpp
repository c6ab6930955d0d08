// A stand-in for the CUDA runtime. Calls that matter go to runtime.py, by name; the rest succeed and do nothing,
// because the emulator finishes all work in program order.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>

using Handler = int (*)(const char* name, const uint64_t* arguments, int count);

// Defined where a whole program runs in a process of its own, and runtime.py in another.
extern "C" int optiml_remote_handler(const char*, const uint64_t*, int) __attribute__((weak));

namespace {

Handler handler = optiml_remote_handler;  // else null between runs, and so also while static destructors run
cudaError_t last_error;
uintptr_t handles = 0x100;

struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};
thread_local Configuration configurations[16];  // a stack, because a launch's arguments may themselves launch
thread_local unsigned pushed;

template <class... Arguments>
cudaError_t forward(const char* name, Arguments... arguments) {
    const uint64_t words[] = {(uint64_t)arguments..., 0};
    auto error = handler ? cudaError_t(handler(name, words, sizeof...(arguments))) : cudaErrorCudartUnloading;
    if (error) last_error = error;
    return error;
}

template <class Target, class Value>
cudaError_t answer(Target* target, Value value) {
    if (target) *target = (Target)value;
    return cudaSuccess;
}

// Says where the next launch, memset or copy goes, for the check of races between streams.
void use(cudaStream_t stream) {
    if (stream) forward("use_stream", stream);
}

cudaError_t create(cudaStream_t* stream, unsigned flags) {
    forward("create_stream");
    return answer(stream, ++handles | uintptr_t(flags & cudaStreamNonBlocking) << 40);
}

cudaError_t launch(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                   cudaStream_t stream) {
    use(stream);
    return forward("launch", kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, arguments, shared_bytes);
}

int attribute(cudaDeviceAttr which) {
    int value = 0;
    forward("device_attribute", &value, which);
    return value;
}

int address_range(size_t* start, size_t* size, size_t address) {
    return *size = 0, forward("address_range", start, size, address), !*size;
}
int unknown_driver_function() { return forward("refuse", "a function of the CUDA driver"); }

}  // namespace

extern "C" int cuTensorMapEncodeTiled(void* map, int type, unsigned rank, void* address, void* sizes, void* strides,
                                      void* box, void* steps, int interleave, int swizzle, int promotion, int fill) {
    const cudaError_t before = last_error;  // the driver's errors are not the runtime's
    const int error = forward("encode_tensor_map", map, type, rank, address, sizes, strides, box, steps, interleave,
                              swizzle, promotion, fill);
    return last_error = before, error;
}

// Code built with --default-stream=per-thread calls these names.
#define ALIAS(name, suffix) extern "C" decltype(name) name##suffix __attribute__((alias(#name)))
#define API extern "C" cudaError_t

extern "C" void optiml_set_handler(Handler next) { handler = next, last_error = cudaSuccess; }

// Registration
extern "C" void** __cudaRegisterFatBinary(void*) { return (void**)&handles; }
extern "C" void __cudaRegisterFatBinaryEnd(void**) {}
extern "C" void __cudaUnregisterFatBinary(void**) {}
extern "C" char __cudaInitModule(void**) { return 1; }
extern "C" void __cudaRegisterFunction(void**, const char* stub, char*, const char* name) {
    forward("register", stub, name);
}
extern "C" void __cudaRegisterVar(void**, char* host, char*, const char* name) { forward("register", host, name); }
extern "C" void __cudaRegisterManagedVar(void**, void** host, char*, const char* name) {
    forward("register_managed", host, name);
}

// Launches
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    configurations[pushed++ % 16] = {grid, block, shared_bytes, stream};
    return 0;
}
API __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
    const Configuration& top = configurations[--pushed % 16];
    *grid = top.grid, *block = top.block, *shared_bytes = top.shared_bytes, *stream = top.stream;
    return cudaSuccess;
}
API __cudaGetKernel(void** kernel, const void* stub) { return answer(kernel, stub); }
API __cudaLaunchKernel(void* kernel, dim3 grid, dim3 block, void** arguments, size_t bytes, cudaStream_t stream) {
    return launch(kernel, grid, block, arguments, bytes, stream);
}
API cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t bytes, cudaStream_t stream) {
    return launch(kernel, grid, block, arguments, bytes, stream);
}
API cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t bytes,
                                cudaStream_t stream) {
    forward("cooperate");
    return launch(kernel, grid, block, arguments, bytes, stream);
}
API cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
    for (unsigned at = 0; at < config->numAttrs; ++at) {
        const cudaLaunchAttribute& each = config->attrs[at];
        const auto& cluster = each.val.clusterDim;
        if (unsigned(each.id) > 63) forward("refuse", "a launch with an attribute that does not exist; check numAttrs");
        if (each.id == cudaLaunchAttributeClusterDimension) forward("cluster", cluster.x, cluster.y, cluster.z);
        if (each.id == cudaLaunchAttributeCooperative && each.val.cooperative) forward("cooperate");
        if (each.id == cudaLaunchAttributeProgrammaticStreamSerialization &&
            each.val.programmaticStreamSerializationAllowed)
            forward("overlap");
    }
    return launch(kernel, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes, config->stream);
}
ALIAS(__cudaLaunchKernel, _ptsz);
ALIAS(cudaLaunchKernel, _ptsz);
ALIAS(cudaLaunchKernelExC, _ptsz);
ALIAS(cudaLaunchCooperativeKernel, _ptsz);

// Kernels
API cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value) {
    return which == cudaFuncAttributeMaxDynamicSharedMemorySize ? forward("allow_shared", kernel, value) : cudaSuccess;
}
API cudaFuncGetAttributes(cudaFuncAttributes* out, const void* kernel) {
    *out = {};
    out->ptxVersion = out->binaryVersion =
        10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
    return forward("kernel_attributes", kernel, &out->numRegs, &out->maxThreadsPerBlock, &out->sharedSizeBytes,
                   &out->maxDynamicSharedSizeBytes);
}
API cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
API cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads, size_t bytes) {
    return forward("occupancy", blocks, kernel, threads, bytes);
}
API cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel, int threads, size_t bytes,
                                                           unsigned) {
    return forward("occupancy", blocks, kernel, threads, bytes);
}

// Memory
API cudaMalloc(void** pointer, size_t bytes) { return forward("allocate", pointer, bytes, true); }
API cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t) { return forward("allocate", pointer, bytes, true); }
API cudaMallocManaged(void** pointer, size_t bytes, unsigned) { return forward("allocate", pointer, bytes, false); }
API cudaMallocHost(void** pointer, size_t bytes) { return forward("allocate", pointer, bytes, false); }
API cudaHostAlloc(void** pointer, size_t bytes, unsigned) { return forward("allocate", pointer, bytes, false); }
API cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
    *pitch = (width + 511) / 512 * 512;
    return forward("allocate", pointer, *pitch * height, true);
}
API cudaHostGetDevicePointer(void** device, void* host, unsigned) { return answer(device, host); }
API cudaFree(void* pointer) { return forward("synchronise"), forward("free", pointer); }
API cudaFreeAsync(void* pointer, cudaStream_t) { return forward("free", pointer); }
API cudaFreeHost(void* pointer) { return forward("free", pointer); }
API cudaPointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
    return *out = {}, forward("memory_type", &out->type, pointer);
}
API cudaMemGetInfo(size_t* free, size_t* total) { return forward("describe", 0, free), forward("describe", 0, total); }
API cudaMemset(void* to, int value, size_t bytes) { return forward("fill", to, bytes, value & 255, bytes, 1); }
API cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
    return use(stream), forward("fill", to, bytes, value & 255, bytes, 1);
}
API cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
    return forward("fill", to, pitch, value & 255, width, height);
}
API cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
    return use(stream), forward("fill", to, pitch, value & 255, width, height);
}
API cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    return forward("copy", to, bytes, from, bytes, bytes, 1, kind);
}
API cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    return use(stream), forward("copy", to, bytes, from, bytes, bytes, 1, kind);
}
API cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                 cudaMemcpyKind kind) {
    return forward("copy", to, to_pitch, from, from_pitch, width, height, kind);
}
API cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                      cudaMemcpyKind kind, cudaStream_t stream) {
    return use(stream), forward("copy", to, to_pitch, from, from_pitch, width, height, kind);
}
API cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind) {
    return forward("copy_to_symbol", symbol, from, bytes, offset, kind);
}
API cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return use(stream), forward("copy_to_symbol", symbol, from, bytes, offset, kind);
}
API cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind) {
    return forward("copy_from_symbol", to, symbol, bytes, offset, kind);
}
API cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind,
                              cudaStream_t stream) {
    return use(stream), forward("copy_from_symbol", to, symbol, bytes, offset, kind);
}
API cudaGetSymbolAddress(void** address, const void* symbol) { return forward("find_symbol", symbol, address, 0); }
API cudaGetSymbolSize(size_t* bytes, const void* symbol) { return forward("find_symbol", symbol, 0, bytes); }
API cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) { return answer(pool, ++handles); }
API cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
API cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
ALIAS(cudaMallocAsync, _ptsz);
ALIAS(cudaFreeAsync, _ptsz);
ALIAS(cudaMemset, _ptds);
ALIAS(cudaMemsetAsync, _ptsz);
ALIAS(cudaMemcpy, _ptds);
ALIAS(cudaMemcpyAsync, _ptsz);
ALIAS(cudaMemcpy2D, _ptds);
ALIAS(cudaMemcpy2DAsync, _ptsz);
ALIAS(cudaMemcpyToSymbol, _ptds);
ALIAS(cudaMemcpyToSymbolAsync, _ptsz);
ALIAS(cudaMemcpyFromSymbol, _ptds);
ALIAS(cudaMemcpyFromSymbolAsync, _ptsz);

// Streams and events
API cudaStreamCreate(cudaStream_t* stream) { return create(stream, 0); }
API cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) { return create(stream, flags); }
API cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) { return create(stream, flags); }
API cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return answer(least, 0), answer(greatest, -5); }
API cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
API cudaStreamSynchronize(cudaStream_t stream) { return forward("synchronise", stream); }
API cudaStreamQuery(cudaStream_t stream) { return forward("synchronise", stream); }
API cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) { return forward("wait", stream, event); }
API cudaStreamSetAttribute(cudaStream_t, cudaStreamAttrID, const cudaStreamAttrValue*) { return cudaSuccess; }
API cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
    return answer(status, cudaStreamCaptureStatusNone);
}
API cudaEventCreate(cudaEvent_t* event) { return answer(event, ++handles); }
API cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return answer(event, ++handles); }
API cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
API cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return forward("record", event, stream); }
API cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
    return forward("record", event, stream);
}
API cudaEventSynchronize(cudaEvent_t event) { return forward("await_event", event); }
API cudaEventQuery(cudaEvent_t event) { return forward("await_event", event); }
API cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) { return answer(milliseconds, 1); }
ALIAS(cudaStreamSynchronize, _ptsz);
ALIAS(cudaStreamQuery, _ptsz);
ALIAS(cudaStreamWaitEvent, _ptsz);
ALIAS(cudaEventRecord, _ptsz);

// The device
API cudaDeviceSynchronize() { return forward("synchronise"); }
API cudaDeviceReset() { return cudaSuccess; }
API cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
API cudaDeviceSetLimit(cudaLimit, size_t) { return cudaSuccess; }
API cudaSetDevice(int device) { return device ? last_error = cudaErrorInvalidDevice : cudaSuccess; }
API cudaGetDevice(int* device) { return answer(device, 0); }
API cudaGetDeviceCount(int* count) { return answer(count, 1); }
API cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
API cudaRuntimeGetVersion(int* version) { return answer(version, CUDART_VERSION); }
API cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { return forward("device_attribute", value, which); }
API cudaGetDeviceProperties(cudaDeviceProp* out, int) {  // CUDA 12's header renames it to ..._v2
    *out = {};
    out->major = attribute(cudaDevAttrComputeCapabilityMajor);
    out->minor = attribute(cudaDevAttrComputeCapabilityMinor);
    out->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
    out->warpSize = attribute(cudaDevAttrWarpSize);
    out->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
    out->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
    out->maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
    out->regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
    out->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
    out->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
    out->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    out->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    out->reservedSharedMemPerBlock = attribute(cudaDevAttrReservedSharedMemoryPerBlock);
    out->totalConstMem = attribute(cudaDevAttrTotalConstantMemory);
    out->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
    out->cooperativeLaunch = out->unifiedAddressing = out->managedMemory = out->concurrentKernels = 1;
    for (int axis = 0; axis < 3; ++axis) {
        out->maxThreadsDim[axis] = attribute(cudaDeviceAttr(cudaDevAttrMaxBlockDimX + axis));
        out->maxGridSize[axis] = attribute(cudaDeviceAttr(cudaDevAttrMaxGridDimX + axis));
    }
    return forward("describe", out->name, &out->totalGlobalMem);
}

// Hints, whose parameters differ between releases.
#define IGNORED(name) \
    API name##_ignored() __asm__(#name); \
    API name##_ignored() { return cudaSuccess; }
IGNORED(cudaMemPrefetchAsync)
IGNORED(cudaMemAdvise)
IGNORED(cudaHostRegister)
IGNORED(cudaHostUnregister)
IGNORED(cudaSetDeviceFlags)
IGNORED(cudaDeviceSetSharedMemConfig)
IGNORED(cudaProfilerStart)
IGNORED(cudaProfilerStop)

// Programs ask for driver functions up front, and may never call them at the sizes that are checked.
static cudaError_t find(const char* name, void** function, cudaDriverEntryPointQueryResult* status) {
    answer(function, !strcmp(name, "cuTensorMapEncodeTiled") ? (void*)&cuTensorMapEncodeTiled
                     : !strcmp(name, "cuMemGetAddressRange") ? (void*)&address_range
                                                             : (void*)&unknown_driver_function);
    return answer(status, cudaDriverEntryPointSuccess);
}
#if CUDART_VERSION >= 12050
API cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                     cudaDriverEntryPointQueryResult* status) {
    return find(name, function, status);
}
#endif
#if CUDART_VERSION < 13000
API cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                            cudaDriverEntryPointQueryResult* status) {
    return find(name, function, status);
}
API cudaThreadSynchronize() { return forward("synchronise"); }
#endif

// Errors
API cudaPeekAtLastError() { return last_error; }
API cudaGetLastError() {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}
extern "C" const char* cudaGetErrorName(cudaError_t error) {
    return !error                                   ? "cudaSuccess"
           : error == cudaErrorInvalidConfiguration ? "cudaErrorInvalidConfiguration"
           : error == cudaErrorInvalidValue         ? "cudaErrorInvalidValue"
                                                    : "cudaErrorUnknown";
}
extern "C" const char* cudaGetErrorString(cudaError_t error) {
    return !error                                   ? "no error"
           : error == cudaErrorInvalidConfiguration ? "invalid configuration argument"
           : error == cudaErrorInvalidValue         ? "invalid argument"
                                                    : "unknown error";
}
