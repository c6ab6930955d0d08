#include "sums.cuh"

void both(const float* a, float* sums_a, const int* b, int* sums_b, int rows, int cols) {
    LAUNCH_ROW_SUMS(float, 1, a, sums_a);
    LAUNCH_ROW_SUMS(int, 2, b, sums_b);
}

void elsewhere(const double* x, double* y, int rows, int cols) { LAUNCH_ROW_SUMS(double, 4, x, y); }
