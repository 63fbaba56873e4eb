/* Calls that the simulated driver lacks, in terms of those that it has, so that the forwarder's
 * counting of them can be tested. Linked with the simulator and with sim/cupti/launches.c. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

typedef uint64_t handle;
int cuMemAlloc_v2(handle *, size_t), cuMemFree_v2(handle);
int cuStreamIsCapturing(void *, int *);

/* Wider than the forwarder guesses. */
int cuMemAllocPitch_v2(handle *pointer, size_t *pitch, size_t width, size_t height, unsigned size) {
    (void)size;
    *pitch = (width + 1023) / 1024 * 1024;
    return cuMemAlloc_v2(pointer, *pitch * height);
}

int cuMemAllocManaged(handle *pointer, size_t bytes, unsigned flags) {
    (void)flags;
    return cuMemAlloc_v2(pointer, bytes);
}

/* As from a pool's cache, it needs next to none of the card's free memory. */
int cuMemAllocAsync(handle *pointer, size_t bytes, void *stream) {
    int is_capturing, error = cuStreamIsCapturing(stream, &is_capturing);
    (void)bytes;
    *pointer = 1;
    return error || is_capturing ? error : cuMemAlloc_v2(pointer, 1);
}

int cuMemAllocFromPoolAsync(handle *pointer, size_t bytes, handle pool, void *stream) {
    (void)pool;
    return cuMemAllocAsync(pointer, bytes, stream);
}

int cuMemFreeAsync(handle pointer, void *stream) {
    (void)stream;
    return cuMemFree_v2(pointer);
}

int cuDeviceGetDefaultMemPool(handle *pool, int gpu) {
    *pool = 1 + (handle)gpu;
    return 0;
}

int cuMemPoolCreate(handle *pool, const void *properties) {
    (void)properties;
    *pool = (uintptr_t)malloc(1);
    return 0;
}

int cuArrayCreate_v2(handle *array, const void *shape) {
    (void)shape;
    return cuMemAlloc_v2(array, 1);
}

int cuMipmappedArrayCreate(handle *array, const void *shape, unsigned levels) {
    (void)levels;
    return cuArrayCreate_v2(array, shape);
}

int cuArrayDestroy(handle array) {
    return cuMemFree_v2(array);
}

int cuIpcGetMemHandle(handle *exported, handle pointer) {
    *exported = pointer;
    return 0;
}

#define ALIAS(name, of) __typeof__(of) name __attribute__((alias(#of)))
ALIAS(cuMemAllocAsync_ptsz, cuMemAllocAsync);
ALIAS(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync);
ALIAS(cuMemFreeAsync_ptsz, cuMemFreeAsync);
ALIAS(cuArray3DCreate_v2, cuArrayCreate_v2);
ALIAS(cuMipmappedArrayDestroy, cuArrayDestroy);
