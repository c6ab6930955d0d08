// y[b] = leaky_relu(x[b]^T * w^T + bias), with one flat index and stepped pointers.
typedef float real;

__global__ void linear(const real* x, const real* w, const real* bias, real* y, int batch, int tokens, int fan_in, int out) {
    size_t id = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= (size_t)batch * tokens * out) return;
    int o = id % out, t = id / out % tokens, b = id / out / tokens;
    const real* column = x + (size_t)b * fan_in * tokens + t;
    const real* weights = w + o * fan_in;
    real z = bias[o];
    // The dot product of a token with a neuron.
    for (int i = 0; i < fan_in; i++, column += tokens) z = fmaf(*column, *weights++, z);
    y[id] = z > 0 ? z : 0.1f * z;
}

extern "C" void solve(const real* x, const real* w, const real* bias, real* y, int batch, int tokens, int fan_in, int out) {
    linear<<<((size_t)batch * tokens * out + 255) / 256, 256>>>(x, w, bias, y, batch, tokens, fan_in, out);
}
