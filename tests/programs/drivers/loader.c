// A library that only passes calls on to the driver at INNER, as WSL's libcuda does. JUMPS lists them.
#include <dlfcn.h>

#define JUMP(name) \
    static void *to_##name __attribute__((used)); \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ": jmp *to_" #name "(%rip)");
#include JUMPS
#undef JUMP

static void *inner;

__attribute__((constructor)) static void start(void) {
    inner = dlopen(INNER, RTLD_NOW | RTLD_DEEPBIND);
#define JUMP(name) to_##name = dlsym(inner, #name);
#include JUMPS
}
