__global__ void table_gradient(const float* upstream, const int* token, float* table, int count, int dim) {
    int t = blockIdx.x * 64 + threadIdx.x;
    if (t >= count) return;
    int slot = token[t];
    for (int d = 0; d < dim; ++d) {
        int at = slot * dim + d;
        atomicAdd(&table[at], -0.5f * upstream[t * dim + d]);
    }
}

extern "C" void solve(const float* upstream, const int* token, float* table, int count, int dim) {
    table_gradient<<<(count + 63) / 64, 64>>>(upstream, token, table, count, dim);
}
