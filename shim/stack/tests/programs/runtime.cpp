// Stands in for the CUDA runtime that launches.cu calls.
extern "C" {
int (*probe)();
}

#define PROBES(name) extern "C" int name() { return probe(); }
#define SUCCEEDS(name) extern "C" int name() { return 0; }

PROBES(cudaMalloc)
PROBES(cudaGetLastError)
PROBES(cudaLaunchKernel)
PROBES(__cudaLaunchKernel)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(__cudaGetKernel)
SUCCEEDS(__cudaInitModule)
SUCCEEDS(__cudaPopCallConfiguration)
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaRegisterFatBinary)
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterFunction)
SUCCEEDS(__cudaUnregisterFatBinary)
