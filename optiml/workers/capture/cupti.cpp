// The driver loads this into a program through CUDA_INJECTION64_PATH. It times every kernel and memset, and tells the
// worker (gpu_process.py) of allocations, and of the launches that the worker asks for.
#include <cupti.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "channel.h"

#define QUOTED(name) #name
// By name, since the linker may not know where the driver is. cuda.h turns some names into those of later versions.
#define DRIVER(name) ((decltype(&name))dlsym(driver, QUOTED(name)))

namespace {

struct Launch {
    std::string symbol;
    CUfunction function;
    unsigned shape[7];  // the grid, the block and the bytes of dynamic shared memory
    void** arguments;
};

struct Kernel {
    uint64_t launches = 0, next = 0;  // the worker is told of the launch numbered `next`
};

struct Total {
    uint64_t launches = 0, nanoseconds = 0;
};

struct Graph {
    CUgraph copy;  // the program may destroy its own
    std::vector<CUgraphNode> nodes;
    std::map<size_t, Launch> launches;  // by their place among the nodes
};

void* driver;
CUcontext context;
CUfunction launching;
std::function<void()> catch_up;   // brings memory to where it will be when the launch that is told of begins
std::atomic<int> open_captures;  // while a stream is captured, launches do not run, and waiting is an error
bool may_run_ahead = getenv("OPTIML_SAVES_LAUNCHES");
thread_local bool is_inside;      // our own calls of the driver come back to us

// Never destroyed, since the last records arrive while the process exits.
auto& kernels = *new std::unordered_map<std::string, Kernel>;
auto& graphs = *new std::map<CUgraphExec, Graph>;
auto& totals = *new std::map<std::pair<std::string, uint32_t>, Total>;  // by symbol and watched call, or 0
auto& watched = *new std::set<uint32_t>;
auto& devices = *new std::set<uint32_t>;
auto& totals_lock = *new std::mutex;

void CUPTIAPI give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
    *size = 4 << 20, *most_records = 0;
    *buffer = static_cast<uint8_t*>(aligned_alloc(8, *size));
}

void CUPTIAPI take_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t filled) {
    std::lock_guard<std::mutex> lock(totals_lock);
    for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
        const auto* kernel = reinterpret_cast<CUpti_ActivityKernel9*>(record);
        const auto* memset = reinterpret_cast<CUpti_ActivityMemset4*>(record);
        bool is_kernel = record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        uint64_t start = is_kernel ? kernel->start : memset->start, end = is_kernel ? kernel->end : memset->end;
        if (!start || end < start) continue;  // cut off by the exit
        uint32_t call = is_kernel && watched.count(kernel->correlationId) ? kernel->correlationId : 0;
        Total& total = totals[{is_kernel ? kernel->name : "memset", call}];
        if (is_kernel) devices.insert(kernel->deviceId);
        total.launches++, total.nanoseconds += end - start;
    }
    free(buffer);
}

void obey_on_device(const Order& order) {
    static auto& data = *new std::string;
    data.resize(order.bytes);
    if (order.verb != FETCH) receive_all(data.data(), data.size());
    if (order.verb == STORE) {
        DRIVER(cuMemcpyHtoD)(order.address, data.data(), data.size());
        return void(DRIVER(cuCtxSynchronize)());
    }
    if (order.verb == FIND_VARIABLE) {
        CUmodule module;
        struct { CUdeviceptr address; size_t bytes; } found = {};
        if (!DRIVER(cuFuncGetModule)(&module, launching))
            DRIVER(cuModuleGetGlobal)(&found.address, &found.bytes, module, data.c_str());
        return reply(&found, sizeof found);
    }
    if (open_captures) return reply(nullptr, 0);
    if (catch_up && may_run_ahead) catch_up();
    DRIVER(cuCtxPushCurrent)(context);
    bool failed = DRIVER(cuCtxSynchronize)() || DRIVER(cuMemcpyDtoH)(data.data(), order.address, data.size());
    CUcontext ours;
    DRIVER(cuCtxPopCurrent)(&ours);
    reply(data.data(), failed ? 0 : data.size());
}

// The runtime may launch a CUkernel, which belongs to no context, in the place of a CUfunction.
CUfunction as_function(CUfunction handle) {
    CUmodule module;
    if (DRIVER(cuFuncGetModule)(&module, handle)) DRIVER(cuKernelGetFunction)(&handle, (CUkernel)handle);
    return handle;
}

