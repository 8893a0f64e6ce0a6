// A user's own extension, built with line information.
__global__ void fill(float* data) { data[threadIdx.x] = 1; }
__global__ void stray_write(float* data) { data[1 << 30] = 1; }

extern "C" int launch_fill(float* data, cudaStream_t stream) {
  fill<<<1, 32, 0, stream>>>(data);
  return cudaGetLastError();
}

extern "C" int launch_stray_write(float* data) {
  stray_write<<<1, 1>>>(data);
  return cudaGetLastError();
}

extern "C" int clear_both(char* data) {
  int first = cudaMemset(data, 0, 2000);
  int second = cudaMemset(data, 0, 3000);
  return first + second;
}
