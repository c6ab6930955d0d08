// Ends the unit of a launcher that takes host memory, and makes a program of it. Its one argument is a file that
// holds a call as it lies in memory at OPTIML_ADDRESS: the pointers to the arguments, then those, then the buffers.
#undef main
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int, char** optiml_words) {
    int optiml_file = ::open(optiml_words[1], O_RDONLY);
    optiml_call((void**)::mmap((void*)OPTIML_ADDRESS, ::lseek(optiml_file, 0, SEEK_END), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_FIXED, optiml_file, 0));
}
