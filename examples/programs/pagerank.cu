// PageRank of the graph in a file. Usage: pagerank EDGES [rounds]
#include <fstream>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

struct Graph {
  int nodes;
  const int* first_link;  // of each node's incoming links, and then their total
  const int* from;
  const float* share;  // one over the number of links that leave a node
};

__global__ void Pull(Graph graph, const float* rank, float* next, float damping) {
  const int node = blockIdx.x * blockDim.x + threadIdx.x;
  if (node >= graph.nodes) return;
  next[node] = 0;
  for (int link = graph.first_link[node]; link < graph.first_link[node + 1]; ++link)
    next[node] += rank[graph.from[link]] * graph.share[graph.from[link]];
  next[node] = (1 - damping) / graph.nodes + damping * next[node];
}

template <class T>
T* Upload(const std::vector<T>& values) {
  T* device;
  cudaMalloc(&device, values.size() * sizeof(T));
  cudaMemcpy(device, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return device;
}

std::vector<float> Rank(const Graph& graph, int rounds) {
  std::vector<float> rank(graph.nodes, 1.0f / graph.nodes);
  auto* now = Upload(rank);
  auto* next = Upload(rank);
  while (rounds-- > 0) {
    Pull<<<(graph.nodes + 63) / 64, 64>>>(graph, now, next, 0.85f);
    std::swap(now, next);
  }
  cudaMemcpy(rank.data(), now, rank.size() * sizeof(float), cudaMemcpyDeviceToHost);
  return rank;
}

int main(int argc, char* argv[]) {
  std::ifstream file(argc > 1 ? argv[1] : "");
  int nodes = 0;
  if (!(file >> nodes)) {
    std::cerr << "usage: pagerank EDGES [rounds]\n";
    return 1;
  }
  std::vector<std::vector<int>> incoming(nodes);
  std::vector<float> share(nodes);
  for (int a, b; file >> a >> b; ++share[a]) incoming[b].push_back(a);
  std::vector<int> first_link{0}, from;
  for (int node = 0; node < nodes; ++node) {
    from.insert(from.end(), incoming[node].begin(), incoming[node].end());
    first_link.push_back(from.size());
    if (share[node] > 0) share[node] = 1 / share[node];
  }

  const Graph graph{nodes, Upload(first_link), Upload(from), Upload(share)};
  const auto rank = Rank(graph, argc > 2 ? std::stoi(argv[2]) : 20);
  std::ofstream ranks("ranks.txt");
  for (float each : rank) ranks << each << '\n';
  std::cout << "ranked " << nodes << " pages" << std::endl;
}
