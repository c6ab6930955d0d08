/* Running total (inclusive prefix sum) of each series; series are stored one after another. */

#include <stddef.h>

typedef float real;

static __global__ void
running_total (const real *in, real *out, size_t nseries, size_t len)
{
  size_t s = blockDim.x * (size_t) blockIdx.x + threadIdx.x;

  while (s < nseries)
    {
      const real *p = in + s * len;
      const real *end = p + len;
      real *q = out + s * len;
      real total = 0;

      while (p != end)
        {
          total += *p++;
          *q++ = total;
        }
      s += blockDim.x * gridDim.x;
    }
}

extern "C" void solve(const float *series, float *totals, int nseries, int len)
{
  running_total<<<128, 64>>> (series, totals, nseries, len);
}
