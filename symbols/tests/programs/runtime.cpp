// Stands in for the CUDA runtime: each call prints its name and its stack, as module and offset.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <cstdio>

__attribute__((always_inline)) static inline int print_stack(const char* api) {
    void* frames[32];
    int count = backtrace(frames, 32);
    std::printf("%s", api);
    for (int i = 1; i < count; i++) {
        Dl_info info;
        link_map* object;
        dladdr1(frames[i], &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
        std::printf("\t%s\t%lu", info.dli_fname, reinterpret_cast<unsigned long>(frames[i]) - object->l_addr);
    }
    std::puts("");
    return 0;
}

#define PRINTS(symbol, api) extern "C" int symbol() { return print_stack(api); }
#define IGNORED(symbol) extern "C" int symbol() { return 0; }

PRINTS(cudaMalloc, "cudaMalloc")
PRINTS(cudaMemset, "cudaMemset")
PRINTS(cudaFree, "cudaFree")
PRINTS(cuMemFree_v2, "cuMemFree")
PRINTS(cudaLaunchKernel, "cudaLaunchKernel")
PRINTS(__cudaLaunchKernel, "cudaLaunchKernel")
IGNORED(__cudaGetKernel)
IGNORED(__cudaInitModule)
IGNORED(__cudaPopCallConfiguration)
IGNORED(__cudaPushCallConfiguration)
IGNORED(__cudaRegisterFatBinary)
IGNORED(__cudaRegisterFatBinaryEnd)
IGNORED(__cudaRegisterFunction)
IGNORED(__cudaUnregisterFatBinary)

// A library without source that calls CUDA for its user.
extern "C" int library_call() {
    volatile int status = cudaFree();
    return status;
}
