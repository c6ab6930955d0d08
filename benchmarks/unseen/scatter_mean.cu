/**
 * @brief Mean aggregation for a graph network: averages edge messages into their target nodes.
 *
 * Also returns each node's in-degree. Nodes that no edge points to get zeros.
 */
#include <cuda_runtime.h>
#include <iostream>

#define gpuErrchk(ans) { gpuAssert((ans), __FILE__, __LINE__); }
inline void gpuAssert(cudaError_t code, const char *file, int line)
{
   if (code != cudaSuccess)
      std::cerr << "GPUassert: " << cudaGetErrorString(code) << " " << file << ":" << line << std::endl;
}

typedef unsigned int uint;

/// One thread per edge.
__global__ void accumulateMessages(const float *messages, const int *target, float *nodes, int *degree,
                                   uint numEdges, uint numFeatures)
{
   uint edge = blockIdx.x * blockDim.x + threadIdx.x;
   if (edge < numEdges)
   {
      int node = target[edge];
      const float *from = messages + size_t(edge) * numFeatures;
      float *to = nodes + size_t(node) * numFeatures;
      for (uint f = 0; f < numFeatures; f++)
         atomicAdd(to + f, from[f]);
      atomicAdd(&degree[node], 1);
   }
}

/// One thread per node.
__global__ void divideByDegree(float *nodes, const int *degree, uint numNodes, uint numFeatures)
{
   uint node = blockIdx.x * blockDim.x + threadIdx.x;
   if (node < numNodes && degree[node] > 0)
   {
      for (uint f = 0; f < numFeatures; f++)
         nodes[size_t(node) * numFeatures + f] /= degree[node];
   }
}

extern "C" void solve(const float *messages, const int *target, float *nodes, int *degree,
                      int numEdges, int numNodes, int numFeatures)
{
   gpuErrchk(cudaMemset(nodes, 0, sizeof(float) * numNodes * numFeatures));
   gpuErrchk(cudaMemset(degree, 0, sizeof(int) * numNodes));
   if (numEdges == 0)
      return;

   const dim3 blockSize(256, 1, 1);
   const dim3 edgeGrid((numEdges + blockSize.x - 1) / blockSize.x, 1, 1);
   const dim3 nodeGrid((numNodes + blockSize.x - 1) / blockSize.x, 1, 1);
   accumulateMessages<<<edgeGrid, blockSize>>>(messages, target, nodes, degree, numEdges, numFeatures);
   gpuErrchk(cudaPeekAtLastError());
   divideByDegree<<<nodeGrid, blockSize>>>(nodes, degree, numNodes, numFeatures);
   gpuErrchk(cudaPeekAtLastError());
}
