// clang's CUDA wrapper includes this header of cuRAND's, which a toolkit may lack.
#if __has_include_next(<curand_mtgp32_kernel.h>)
#include_next <curand_mtgp32_kernel.h>
#endif
