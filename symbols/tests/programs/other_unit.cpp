extern "C" int cudaFree(void*);

void release_elsewhere(void* pointer) {
    cudaFree(pointer);  // call 4 in release_elsewhere
}
