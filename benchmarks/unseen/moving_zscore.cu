// rolling z-score: how many standard deviations each sample is from the mean of the
// window of win samples that ends with it. only full windows are scored, so every
// channel gives nsamp-win+1 outputs
#include <math.h>
#include <cuda.h>

#define NT 128
#define SQ(a) ((a)*(a))

__global__ void zscore(float *sig,float *z,int nsamp,int nout,int win,int tiles,float eps){
	int ch=blockIdx.x/tiles;
	int t=(blockIdx.x%tiles)*NT+threadIdx.x;
	int k;
	float m,v;
	if(t<nout){
		sig+=(size_t)ch*nsamp;
		z+=(size_t)ch*nout;
		m=0.0;
		for(k=t;k<=t+win-1;k++) m=m+sig[k];
		m/=win;
		v=0.0;
		for(k=t;k<=t+win-1;k++) v=v+SQ(sig[k]-m);
		v/=win;
		z[t]=(sig[t+win-1]-m)/sqrt(v+eps);
	}
}

extern "C" void solve(float *sig,float *z,int nchan,int nsamp,int win,float eps){
	int nout=nsamp-win+1;
	if(nout<1||nchan<1) return;
	int tiles=(int)ceil(nout/(double)NT);
	zscore<<<nchan*tiles,NT>>>(sig,z,nsamp,nout,win,tiles,eps);
}
