// A module that takes addresses, so that neither file includes PyTorch's headers.
#include <pybind11/pybind11.h>

extern "C" void solve(const float* x, const float* gamma, const float* beta, float* y, int tokens, int width);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    module.def("run", [](size_t x, size_t gamma, size_t beta, size_t y, int tokens, int width) {
        solve((float*)x, (float*)gamma, (float*)beta, (float*)y, tokens, width);
    });
}
