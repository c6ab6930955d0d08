// Present value, modified duration and convexity for a book of bonds.
// Each bond's cash flows are discounted on the zero curve plus its own spread.
#include <cuda_runtime.h>
#include <cmath>

__global__ void PriceBonds(const float* CashFlows, const float* ZeroCurve, const float* Spread,
                           float* Price, float* Duration, float* Convexity,
                           int NumBonds, int NumPeriods, float YearFraction)
{
    int Bond = blockIdx.x * blockDim.x + threadIdx.x;
    if (Bond >= NumBonds)
        return;

    float Value = 0, FirstOrder = 0, SecondOrder = 0;
    for (int Period = 1; Period <= NumPeriods; Period++)
    {
        float Time = Period * YearFraction;
        float Growth = 1 + (ZeroCurve[Period - 1] + Spread[Bond]) * YearFraction;
        float Discounted = CashFlows[(size_t)Bond * NumPeriods + Period - 1] / powf(Growth, (float)Period);

        Value += Discounted;
        FirstOrder += Discounted * Time / Growth;
        SecondOrder += Discounted * Time * (Time + YearFraction) / (Growth * Growth);
    }

    Price[Bond] = Value;
    Duration[Bond] = FirstOrder / Value;
    Convexity[Bond] = SecondOrder / Value;
}

extern "C" void solve(const float* CashFlows, const float* ZeroCurve, const float* Spread,
                      float* Price, float* Duration, float* Convexity,
                      int NumBonds, int NumPeriods, float YearFraction)
{
    const int BlockSize = 256;
    int GridSize = (NumBonds + BlockSize - 1) / BlockSize;
    PriceBonds<<<GridSize, BlockSize>>>(CashFlows, ZeroCurve, Spread, Price, Duration, Convexity,
                                        NumBonds, NumPeriods, YearFraction);
}
