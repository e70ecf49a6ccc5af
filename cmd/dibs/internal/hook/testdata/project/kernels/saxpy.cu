__global__ void saxpy(float *y) { y[threadIdx.x] = 2 * y[threadIdx.x] + 1; }
int main() { float *y; cudaMalloc(&y, 1024); saxpy<<<1, 256>>>(y); return cudaDeviceSynchronize(); }
