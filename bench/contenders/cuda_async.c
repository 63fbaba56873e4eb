/* The driver's own stream-ordered pool, told never to give memory back at a synchronisation.
 * Its policy lives inside the driver, so it needs a real GPU. */
#include "contender.h"
#include "driver.h"

int contender_open(int ordinal) {
    int device;
    void *pool;
    uint64_t keep_everything = UINT64_MAX;
    return cuDeviceGet(&device, ordinal) || cuDeviceGetDefaultMemPool(&pool, device) ||
           cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything);
}

void *contender_alloc(size_t bytes, void *stream) {
    uint64_t block;
    int result = cuMemAllocAsync(&block, bytes, stream);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return NULL;
    require(result, "cuMemAllocAsync");
    return (void *)block;
}

void contender_free(void *ptr, size_t bytes, void *stream) {
    require(cuMemFreeAsync((uint64_t)ptr, stream), "cuMemFreeAsync");
}

void contender_close(void) {}
