// Each argument is a step. All statuses are read, so a step gives one finding at most.
#include "case.h"
#include <csignal>
#include <unistd.h>
enum Side { Host, Device };
static char host[64];

__attribute__((noinline)) bool upload(char *device, Side side) {
  return side == Host && cudaMemcpy(device, host, input(32), H2D) != cudaSuccess;  // the overflow
}

int main(int count, char **steps) {
  char *device;
  CHECK(cudaMalloc(&device, 16));  // the allocation
  for (int i = 1; i < count; i++) {
    if (!strcmp(steps[i], "overflow") && upload(device, Host)) puts("refused");  // the caller
    if (!strcmp(steps[i], "bad-free") && cudaFree(device + 1)) puts("refused");
    if (!strcmp(steps[i], "overlap")) CHECK(cudaMemcpy(device, device + 1, 8, cudaMemcpyDeviceToDevice));
    if (!strcmp(steps[i], "probe") && cudaSetDevice(99)) puts("refused");
    if (!strcmp(steps[i], "echo")) for (int c; (c = getchar()) != EOF;) putchar(c);
    if (!strcmp(steps[i], "terminal")) printf("terminal: %d\n", tcgetpgrp(0) == getpgrp());
    if (!strcmp(steps[i], "wait")) puts("waiting"), fflush(stdout), pause();
    if (!strcmp(steps[i], "done")) puts("done");
    if (!strcmp(steps[i], "leak")) return 0;
    if (!strcmp(steps[i], "fail")) return 7;
    if (!strcmp(steps[i], "kill")) raise(SIGKILL);
  }
  CHECK(cudaFree(device));
}
