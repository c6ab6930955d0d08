// Harris corner response: Sobel gradients, structure tensor averaged over a 5x5 window.
// The image is extended by repeating its edge pixels.
#include <cuda_runtime.h>

#define TILE 16
#define WIN 2                  // window radius
#define GRAD (TILE + 2 * WIN)  // gradients needed by one tile
#define PATCH (GRAD + 2)       // pixels needed by those gradients

__global__ void harrisResponse(const float* d_img, float* d_resp, int rows, int cols, int tilesPerRow, float kappa)
{
    __shared__ float s_img[PATCH][PATCH];
    __shared__ float s_Ix[GRAD][GRAD];
    __shared__ float s_Iy[GRAD][GRAD];

    int tx = threadIdx.x, ty = threadIdx.y;
    int r0 = (blockIdx.x / tilesPerRow) * TILE;
    int c0 = (blockIdx.x % tilesPerRow) * TILE;

    for (int i = ty; i < PATCH; i += TILE)
        for (int j = tx; j < PATCH; j += TILE) {
            int r = min(max(r0 + i - WIN - 1, 0), rows - 1);
            int c = min(max(c0 + j - WIN - 1, 0), cols - 1);
            s_img[i][j] = d_img[(size_t)r * cols + c];
        }
    __syncthreads();

    for (int i = ty; i < GRAD; i += TILE)
        for (int j = tx; j < GRAD; j += TILE) {
            s_Ix[i][j] = (s_img[i][j + 2] + 2 * s_img[i + 1][j + 2] + s_img[i + 2][j + 2])
                       - (s_img[i][j] + 2 * s_img[i + 1][j] + s_img[i + 2][j]);
            s_Iy[i][j] = (s_img[i + 2][j] + 2 * s_img[i + 2][j + 1] + s_img[i + 2][j + 2])
                       - (s_img[i][j] + 2 * s_img[i][j + 1] + s_img[i][j + 2]);
        }
    __syncthreads();

    if (r0 + ty < rows && c0 + tx < cols) {
        float Sxx = 0, Syy = 0, Sxy = 0;
        for (int i = 0; i <= 2 * WIN; i++)
            for (int j = 0; j <= 2 * WIN; j++) {
                float gx = s_Ix[ty + i][tx + j];
                float gy = s_Iy[ty + i][tx + j];
                Sxx += gx * gx;
                Syy += gy * gy;
                Sxy += gx * gy;
            }
        float area = (2 * WIN + 1) * (2 * WIN + 1);
        Sxx /= area;
        Syy /= area;
        Sxy /= area;
        d_resp[(size_t)(r0 + ty) * cols + c0 + tx] = Sxx * Syy - Sxy * Sxy - kappa * (Sxx + Syy) * (Sxx + Syy);
    }
}

extern "C" void solve(const float* d_img, float* d_resp, int rows, int cols, float kappa)
{
    int tilesPerRow = (cols + TILE - 1) / TILE;
    int tilesPerCol = (rows + TILE - 1) / TILE;
    harrisResponse<<<tilesPerRow * tilesPerCol, dim3(TILE, TILE)>>>(d_img, d_resp, rows, cols, tilesPerRow, kappa);
}
