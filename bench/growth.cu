// Jobs of any size, for `growth.py`: `growth live|pool|length|sites COUNT`.
#include <cuda.h>
#include <dlfcn.h>

#include <string>

#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

__global__ void bump(int* value) { *value += 1; }

// Each step is a line of its own, with a load, a branch and a store. With `spill` each store is out of bounds.
static void run_generated(int steps, bool spill) {
    std::string ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.file 1 \"generated.cu\"\n.entry chain(.param .u64 given) {\n"
                      ".reg .b64 %array;\n.reg .b32 %r<" + std::to_string(steps) + ">;\n.reg .pred %skip;\nld.param.u64 %array, [given];\n";
    for (int step = 0; step < steps; step++) {
        const auto own = std::to_string(step), from = std::to_string(step % 32 * 4), to = std::to_string((step + 1) % 32 * 4 + spill * 128);
        ptx += ".loc 1 " + std::to_string(step + 1) + " 1\nld.global.u32 %r" + own + ", [%array+" + from + "];\nsetp.eq.u32 %skip, %r" + own +
               ", 7;\n@%skip bra after" + own + ";\nst.global.u32 [%array+" + to + "], %r" + own + ";\nafter" + own + ":\n";
    }
    int* array;
    void* arguments[] = {&array};
    CUmodule module;
    CUfunction kernel;
    cudaMalloc(&array, 128), cudaMemset(array, 0, 128);
    DRIVER(cuModuleLoadData)(&module, (ptx + "ret;\n}\n").c_str());
    DRIVER(cuModuleGetFunction)(&kernel, module, "chain");
    DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
}

int main(int, char** words) {
    const std::string job = words[1];
    const int count = std::stoi(words[2]);
    if (job == "length" || job == "sites") run_generated(count, job == "sites");
    for (int round = 0; (job == "live" || job == "pool") && round < count; round++) {
        int* value;
        job == "live" ? cudaMalloc(&value, 64) : cudaMallocAsync(&value, 64, 0);
        cudaMemsetAsync(value, 0, 64);
        bump<<<1, 1>>>(value);
        if (job == "pool") cudaFreeAsync(value, 0);
    }
    return cudaDeviceSynchronize();
}
