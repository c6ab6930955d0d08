// Preloaded into a program when there is no GPU: the emulator's stand-in runtime, with its Python half in the worker
// (emulated_process.py). Device memory is one file that both map at the same address.
#include <fcntl.h>
#include <sys/mman.h>

#include "channel.h"
#include "runtime.cpp"

namespace {

void obey_on_device(const Order&) {}  // the worker has the device's memory itself

bool share_memory() {
    struct { uint64_t address, bytes; char path[240]; } arena = {};
    ask("share_memory", &arena);
    int file = open(arena.path, O_RDWR | O_CLOEXEC);
    int flags = MAP_SHARED | MAP_FIXED_NOREPLACE | MAP_NORESERVE;
    if (mmap((void*)arena.address, arena.bytes, PROT_READ | PROT_WRITE, flags, file, 0) == MAP_FAILED)
        ask("refuse", "a program whose address space is limited");
    atexit([] { ask("finish"); });
    return true;
}

}  // namespace

extern "C" int optiml_remote_handler(const char* name, const uint64_t* words, int count) {
    [[maybe_unused]] static bool is_shared = share_memory();
    return ask_with(name, words, count);
}

// Graphs, as far as streams record them. A graph and its executable form are one number.
API cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return forward("begin_graph"); }
API cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) { return forward("end_graph", graph); }
API cudaGraphInstantiate(cudaGraphExec_t* out, cudaGraph_t graph, unsigned long long) { return answer(out, graph); }
API cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t graph, unsigned long long) {
    return answer(out, graph);
}
API cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) { return forward("launch_graph", graph); }
API cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
API cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
ALIAS(cudaStreamBeginCapture, _ptsz);
ALIAS(cudaStreamEndCapture, _ptsz);
ALIAS(cudaGraphLaunch, _ptsz);
