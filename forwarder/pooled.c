#include "pooled.h"

#include "pools.h"
#include "process.h"
#include "record.h"

CUresult choose_pool(weir_pool **pool) {
    *pool = NULL;
    const int gpu = settings()->is_pooled ? current_gpu() : NO_GPU;
    if (gpu == NO_GPU || current_context() != primary_context(gpu)) return CUDA_SUCCESS;
    return open_pool(SERVING, gpu, pool);
}

static CUresult result_of(weir_status status) {
    if (status == WEIR_OK) return CUDA_SUCCESS;
    /* The only argument that can be wrong is a size that no card has. */
    if (status == WEIR_ERROR_OUT_OF_MEMORY || status == WEIR_ERROR_INVALID_ARGUMENT) {
        record_refusal(weir()->last_error());
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    say("%s", weir()->last_error());
    /* A context that has failed gives its error to every call. */
    size_t free, total;
    return driver()->cuMemGetInfo_v2(&free, &total) ?: CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult alloc_pooled(weir_pool *pool, handle *pointer, size_t bytes) {
    void *block;
    const weir_status status = weir()->pool_alloc(pool, bytes, WEIR_STREAM_ANY, &block);
    /* At exit, Weir stops before the driver does. */
    if (status == WEIR_ERROR_UNAVAILABLE) return driver()->cuMemAlloc_v2(pointer, bytes);
    TRY(result_of(status));
    const int gpu = current_gpu();
    *pointer = (uintptr_t)block;
    add_holding((struct holding){POOLED, *pointer, bytes, gpu, NULL, current_context()});
    record_peak(gpu);
    return CUDA_SUCCESS;
}

bool find_pooled(handle address, struct holding *block) {
    return settings()->is_pooled && find_holding(POOLED, address, block);
}

static weir_status give_back(const struct holding *block, CUstream stream) {
    return weir()->pool_free(existing_pool(SERVING, block->gpu), (void *)block->start, stream);
}

static CUresult synchronize(CUcontext context) {
    TRY(driver()->cuCtxPushCurrent_v2(context));
    const CUresult result = driver()->cuCtxSynchronize();
    driver()->cuCtxPopCurrent_v2(&context);
    return result;
}

CUresult free_pooled(const struct holding *block, handle pointer, CUstream stream) {
    if (pointer != block->start) return CUDA_ERROR_INVALID_VALUE;
    if (stream == WEIR_STREAM_ANY) {
        TRY(synchronize(block->context));
        /* An idle stream hands it on at once, where Weir would wait for the device again. */
        stream = NULL;
    }
    if (!remove_holding(POOLED, pointer, now())) return CUDA_ERROR_INVALID_VALUE;
    if (give_back(block, stream) == WEIR_OK) return CUDA_SUCCESS;
    say("%s", weir()->last_error());
    add_holding(*block);
    return CUDA_ERROR_INVALID_VALUE;
}

static void give_back_whenever(const struct holding *block) {
    give_back(block, WEIR_STREAM_ANY);
}

void free_all_pooled(int gpu, CUcontext primary) {
    if (!existing_pool(SERVING, gpu)) return;
    remove_context(POOLED, primary, now(), give_back_whenever);
    close_pool(SERVING, gpu);
}

/* The driver would answer for the pool's page or segment. */
CUresult cuMemGetAddressRange_v2(handle *start, size_t *bytes, handle pointer) {
    struct holding block;
    if (!find_pooled(pointer, &block))
        return driver()->cuMemGetAddressRange_v2(start, bytes, pointer);
    if (start) *start = block.start;
    if (bytes) *bytes = block.length;
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(void *exported, handle pointer) {
    struct holding block;
    if (!find_pooled(pointer, &block)) return driver()->cuIpcGetMemHandle(exported, pointer);
    say("cuIpcGetMemHandle cannot share a block of a pool; run this program without --pool");
    return CUDA_ERROR_NOT_SUPPORTED;
}
