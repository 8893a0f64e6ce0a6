// Each "call N" mark is the line to report for the Nth CUDA call.
#define NOINLINE __attribute__((noinline))

__global__ void plain(float* data, int index) { data[index] = 1; }
extern "C" __global__ void unmangled(float* data) { *data = 2; }
namespace solver {
template <class T> __global__ void generic(T* data) { *data = 3; }
}
namespace {
__global__ void hidden(float* data) { *data = 4; }
}

NOINLINE void tail_launch(float* data) {
    plain<<<1, 1>>>(data, 1);  // call 6 in tail_launch
}
NOINLINE void tail_allocate(float** data) {
    cudaMalloc(data, 4);  // call 7 in tail_allocate
}
NOINLINE void plain(float* data) {
    plain<<<1, 1>>>(data, 2);  // call 8 in plain
}

int main() {
    float* data = nullptr;
    cudaMalloc(&data, 4);             // call 1 in main
    plain<<<1, 1>>>(data, 0);         // call 2 in main
    unmangled<<<1, 1>>>(data);        // call 3 in main
    solver::generic<<<1, 1>>>(data);  // call 4 in main
    hidden<<<1, 1>>>(data);           // call 5 in main
    tail_launch(data);
    tail_allocate(&data);
    plain(data);
    return 0;
}
