// A library that links the runtime statically, as nvcc does by default.
extern "C" int cudaSetDevice(int device);

// Where nvcc lists a library's kernels.
__attribute__((used, section(".nvFatBinSegment"))) static const char kernels[8] = {};

extern "C" int choose_device(int device) { return cudaSetDevice(device); }
