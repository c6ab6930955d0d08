// Linked into a whole program with ld's --wrap, on both devices. It saves what each region is given at its first
// call, and what the buffers hold in the end. recording.py reads its log, which has one JSON object on each line.
#include <cuda_runtime_api.h>
#include <cxxabi.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <set>
#include <string>
#include <vector>

extern "C" {
double optiml_emulated_ms = -1;  // the forecast for the latest launch, which stands in for events on the emulator
}

namespace {

enum Mode { RECORD, RERUN, NUDGED };
const size_t MOST_BYTES = size_t(16) << 30;  // of all saved buffers together
const int MOST_FINALS = 256;

struct Allocation {
    size_t bytes;
    int number;        // counts the program's own; -1 for one that a launcher made
    std::string type;  // of the first pointer to it that a region was given
};

struct Total {
    long count;
    double ms;
};

struct Span {
    cudaEvent_t start, end;
    Total* total;
};

struct State {
    std::string folder;
    FILE* log;
    Mode mode;
    std::map<uintptr_t, Allocation> allocations;
    std::map<const void*, const char*> kernels;
    std::map<std::pair<int, std::string>, Total> totals;  // by region and kernel; "" is the region as a whole
    std::vector<Span> pending;
    std::set<uintptr_t> handled;  // the allocations that this call of a region has saved or nudged
    Span open;
    cudaStream_t stream;
    int region = -1, allocated, finals;
    long call;
    size_t saved;
};

// Kernels register before this file's globals would be constructed, and buffers are freed after they are gone.
State& state() {
    static State* only = new State();
    return *only;
}

std::string demangled(const char* type) {
    char* text = abi::__cxa_demangle(type + (*type == '*'), 0, 0, 0);
    std::string name = text ? text : type;
    free(text);
    return name;
}

#define LOG(...) (state().log ? (fprintf(state().log, __VA_ARGS__), fflush(state().log)) : 0)

std::vector<char> fetched(uintptr_t address, size_t bytes) {
    std::vector<char> data(bytes);
    cudaMemcpy(data.data(), (void*)address, bytes, cudaMemcpyDeviceToHost);
    return data;
}

void save(const std::string& name, uintptr_t address, size_t bytes) {
    State& s = state();
    if (!s.log || bytes > MOST_BYTES - s.saved) return;
    s.saved += bytes;
    if (cudaDeviceSynchronize()) return;
    std::string path = s.folder + "/" + name;
    FILE* file = fopen(path.c_str(), "wb");
    if (!file) return;
    bool whole = fwrite(fetched(address, bytes).data(), 1, bytes, file) == bytes;
    if (fclose(file) || !whole) remove(path.c_str());
}

// Moves each ordinary value by its last bit, or not, as another order of operations would.
template <class Bits, class Number>
void nudge(uintptr_t address, size_t bytes) {
    static uint64_t random = 1;
    cudaDeviceSynchronize();
    std::vector<char> data = fetched(address, bytes);
    for (size_t at = 0; at + sizeof(Bits) <= bytes; at += sizeof(Bits)) {
        Bits bits;
        Number number;
        memcpy(&bits, &data[at], sizeof bits), memcpy(&number, &data[at], sizeof number);
        random = random * 6364136223846793005u + 1442695040888963407u;
        if (__builtin_isnormal(number)) bits += int(random >> 62) - 1;
        memcpy(&data[at], &bits, sizeof bits);
    }
    cudaMemcpy((void*)address, data.data(), bytes, cudaMemcpyHostToDevice);
}

void settle() {
    for (Span& span : state().pending) {
        float ms = 0;
        cudaEventSynchronize(span.end), cudaEventElapsedTime(&ms, span.start, span.end);
        cudaEventDestroy(span.start), cudaEventDestroy(span.end);
        span.total->ms += ms;
    }
    state().pending.clear();
}

Span started(Total& total, cudaStream_t stream) {
    Span span = {0, 0, &total};
    if (state().pending.size() >= 512) settle();
    cudaEventCreate(&span.start), cudaEventCreate(&span.end), cudaEventRecord(span.start, stream);
    return span;
}

void ended(const Span& span, cudaStream_t stream) {
    cudaEventRecord(span.end, stream);
    state().pending.push_back(span);
}

template <class Launch>
cudaError_t launch(const void* kernel, cudaStream_t stream, Launch real) {
    State& s = state();
    Total& total = s.totals[{s.region, s.kernels[kernel] ? s.kernels[kernel] : "?"}];
    bool timed = s.mode == RECORD && optiml_emulated_ms < 0;
    Span span = timed ? started(total, stream) : Span();
    cudaError_t error = real();
    if (timed) ended(span, stream);
    if (optiml_emulated_ms >= 0) total.ms += optiml_emulated_ms;
    if (error && !total.count) LOG("{\"kind\": \"error\", \"text\": \"%s\"}\n", cudaGetErrorString(error));
    ++total.count;
    return error;
}

// Fresh memory is cleared, so that the parts which nothing writes are the same in every run.
cudaError_t allocated(cudaError_t error, void** address, size_t bytes, cudaStream_t stream = 0) {
    State& s = state();
    if (error || !bytes) return error;
    s.allocations[(uintptr_t)*address] = {bytes, s.region < 0 ? s.allocated++ : -1, ""};
    if (s.region < 0) cudaMemsetAsync(*address, 0, bytes, stream), cudaStreamSynchronize(stream);
    return error;
}

void release(uintptr_t address) {
    State& s = state();
    auto found = s.allocations.find(address);
    if (found == s.allocations.end()) return;
    const Allocation& own = found->second;
    if (own.number >= 0 && !own.type.empty() && s.finals++ < MOST_FINALS) {
        save("final-" + std::to_string(own.number), address, own.bytes);
        LOG("{\"kind\": \"final\", \"allocation\": %d, \"type\": \"%s\"}\n", own.number, own.type.c_str());
    }
    s.allocations.erase(found);
}

void release_all() {
    if (cudaError_t error = cudaDeviceSynchronize())
        LOG("{\"kind\": \"error\", \"text\": \"%s\"}\n", cudaGetErrorString(error));
    settle();
    while (!state().allocations.empty()) release(state().allocations.begin()->first);
}

bool is_recording() { return state().mode == RECORD && state().call == 1; }

}  // namespace