void on_launch(const Launch& launch, uint32_t call) {
    Kernel& kernel = kernels[launch.symbol];
    uint64_t ordinal = kernel.launches++;
    if (ordinal < kernel.next) return;
    launching = as_function(launch.function);
    std::vector<uint64_t> arguments;  // the address and the size of each
    for (size_t at = 0, offset, bytes; launch.arguments && !DRIVER(cuFuncGetParamInfo)(launching, at, &offset, &bytes); ++at)
        arguments.insert(arguments.end(), {(uint64_t)launch.arguments[at], bytes});
    kernel.next = ask("launch", launch.symbol.c_str(), ordinal, call, launch.shape, arguments.data(), arguments.size());
    std::lock_guard<std::mutex> lock(totals_lock);
    watched.insert(call);
}

void on_instantiate(CUgraphExec executable, CUgraph own) {
    Graph graph;
    size_t count = 0;
    graphs.erase(executable);
    if (DRIVER(cuGraphClone)(&graph.copy, own) || DRIVER(cuGraphGetNodes)(own, nullptr, &count)) return;
    graph.nodes.resize(count);
    DRIVER(cuGraphGetNodes)(own, graph.nodes.data(), &count);
    for (size_t at = 0; at < count; ++at) {
        CUgraphNodeType type;
        CUDA_KERNEL_NODE_PARAMS p;
        const char* symbol;
        DRIVER(cuGraphNodeFindInClone)(&graph.nodes[at], graph.nodes[at], graph.copy);
        DRIVER(cuGraphNodeGetType)(graph.nodes[at], &type);
        if (type != CU_GRAPH_NODE_TYPE_KERNEL || DRIVER(cuGraphKernelNodeGetParams)(graph.nodes[at], &p)) continue;
        CUfunction function = as_function(p.func ?: (CUfunction)p.kern);
        if (DRIVER(cuFuncGetName)(&symbol, function)) continue;
        graph.launches[at] = {symbol, function, {p.gridDimX, p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY,
                                                 p.blockDimZ, p.sharedMemBytes}, p.kernelParams};
    }
    graphs[executable] = graph;
}

// To show the memory that a kernel in a graph meets, the nodes before it are run ahead of the graph's own launch.
// They so run twice, which only a run that saves launches asks for, and nothing else is learned from such a run.
void on_graph_launch(const Graph& graph, uint32_t call) {
    size_t done = 0;
    for (const auto& [place, launch] : graph.launches) {
        catch_up = [&, end = place] {
            CUgraphExec part;
            if (done == end || DRIVER(cuGraphInstantiateWithFlags)(&part, graph.copy, 0)) return;
            for (size_t at = 0; at < graph.nodes.size(); ++at)
                DRIVER(cuGraphNodeSetEnabled)(part, graph.nodes[at], done <= at && at < end);
            DRIVER(cuCtxSynchronize)(), DRIVER(cuGraphLaunch)(part, nullptr), DRIVER(cuCtxSynchronize)();
            DRIVER(cuGraphExecDestroy)(part);
            done = end;
        };
        on_launch(launch, call);
    }
    catch_up = nullptr;
}

// Fresh memory is cleared, so that the parts which nothing writes are the same in every run. Copies do it, because
// memsets count as the program's time.
void on_allocate(CUdeviceptr address, size_t bytes, CUstream stream, bool may_clear = true) {
    static const std::vector<char>& zeros = *new std::vector<char>(1 << 16);
    if (!bytes || !ask("allocate", address, bytes) || !may_clear || open_captures) return;
    DRIVER(cuMemcpyHtoDAsync)(address, zeros.data(), std::min(bytes, zeros.size()), stream);
    for (size_t done = zeros.size(); done < bytes; done *= 2)
        DRIVER(cuMemcpyDtoDAsync)(address + done, address, std::min(done, bytes - done), stream);
    DRIVER(cuStreamSynchronize)(stream);
}

#define CALL(name) case CUPTI_DRIVER_TRACE_CBID_##name
#define PARAMETERS(name) (*static_cast<const name##_params*>(call.functionParams))

