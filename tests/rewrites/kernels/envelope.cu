// The peak of each window of each track. Blocks are numbered track by track.
__global__ void envelope(const float* audio, float* peaks, int length, int span, int chunks) {
    const int track = blockIdx.x / chunks, chunk = blockIdx.x - track * chunks;
    const int first = threadIdx.x + 64 * chunk;
    if (first >= length) return;
    float peak = 0.0f;
    for (int s = first; s < first + span; s++) peak = fmaxf(peak, audio[track * (length + span) + s]);
    peaks[track * length + first] = peak;
}

extern "C" void solve(const float* audio, float* peaks, int tracks, int length, int span) {
    const int chunks = (length + 63) / 64;
    envelope<<<tracks * chunks, 64>>>(audio, peaks, length, span, chunks);
}