extern "C" {

void optiml_configure(const char* folder, int mode) {
    State& s = state();
    s.folder = folder, s.mode = Mode(mode), s.log = fopen((s.folder + "/log.jsonl").c_str(), "a");
}

void optiml_finish() {
    release_all();
    for (auto& [key, total] : state().totals)
        LOG("{\"kind\": \"total\", \"region\": %d, \"kernel\": \"%s\", \"count\": %ld, \"ms\": %.9g}\n", key.first,
            key.second.c_str(), total.count, total.ms);
    state().totals.clear();
    LOG("{\"kind\": \"finished\"}\n");
    fflush(0);
}

void optiml_begin(int region) {
    State& s = state();
    s.region = region, s.call = ++s.totals[{region, ""}].count;
    s.handled.clear();
}

void optiml_number(const void* value, size_t bytes, const char* type, bool is_plain) {
    if (!is_recording()) return;
    std::string digits(2 * bytes + 1, 0);
    for (size_t at = 0; at < bytes; ++at) snprintf(&digits[2 * at], 3, "%02x", ((const unsigned char*)value)[at]);
    LOG("{\"kind\": \"value\", \"region\": %d, \"type\": \"%s\", \"digits\": \"%s\", \"is_plain\": %s}\n", state().region,
        demangled(type).c_str(), digits.c_str(), is_plain ? "true" : "false");
}

void optiml_pointer(const volatile void* pointer, size_t element_bytes, const char* type, bool is_const) {
    State& s = state();
    uintptr_t address = (uintptr_t)pointer, base = 0;
    Allocation* own = 0;
    auto after = s.allocations.upper_bound(address);
    if (after != s.allocations.begin() && address < std::prev(after)->first + std::prev(after)->second.bytes)
        base = std::prev(after)->first, own = &std::prev(after)->second;
    if (own && own->type.empty()) own->type = demangled(type);
    bool is_new = own && s.handled.insert(base).second;
    if (is_new && s.mode == NUDGED && !(s.call & (s.call - 1))) {
        if (own->type.rfind("float", 0) == 0) nudge<uint32_t, float>(base, own->bytes);
        if (own->type.rfind("double", 0) == 0) nudge<uint64_t, double>(base, own->bytes);
    }
    if (!is_recording()) return;
    std::string file = own ? "first-" + std::to_string(s.region) + "-" + std::to_string(own->number) : "";
    if (is_new) save(file, base, own->bytes);
    LOG("{\"kind\": \"value\", \"region\": %d, \"type\": \"%s\", \"is_const\": %s, \"is_null\": %s, \"file\": \"%s\", "
        "\"allocation\": %d, \"offset\": %zu, \"element_bytes\": %zu}\n",
        s.region, demangled(type).c_str(), is_const ? "true" : "false", address ? "false" : "true", file.c_str(),
        own ? own->number : -1, own ? size_t(address - base) : 0, element_bytes);
}

void optiml_variable(const void* symbol, size_t bytes) {
    static int count;
    void* address = 0;
    if (!is_recording()) return;
    std::string file = "variable-" + std::to_string(count++);
    if (cudaGetSymbolAddress(&address, symbol)) cudaGetLastError();
    if (address) save(file, (uintptr_t)address, bytes);
    LOG("{\"kind\": \"value\", \"region\": %d, \"type\": \"\", \"file\": \"%s\"}\n", state().region, file.c_str());
}

void optiml_go(cudaStream_t stream) {
    State& s = state();
    s.stream = stream;
    if (s.mode == RERUN && optiml_emulated_ms < 0) s.open = started(s.totals[{s.region, ""}], stream);
}

void optiml_end() {
    State& s = state();
    if (s.mode == RERUN && optiml_emulated_ms < 0) ended(s.open, s.stream);
    s.region = -1;
}

// Programs seed their random numbers from these, and two runs can be compared only if they get the same.
time_t __wrap_time(time_t* out) {
    static time_t now = 1700000000;
    return out ? *out = ++now : ++now;
}

unsigned __wrap__ZNSt13random_device9_M_getvalEv(void*) {
    static unsigned seed;
    return seed += 2654435761u;
}

void __real_exit(int);
void __wrap_exit(int status) { optiml_finish(), __real_exit(status); }

void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*, void*, void*, int*);
void __wrap___cudaRegisterFunction(void** a, const char* host, char* b, const char* name, int c, void* d, void* e, void* f,
                                   void* g, int* h) {
    state().kernels[host] = name;
    __real___cudaRegisterFunction(a, host, b, name, c, d, e, f, g, h);
}