void before(CUpti_CallbackId id, const CUpti_CallbackData& call) {
    switch (id) {
        CALL(cuLaunchKernel): CALL(cuLaunchKernel_ptsz):
        CALL(cuLaunchCooperativeKernel): CALL(cuLaunchCooperativeKernel_ptsz): {
            const auto& p = PARAMETERS(cuLaunchCooperativeKernel);  // they all begin alike
            if (open_captures || !call.symbolName) return;
            return on_launch({call.symbolName, p.f, {p.gridDimX, p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY,
                                                     p.blockDimZ, p.sharedMemBytes}, p.kernelParams}, call.correlationId);
        }
        CALL(cuLaunchKernelEx): CALL(cuLaunchKernelEx_ptsz): {
            const auto& p = PARAMETERS(cuLaunchKernelEx);
            const CUlaunchConfig& c = *p.config;
            if (open_captures || !call.symbolName) return;
            return on_launch({call.symbolName, p.f, {c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY,
                                                     c.blockDimZ, c.sharedMemBytes}, p.kernelParams}, call.correlationId);
        }
        CALL(cuGraphLaunch): CALL(cuGraphLaunch_ptsz): {
            auto found = graphs.find(PARAMETERS(cuGraphLaunch).hGraph);
            if (found != graphs.end()) on_graph_launch(found->second, call.correlationId);
            return;
        }
        CALL(cuMemFree_v2): CALL(cuMemFreeAsync): CALL(cuMemFreeAsync_ptsz):
            return void(ask("free", PARAMETERS(cuMemFree_v2).dptr));
        CALL(cuDevicePrimaryCtxReset): CALL(cuDevicePrimaryCtxReset_v2): CALL(cuCtxDestroy_v2):
            return void(ask("free_all"));
        CALL(cuStreamEndCapture): CALL(cuStreamEndCapture_ptsz):
            open_captures = std::max(0, open_captures - 1);
    }
}

void after_success(CUpti_CallbackId id, const CUpti_CallbackData& call) {
    switch (id) {
        CALL(cuMemAlloc_v2):
            return on_allocate(*PARAMETERS(cuMemAlloc_v2).dptr, PARAMETERS(cuMemAlloc_v2).bytesize, nullptr);
        CALL(cuMemAllocManaged):
            return on_allocate(*PARAMETERS(cuMemAllocManaged).dptr, PARAMETERS(cuMemAllocManaged).bytesize, nullptr, false);
        CALL(cuMemAllocPitch_v2): {
            const auto& p = PARAMETERS(cuMemAllocPitch_v2);
            return on_allocate(*p.dptr, *p.pPitch * p.Height, nullptr);
        }
        CALL(cuMemAllocAsync): CALL(cuMemAllocAsync_ptsz): {
            const auto& p = PARAMETERS(cuMemAllocAsync);
            bool is_per_thread = !p.hStream && id == CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync_ptsz;
            return on_allocate(*p.dptr, p.bytesize, is_per_thread ? CU_STREAM_PER_THREAD : p.hStream);
        }
        CALL(cuStreamBeginCapture_v2): CALL(cuStreamBeginCapture_v2_ptsz):
            return void(++open_captures);
        CALL(cuGraphInstantiate_v2): CALL(cuGraphInstantiateWithFlags):
        CALL(cuGraphInstantiateWithParams): CALL(cuGraphInstantiateWithParams_ptsz): {
            const auto& p = PARAMETERS(cuGraphInstantiateWithFlags);
            return on_instantiate(*p.phGraphExec, p.hGraph);
        }
    }
}

void CUPTIAPI on_call(void*, CUpti_CallbackDomain, CUpti_CallbackId id, const void* data) {
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    if (is_inside) return;
    std::lock_guard<std::recursive_mutex> lock(channel_lock);
    is_inside = true;
    context = call.context ?: context;
    if (call.callbackSite == CUPTI_API_ENTER) before(id, call);
    else if (call.functionReturnValue && !*static_cast<CUresult*>(call.functionReturnValue)) after_success(id, call);
    is_inside = false;
}

void finish() {
    is_inside = true;
    ask("free_all");
    DRIVER(cuCtxSetCurrent)(context);
    CUresult fault = DRIVER(cuCtxSynchronize)();
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    for (const auto& [key, total] : totals) ask("time", key.first.c_str(), key.second, total.launches, total.nanoseconds);
    ask("finish", fault, devices.size());
}

}  // namespace

extern "C" int InitializeInjection() {
    for (const char* rank : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "RANK"})
        if (getenv(rank) && atoi(getenv(rank))) return ask("other_rank"), 1;
    driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    CUpti_SubscriberHandle subscriber;
    const char* problem = "it needs a driver for CUDA 12.4 or later";
    CUptiResult error = cuptiSubscribe(&subscriber, on_call, nullptr);
    if (!error) error = cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
    if (!error) error = cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
    if (!error) error = cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (!error) error = cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
    if (error) cuptiGetResultString(error, &problem);
    if (error || !DRIVER(cuFuncGetParamInfo)) ask("refuse", problem);
    atexit(finish);
    return 1;
}
