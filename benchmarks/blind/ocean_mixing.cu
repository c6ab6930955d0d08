// One backward-Euler step of vertical diffusion in each water column (Thomas algorithm).
// Arrays are (ncol, nlev). akt(k) is the diffusivity between levels k and k+1.
// No flux through the surface or the bottom. gam receives the elimination factors.
#include <cuda_runtime.h>

#define IX(c, k) ((size_t)(c) * nlev + (k))

__global__ void vmix(const float *told, const float *akt, float *tnew, float *gam,
                     int ncol, int nlev, float dt, float dz)
{
   int ic = blockIdx.x*blockDim.x + threadIdx.x;
   if (ic < ncol) {
      float r = dt/(dz*dz);

      /* forward elimination */
      for (int k = 0; k < nlev; k++) {
         float a = 0.f, c = 0.f;
         if (k > 0)      a = -r*akt[IX(ic,k-1)];
         if (k < nlev-1) c = -r*akt[IX(ic,k)];
         float bet = 1.f - a - c;
         float rhs = told[IX(ic,k)];
         if (k > 0) {
            bet -= a*gam[IX(ic,k-1)];
            rhs -= a*tnew[IX(ic,k-1)];
         }
         gam[IX(ic,k)]  = c/bet;
         tnew[IX(ic,k)] = rhs/bet;
      }

      /* back substitution */
      for (int k = nlev-2; k >= 0; k--)
         tnew[IX(ic,k)] -= gam[IX(ic,k)]*tnew[IX(ic,k+1)];
   }
}

extern "C" void solve(const float *told, const float *akt, float *tnew, float *gam,
                      int ncol, int nlev, float dt, float dz)
{
   vmix<<<(ncol+127)/128, 128>>>(told, akt, tnew, gam, ncol, nlev, dt, dz);
}
