// Prints the seconds of one launch.
#pragma once
#include <algorithm>
#include <cstdio>

static int launches = 20;

// The first launch is not timed, since it compiles.
template <class Launch> static void time(const char* name, Launch launch) {
    cudaEvent_t start, end;
    float milliseconds;
    cudaEventCreate(&start), cudaEventCreate(&end);
    launch();
    cudaEventRecord(start);
    for (int round = 0; round < launches; round++) launch();
    cudaEventRecord(end);
    if (cudaEventSynchronize(end) != cudaSuccess || cudaEventElapsedTime(&milliseconds, start, end) != cudaSuccess) exit(1);
    printf("%s %g\n", name, milliseconds / 1e3 / std::max(launches, 1));
}
