/* What a call costs. `make bench-run` runs this alone, and under `weir run`. */
#include <stdint.h>
#include <stdio.h>
#include <time.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuCtxGetCurrent(void **), cuMemAlloc_v2(uint64_t *, size_t), cuMemFree_v2(uint64_t);

static int other_call(size_t unused) {
    void *context;
    (void)unused;
    return cuCtxGetCurrent(&context);
}

static int alloc_and_free(size_t bytes) {
    uint64_t block;
    return cuMemAlloc_v2(&block, bytes) || cuMemFree_v2(block);
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* The best round, since other work can only add time. */
static int measure(const char *name, int (*call)(size_t), size_t argument, int calls) {
    double best = 1e18;
    for (int round = 0; round < 200; round++) {
        const double start = now_ns();
        for (int i = 0; i < calls; i++)
            if (call(argument)) return fprintf(stderr, "%s failed\n", name), 1;
        const double each = (now_ns() - start) / calls;
        if (each < best) best = each;
    }
    printf("%-28s %10.1f ns\n", name, best);
    return 0;
}

int main(void) {
    void *context;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
           measure("cuCtxGetCurrent", other_call, 0, 10000) ||
           measure("alloc and free, 2 MiB", alloc_and_free, 2 << 20, 5) ||
           measure("alloc and free, 256 MiB", alloc_and_free, 256 << 20, 1);
}
