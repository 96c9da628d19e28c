// A driver that says that every graph has more nodes than memory could hold. The interposer panics on that.
#include "loader.c"
#include <stddef.h>

int cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
    *count = (size_t)-1;
    return 0;
}
