// Opens the runtime named on the command line and looks its functions up, as ctypes does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    // This finds the preloaded dlsym only if the search starts after the program, not after that library.
    if (argc != 2 || dlsym(RTLD_NEXT, "dlsym") != dlsym(RTLD_DEFAULT, "dlsym")) return 1;
    if (dlsym(RTLD_DEFAULT, "cudaMalloc")) return 2;

    void *runtime = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), *memory;
    if (!runtime) return 3;
    int (*allocate)(void **, size_t) = dlsym(runtime, "cudaMalloc");
    const char *(*name)(int) = dlsym(runtime, "cudaGetErrorName");
    printf("cudaMalloc %s\n", name(allocate(&memory, 13)));
    return 0;
}
