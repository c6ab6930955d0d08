__global__ void k(const float* logits, const int* labels, float* loss, int rows, int classes) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    loss[r] = -logits[r * classes + labels[r]];
}
void run(const float* logits, const int* labels, float* loss, int rows, int classes) {
    k<<<(rows + 63) / 64, 64>>>(logits, labels, loss, rows, classes);
}
