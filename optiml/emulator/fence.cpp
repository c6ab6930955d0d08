// Keeping host code out of device memory, which here is host memory. A touch is noted, and then let through.
#include <signal.h>
#include <sys/mman.h>

#include <cstdint>

namespace {

struct Pages {
    uintptr_t start, bytes;
};
const Pages* fenced;
int count;
volatile int touched = -1;
struct sigaction usual;

void protect(int access) {
    for (int at = 0; at < count; ++at) mprotect((void*)fenced[at].start, fenced[at].bytes, access);
}

void on_fault(int, siginfo_t* fault, void*) {
    for (int at = 0; at < count; ++at)
        if (uintptr_t(fault->si_addr) - fenced[at].start < fenced[at].bytes) touched = at;
    // The instruction runs again, and if the fence was not the cause, it crashes as usual.
    protect(PROT_READ | PROT_WRITE);
    sigaction(SIGSEGV, &usual, nullptr);
}

}  // namespace

extern "C" void put_up(const Pages* pages, int how_many) {
    fenced = pages, count = how_many, touched = -1;
    struct sigaction ours = {};
    ours.sa_sigaction = on_fault, ours.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &ours, &usual);
    protect(PROT_NONE);
}

// Which of the ranges was touched, or -1.
extern "C" int take_down() {
    protect(PROT_READ | PROT_WRITE);
    sigaction(SIGSEGV, &usual, nullptr);
    return touched;
}
