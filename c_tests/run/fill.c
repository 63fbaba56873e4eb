/* A program that knows nothing of Weir. It takes blocks of 16 MiB until the driver refuses, frees
 * them and does it again, and prints what it got. It is built once for each way to the driver:
 * LINKED, OPENED (with the library's name as its argument) and ASKED. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTIONS(X)                                                             \
    X(cuInit, , (unsigned)) X(cuDevicePrimaryCtxRetain, , (void **, int))        \
    X(cuCtxSetCurrent, , (void *)) X(cuDeviceTotalMem, _v2, (size_t *, int))     \
    X(cuMemGetInfo, _v2, (size_t *, size_t *)) X(cuMemAlloc, _v2, (uint64_t *, size_t)) \
    X(cuMemFree, _v2, (uint64_t))

#define MUST(call) \
    if (call) fprintf(stderr, "failed: %s\n", #call), exit(1)

#ifdef LINKED
#define DECLARE(name, version, parameters) int name##version parameters;
#else
#define DECLARE(name, version, parameters) static int(*name##version) parameters;
#endif
FUNCTIONS(DECLARE)

static void find_functions(const char *library_name) {
#ifdef LINKED
    (void)library_name;
#else
    void *library = dlopen(library_name, RTLD_NOW), *found;
    MUST(!library);
#ifdef OPENED
#define FIND(name, version) found = dlsym(library, #name #version)
#else
    /* As NVIDIA's runtime does, it asks for cuGetProcAddress too. */
    int (*ask)(const char *, void **, int, uint64_t, int *);
    found = dlsym(library, "cuGetProcAddress_v2");
    memcpy(&ask, &found, sizeof ask);
    MUST(ask("cuGetProcAddress", &found, 12000, 0, NULL));
    memcpy(&ask, &found, sizeof ask);
#define FIND(name, version) MUST(ask(#name, &found, 12000, 0, NULL))
#endif
#define BIND(name, version, parameters) \
    FIND(name, version);                \
    memcpy(&name##version, &found, sizeof found);
    FUNCTIONS(BIND)
#endif
}

enum { BLOCK_MIB = 16, MOST_BLOCKS = 64, OUT_OF_MEMORY = 2 };
static uint64_t blocks[MOST_BLOCKS];

__attribute__((noinline)) static size_t load_weights(void) {
    size_t count = 0;
    int result = 0;
    while (count < MOST_BLOCKS && !(result = cuMemAlloc_v2(&blocks[count], BLOCK_MIB << 20)))
        count++;
    MUST(result && result != OUT_OF_MEMORY);
    return count;
}

int main(int argc, char **argv) {
    find_functions(argc > 1 ? argv[1] : "libcuda.so.1");
    void *context;
    size_t card, free, total;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    const size_t count = load_weights();
    MUST(cuDeviceTotalMem_v2(&card, 0) || cuMemGetInfo_v2(&free, &total) || total != card);
    for (size_t i = 0; i < count; i++) MUST(cuMemFree_v2(blocks[i]));
    MUST(load_weights() != count);
    printf("%zu of %zu MiB, %zu free\n", count * BLOCK_MIB, total >> 20, free >> 20);
    return 0;
}
