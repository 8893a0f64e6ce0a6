// Makes the same calls with any runtime's headers, and prints what each returned.
#include <cuda_runtime_api.h>
#include <stdio.h>

#define SHOW(function, ...) printf("%s %s\n", #function, cudaGetErrorName(function(__VA_ARGS__)))

void make_calls(void) {
    void *memory;
    SHOW(cudaMalloc, &memory, CUDART_VERSION / 1000);
#if CUDART_VERSION >= 13000
    struct cudaMemLocation location = {cudaMemLocationTypeDevice, 3};
    SHOW(cudaMemPrefetchAsync, (void *)0x7000, 5000000000, location, 9, cudaStreamPerThread);
#else
    SHOW(cudaMemPrefetchAsync, (void *)0x7000, 5000000000, 3, cudaStreamPerThread);
#endif
}

#ifdef AT_LOAD
__attribute__((constructor)) static void at_load(void) { make_calls(); }
#endif
