// Functions with the names of CUDA's, which show what reaches them through a hook.
#include <pthread.h>

#include <cstddef>

struct Dim3 { unsigned x, y, z; };
struct Words3 { size_t word[3]; };
struct Words4 { size_t word[4]; };

extern "C" {

int cudaGetLastError() { return 0; }
int cudaFree(void *pointer) { return pointer != nullptr; }
int cudaSetDevice(int device) { return device; }

// Each digit of the result is one argument.
int cudaLaunchKernel(size_t func, Dim3 grid, Dim3 block, size_t args, size_t shared, size_t stream) {
    const size_t digits[] = {func, grid.x, grid.y, grid.z, block.x, block.z, args, shared, stream};
    int result = 0;
    for (size_t digit : digits) result = result * 10 + digit;
    return result;
}
int cudaMemset3DAsync(Words4 pitched, int value, Words3 extent, size_t stream) {
    return pitched.word[0] * 10000 + pitched.word[3] * 1000 + value * 100 + extent.word[2] * 10 + stream;
}
int cuTexRefSetMipmapLevelClamp(size_t texture, float low, float high) { return texture * 100 + low * 10 + high; }

int cudaStreamSynchronize(size_t value) { throw static_cast<int>(value); }
int catch_exception(size_t value) {
    try {
        return -cudaStreamSynchronize(value);
    } catch (int thrown) {
        return thrown;
    }
}

int cudaDeviceSynchronize() {
    volatile int status = 0;  // A function that starts with a call would be refused.
    pthread_cancel(pthread_self());
    pthread_testcancel();
    return status;
}
int destructors_run_by_cancellation() {
    static int count;
    struct Counted { ~Counted() { count++; } };
    auto body = [](void *) -> void * {
        Counted counted;
        cudaDeviceSynchronize();
        return nullptr;
    };
    pthread_t thread;
    void *result;
    pthread_create(&thread, nullptr, body, nullptr);
    pthread_join(thread, &result);
    return result == PTHREAD_CANCELED ? count : -1;
}
}
