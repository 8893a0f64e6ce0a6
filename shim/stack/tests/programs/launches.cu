// The test decodes the first CUDA call of each function named read_* or unread_*.
#define CASE extern "C" void

volatile int sink;
__global__ void plain(float* data, int index) { data[index] = 1; }
template <class T> __global__ void generic(T* data) { *data = 2; }

CASE unread_last_error() { cudaGetLastError(); cudaDeviceSynchronize(); }
CASE unread_launch() { plain<<<1, 1>>>(nullptr, 0); cudaDeviceSynchronize(); }
CASE unread_template_launch() { generic<int><<<1, 1>>>(nullptr); sink = cudaGetLastError(); }
CASE unread_launch_loop() { for (int i = 0; i <= sink; i++) plain<<<1, 1>>>(nullptr, i); cudaDeviceSynchronize(); }
CASE unread_allocation() { float* data; cudaMalloc(&data, 4); plain<<<1, 1>>>(data, 0); cudaDeviceSynchronize(); }
CASE unread_overwritten() { float *a, *b; cudaError_t e = cudaMalloc(&a, 4); e = cudaMalloc(&b, 4); sink = e; }

CASE read_last_error() { if (cudaGetLastError() != cudaSuccess) sink = 0; }
CASE read_allocation() { float* data; cudaError_t e = cudaMalloc(&data, 4); plain<<<1, 1>>>(data, 0); sink = e; }