#define WRAP(name, parameters, answer)                          \
    cudaError_t __real_##name parameters __attribute__((weak)); \
    cudaError_t __wrap_##name parameters {                      \
        auto real = __real_##name;                              \
        return answer;                                          \
    }
#define WRAP_LAUNCH(name)                                                          \
    WRAP(name, (const void* k, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), \
         launch(k, s, [&] { return real(k, g, b, a, m, s); }))

WRAP(__cudaGetKernel, (void** handle, const void* host), [&] {
    cudaError_t error = real(handle, host);
    state().kernels[*handle] = state().kernels[host];
    return error;
}())
WRAP_LAUNCH(__cudaLaunchKernel)
WRAP_LAUNCH(cudaLaunchKernel)
WRAP_LAUNCH(cudaLaunchCooperativeKernel)
WRAP(cudaLaunchKernelExC, (const cudaLaunchConfig_t* c, const void* k, void** a),
     launch(k, c->stream, [&] { return real(c, k, a); }))

WRAP(cudaMalloc, (void** p, size_t n), allocated(real(p, n), p, n))
WRAP(cudaMallocManaged, (void** p, size_t n, unsigned f), allocated(real(p, n, f), p, n))
WRAP(cudaMallocAsync, (void** p, size_t n, cudaStream_t s), allocated(real(p, n, s), p, n, s))
WRAP(cudaMallocPitch, (void** p, size_t* pitch, size_t w, size_t h), [&] {
    cudaError_t error = real(p, pitch, w, h);
    return allocated(error, p, *pitch * h);
}())
WRAP(cudaFree, (void* p), (release((uintptr_t)p), real(p)))
WRAP(cudaFreeAsync, (void* p, cudaStream_t s), (release((uintptr_t)p), real(p, s)))
WRAP(cudaDeviceReset, (), (release_all(), real()))

}  // extern "C"
