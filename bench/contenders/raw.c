/* No pool: one cuMemAlloc per block, one cuMemFree per release. */
#include "contender.h"
#include "driver.h"

int contender_open(int device) { return 0; }

void *contender_alloc(size_t bytes, void *stream) {
    uint64_t block;
    int result = cuMemAlloc_v2(&block, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return NULL;
    require(result, "cuMemAlloc");
    return (void *)block;
}

void contender_free(void *ptr, size_t bytes, void *stream) {
    require(cuMemFree_v2((uint64_t)ptr), "cuMemFree");
}

void contender_close(void) {}
