// Optimised, either of two tail calls may have been taken, so only the caller's line is certain.
extern "C" int cudaMemset(void*, int, unsigned long);
volatile int sink;

__attribute__((noipa, optimize("no-crossjumping", "no-tree-tail-merge"))) void either(void* pointer, int count) {
    if (count > 1) {
        cudaMemset(pointer, 1, 1);
    } else {
        sink = 1;
        cudaMemset(nullptr, 2, count);
    }
}

int main(int count, char** pointer) {
    either(pointer, count);  // call 1 in main
    return 0;
}
