// An NVRTC with a second way to make a program, as the real one has for cuDNN. Every program has the same address.
#include <stdio.h>

static int only;

int nvrtcCreateProgram(void** program) { return *program = &only, 0; }
int createPrivately(void** program) { return *program = &only, 0; }
int nvrtcDestroyProgram(void** program) { return *program = 0, 0; }
int nvrtcCompileProgram(void* program, int count) { return printf("%d options\n", count), fflush(stdout); }
