/* cuMemAllocAsync and the driver's own pools. Their memory outlives its context. */
#include "charges.h"
#include "pooled.h"
#include "record.h"

static CUstream per_thread(CUstream stream) {
    return stream ?: CU_STREAM_PER_THREAD;
}

static int gpu_of_stream(CUstream stream) {
    CUcontext context;
    if (driver()->cuStreamGetCtx(stream, &context) || driver()->cuCtxPushCurrent_v2(context))
        return current_gpu();
    const int gpu = current_gpu();
    driver()->cuCtxPopCurrent_v2(&context);
    return gpu;
}

static bool is_default_pool(handle pool, int gpu) {
    handle its_own;
    return !driver()->cuDeviceGetDefaultMemPool(&its_own, gpu) && its_own == pool;
}

/* A pool of host or managed memory has none. */
static int gpu_of_pool(handle pool) {
    struct holding created;
    if (find_holding(DRIVER_POOL, pool, &created)) return created.gpu;
    const int likeliest = current_gpu();
    if (likeliest != NO_GPU && is_default_pool(pool, likeliest)) return likeliest;
    for (int gpu = 0, count = gpu_count(); gpu < count; gpu++)
        if (is_default_pool(pool, gpu)) return gpu;
    return NO_GPU;
}

/* `pool` is NULL for that of the stream's GPU. */
static CUresult open_on_stream(struct charge *charge, size_t bytes, const handle *pool,
                               CUstream stream) {
    *charge = (struct charge){.holding.kind = POINTER,
                              .bytes = bytes,
                              .undo = driver()->cuMemFree_v2,
                              .is_stream_ordered = true};
    /* A graph takes its memory when it is launched, and may free it unseen. */
    int is_capturing;
    if (!driver()->cuStreamIsCapturing(stream, &is_capturing) && is_capturing) {
        record_uncounted(UNCOUNTED_GRAPHS);
        return CUDA_SUCCESS;
    }
    charge->holding.gpu = pool ? gpu_of_pool(*pool) : gpu_of_stream(stream);
    return open_charge(charge);
}

CUresult cuMemAllocAsync(handle *pointer, size_t bytes, CUstream stream) {
    struct charge charge;
    TRY(open_on_stream(&charge, bytes, NULL, stream));
    return close_charge(&charge, driver()->cuMemAllocAsync(pointer, bytes, stream), pointer);
}

CUresult cuMemAllocAsync_ptsz(handle *pointer, size_t bytes, CUstream stream) {
    struct charge charge;
    TRY(open_on_stream(&charge, bytes, NULL, per_thread(stream)));
    return close_charge(&charge, driver()->cuMemAllocAsync_ptsz(pointer, bytes, stream), pointer);
}

CUresult cuMemAllocFromPoolAsync(handle *pointer, size_t bytes, handle pool, CUstream stream) {
    struct charge charge;
    TRY(open_on_stream(&charge, bytes, &pool, stream));
    const CUresult result = driver()->cuMemAllocFromPoolAsync(pointer, bytes, pool, stream);
    return close_charge(&charge, result, pointer);
}

CUresult cuMemAllocFromPoolAsync_ptsz(handle *pointer, size_t bytes, handle pool, CUstream stream) {
    struct charge charge;
    TRY(open_on_stream(&charge, bytes, &pool, per_thread(stream)));
    const CUresult result = driver()->cuMemAllocFromPoolAsync_ptsz(pointer, bytes, pool, stream);
    return close_charge(&charge, result, pointer);
}

CUresult cuMemFreeAsync(handle pointer, CUstream stream) {
    struct holding block;
    if (find_pooled(pointer, &block)) return free_pooled(&block, pointer, stream);
    const moment before = now();
    TRY(driver()->cuMemFreeAsync(pointer, stream));
    remove_holding(POINTER, pointer, before);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync_ptsz(handle pointer, CUstream stream) {
    struct holding block;
    if (find_pooled(pointer, &block)) return free_pooled(&block, pointer, per_thread(stream));
    const moment before = now();
    TRY(driver()->cuMemFreeAsync_ptsz(pointer, stream));
    remove_holding(POINTER, pointer, before);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(handle *pool, const struct placement *placement) {
    TRY(driver()->cuMemPoolCreate(pool, placement));
    if (placement->allocation_type == ALLOCATION_MANAGED) record_uncounted(UNCOUNTED_MANAGED);
    add_holding((struct holding){.kind = DRIVER_POOL, .start = *pool, .gpu = gpu_of(placement)});
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(handle pool) {
    const moment before = now();
    TRY(driver()->cuMemPoolDestroy(pool));
    remove_holding(DRIVER_POOL, pool, before);
    return CUDA_SUCCESS;
}
