// Reads lines of a name, a version and flags, and prints the library and the symbol that cuGetProcAddress gives for each.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    int (*look_up)() = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    FILE *questions = fopen(arguments[1], "r");
    char name[128];
    for (long version, flags; fscanf(questions, "%127s %ld %ld", name, &version, &flags) == 3;) {
        void *found = NULL;
        Dl_info place = {0};
        look_up(name, &found, version, flags, NULL);
        if (found) dladdr(found, &place);
        printf("%s %s\n", place.dli_sname ?: "-", place.dli_fname ?: "-");
    }
}
