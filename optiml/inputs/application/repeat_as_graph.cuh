// Makes a loop's launches from a graph, which saves most of the host's time for each. `trip` launches on its stream.
template <typename Trip> static void repeat_as_graph(long long trips, Trip trip) {
    constexpr int together = 60;  // after which any exchange among six pointers has come full circle
    cudaStream_t recording;
    if (trips >= 4 * together && !cudaStreamCreateWithFlags(&recording, cudaStreamNonBlocking)) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        if (!cudaStreamBeginCapture(recording, cudaStreamCaptureModeThreadLocal)) {
            for (int made = 0; made < together; ++made) trip(recording);
            if (!cudaStreamEndCapture(recording, &graph)) {
                if (!cudaGraphInstantiateWithFlags(&executable, graph, 0)) {
                    while (trips >= together && !cudaGraphLaunch(executable, 0)) trips -= together;
                    cudaGraphExecDestroy(executable);
                }
                cudaGraphDestroy(graph);
            }
        }
        cudaStreamDestroy(recording);
    }
    for (; trips > 0; --trips) trip(0);
}
