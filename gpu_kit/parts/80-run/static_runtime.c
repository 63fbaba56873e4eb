/* A program on NVIDIA's static runtime that knows nothing of Weir. For each way to get memory, it
 * takes blocks until it is refused or has 1 GiB, checks that they work, and prints what it got. */
#include <stdio.h>
#include <stdlib.h>

int cudaMalloc(void **, size_t), cudaMallocAsync(void **, size_t, void *), cudaFree(void *);
int cudaMallocPitch(void **, size_t *, size_t, size_t), cudaMemGetInfo(size_t *, size_t *);
int cudaMemset(void *, int, size_t), cudaMemcpy(void *, const void *, size_t, int);
int cudaDeviceSynchronize(void), cudaDeviceReset(void), cudaGetLastError(void);

enum { BLOCK = 64 << 20, MOST_BLOCKS = 16, OUT_OF_MEMORY = 2, TO_HOST = 2 };

static void must(int error, const char *what) {
    if (!error) return;
    printf("%s gave error %d\n", what, error);
    exit(1);
}
#define MUST(call) must(call, #call)

static int plain(void **block) {
    return cudaMalloc(block, BLOCK);
}

static int pitched(void **block) {
    size_t pitch;
    return cudaMallocPitch(block, &pitch, 8192, BLOCK / 8192);
}

static int on_stream(void **block) {
    return cudaMallocAsync(block, BLOCK, NULL);
}

static int on_per_thread_stream(void **block) {
    int cudaMallocAsync_ptsz(void **, size_t, void *);
    const int error = cudaMallocAsync_ptsz(block, BLOCK, NULL);
    return error ? error : cudaDeviceSynchronize();
}

static void fill(const char *name, int (*take)(void **), int frees) {
    void *blocks[MOST_BLOCKS];
    int count = 0, error = 0;
    while (count < MOST_BLOCKS && !(error = take(&blocks[count]))) count++;
    must(error == OUT_OF_MEMORY ? 0 : error, name);
    cudaGetLastError();
    for (int i = 0; i < count; i++) MUST(cudaMemset(blocks[i], i + 1, BLOCK));
    for (int i = 0; i < count; i++) {
        char last = 0;
        MUST(cudaMemcpy(&last, (char *)blocks[i] + BLOCK - 1, 1, TO_HOST));
        MUST(last != i + 1);
        if (frees) MUST(cudaFree(blocks[i]));
    }
    MUST(cudaDeviceSynchronize());
    printf("%s: %d MiB\n", name, count * (BLOCK >> 20));
}

int main(void) {
    size_t free, total;
    MUST(cudaMemGetInfo(&free, &total));
    printf("card: %zu MiB\n", total >> 20);
    fill("pitched", pitched, 1);
    fill("async", on_stream, 1);
    fill("per-thread async", on_per_thread_stream, 1);
    fill("plain", plain, 0);
    MUST(cudaDeviceReset());
    fill("plain, after a reset", plain, 1);
    return 0;
}
