// For each query, the probability of each document: cosine similarity, then a softmax over the documents.
// Usage: retrieval [queries] [documents] [dimensions]
#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                                  \
    do {                                                                             \
        cudaError_t status = (call);                                                 \
        if (status != cudaSuccess) {                                                 \
            std::fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(status)); \
            std::exit(2);                                                            \
        }                                                                            \
    } while (0)

__global__ void normalize(const float* raw, float* unit, int rows, int dims) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float squares = 0.0f;
    for (int d = 0; d < dims; d++) squares += raw[row * dims + d] * raw[row * dims + d];
    float scale = 1.0f / sqrtf(squares + 1e-12f);
    for (int d = 0; d < dims; d++) unit[row * dims + d] = raw[row * dims + d] * scale;
}

__global__ void similarity(const float* a, const float* b, float* scores, int queries, int documents, int dims) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < queries && j < documents) {
        float sum = 0.0f;
        for (int d = 0; d < dims; d++) sum += a[i * dims + d] * b[j * dims + d];
        scores[i * documents + j] = sum;
    }
}

__global__ void softmax(const float* scores, float* probabilities, int rows, int columns) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float top = -INFINITY;
    for (int c = 0; c < columns; c++) top = fmaxf(top, scores[row * columns + c]);
    float total = 0.0f;
    for (int c = 0; c < columns; c++) total += expf(scores[row * columns + c] - top);
    for (int c = 0; c < columns; c++) probabilities[row * columns + c] = expf(scores[row * columns + c] - top) / total;
}

static std::vector<float> random_matrix(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::rand() / float(RAND_MAX) - 0.5f;
    return values;
}

static float* to_device(const std::vector<float>& values) {
    float* pointer;
    CHECK(cudaMalloc(&pointer, values.size() * sizeof(float)));
    CHECK(cudaMemcpy(pointer, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
    return pointer;
}

int main(int argc, char** argv) {
    const int queries = argc > 1 ? std::atoi(argv[1]) : 2048;
    const int documents = argc > 2 ? std::atoi(argv[2]) : 4096;
    const int dims = argc > 3 ? std::atoi(argv[3]) : 256;

    std::vector<float> query = random_matrix(size_t(queries) * dims), document = random_matrix(size_t(documents) * dims);
    std::vector<float> result(size_t(queries) * documents);
    float *d_query = to_device(query), *d_document = to_device(document), *d_unit = to_device(document);
    float *d_scores = to_device(result), *d_result = to_device(result);

    cudaEvent_t start, stop;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    const int threads = 128;
    dim3 tile(16, 16);
    dim3 tiles((documents + tile.x - 1) / tile.x, (queries + tile.y - 1) / tile.y);
    float best_ms = INFINITY;
    for (int repeat = 0; repeat < 3; repeat++) {
        CHECK(cudaEventRecord(start));
        normalize<<<(documents + threads - 1) / threads, threads>>>(d_document, d_unit, documents, dims);
        CHECK(cudaGetLastError());
        similarity<<<tiles, tile>>>(d_query, d_unit, d_scores, queries, documents, dims);
        CHECK(cudaGetLastError());
        softmax<<<(queries + threads - 1) / threads, threads>>>(d_scores, d_result, queries, documents);
        CHECK(cudaEventRecord(stop));
        CHECK(cudaEventSynchronize(stop));
        float ms;
        CHECK(cudaEventElapsedTime(&ms, start, stop));
        best_ms = std::fmin(best_ms, ms);
    }
    CHECK(cudaMemcpy(result.data(), d_result, result.size() * sizeof(float), cudaMemcpyDeviceToHost));
    std::printf("kernels: %.4f ms\n", best_ms);

    // The last query again, on the host.
    std::vector<double> expected(documents);
    double total = 0, worst = 0;
    for (int j = 0; j < documents; j++) {
        double dot = 0, squares = 0;
        for (int d = 0; d < dims; d++) {
            dot += double(query[size_t(queries - 1) * dims + d]) * document[size_t(j) * dims + d];
            squares += double(document[size_t(j) * dims + d]) * document[size_t(j) * dims + d];
        }
        total += expected[j] = std::exp(dot / std::sqrt(squares));
    }
    for (int j = 0; j < documents; j++)
        worst = std::fmax(worst, std::fabs(result[size_t(queries - 1) * documents + j] * total / expected[j] - 1));
    std::printf("%s (largest relative error %.1e)\n", worst < 1e-4 ? "PASSED" : "FAILED", worst);

    for (float* pointer : {d_query, d_document, d_unit, d_scores, d_result}) CHECK(cudaFree(pointer));
    return worst < 1e-4 ? 0 : 1;
}
