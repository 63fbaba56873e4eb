/* The few driver functions that the C contenders call, so that they build with no CUDA header. */
#ifndef DRIVER_H
#define DRIVER_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { CUDA_ERROR_OUT_OF_MEMORY = 2, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4 };

int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetDefaultMemPool(void **pool, int device);
int cuMemPoolSetAttribute(void *pool, int attribute, void *value);
int cuMemAlloc_v2(uint64_t *block, size_t bytes);
int cuMemFree_v2(uint64_t block);
int cuMemAllocAsync(uint64_t *block, size_t bytes, void *stream);
int cuMemFreeAsync(uint64_t block, void *stream);

static inline void require(int result, const char *call) {
    if (!result) return;
    fprintf(stderr, "%s returned %d\n", call, result);
    abort();
}

#endif
