// Each "call N" mark is the line to report for the Nth CUDA call.
extern "C" int cudaMemset(void*, int, unsigned long), cudaFree(void*), cuMemFree_v2(void*), library_call();
void release_elsewhere(void* pointer);

#define NOINLINE __attribute__((noinline))
#define CHECK(call) do { if ((call) != 0) failures = failures + 1; } while (0)
volatile int failures;

namespace solver {
static inline void inlined(void* pointer) {
    cudaMemset(pointer, 0, 1);  // call 1 in inlined
}
NOINLINE static void tail(void* pointer, int size) {
    cudaMemset(pointer, 0, size);  // call 2 in tail
}
NOINLINE void tail_of_tail(void* pointer) { tail(pointer, 2); }
NOINLINE void versioned(void* pointer) {
    cuMemFree_v2(pointer);  // call 3 in versioned
}
}  // namespace solver

int main(int, char** pointer) {
    solver::inlined(pointer);
    solver::tail_of_tail(pointer);
    solver::versioned(pointer);
    release_elsewhere(pointer);
    CHECK(cudaMemset(pointer,  // call 5 in main
                     0, 8));
    library_call();  // call 6 in main
    return 0;
}
