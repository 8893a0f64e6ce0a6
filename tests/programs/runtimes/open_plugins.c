// Opens each library named on the command line as Python opens an extension, then calls each.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *plugins[argc];
    for (int i = 1; i < argc; i++) {
        plugins[i] = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        if (!plugins[i]) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
    }
    for (int i = 1; i < argc; i++) ((void (*)(void))dlsym(plugins[i], "make_calls"))();
    return 0;
}
