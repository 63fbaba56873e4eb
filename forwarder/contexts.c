/* The start of the driver and the ends of contexts, which free what they own. */
#include "holdings.h"
#include "kernels.h"
#include "pooled.h"
#include "record.h"

CUresult cuInit(unsigned flags) {
    TRY(driver()->cuInit(flags));
    start_record();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int gpu) {
    TRY(driver()->cuDevicePrimaryCtxRetain(context, gpu));
    time_kernels_on(gpu);
    return CUDA_SUCCESS;
}

static void refund_context(CUcontext context, moment before) {
    remove_context(POINTER, context, before, NULL);
    remove_context(ARRAY, context, before, NULL);
}

static CUresult destroy(CUresult (*call)(CUcontext), CUcontext context) {
    const moment before = now();
    TRY(call(context));
    refund_context(context, before);
    return CUDA_SUCCESS;
}

static CUresult release(CUresult (*call)(int), int gpu) {
    const CUcontext context = primary_context(gpu);
    const moment before = now();
    TRY(call(gpu));
    if (!primary_context(gpu)) refund_context(context, before);
    return CUDA_SUCCESS;
}

static CUresult reset(CUresult (*call)(int), int gpu) {
    const CUcontext context = primary_context(gpu);
    free_all_pooled(gpu, context);
    const moment before = now();
    TRY(call(gpu));
    refund_context(context, before);
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) {
    return destroy(driver()->cuCtxDestroy, context);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    return destroy(driver()->cuCtxDestroy_v2, context);
}

CUresult cuDevicePrimaryCtxRelease(int gpu) {
    return release(driver()->cuDevicePrimaryCtxRelease, gpu);
}

CUresult cuDevicePrimaryCtxRelease_v2(int gpu) {
    return release(driver()->cuDevicePrimaryCtxRelease_v2, gpu);
}

CUresult cuDevicePrimaryCtxReset(int gpu) {
    return reset(driver()->cuDevicePrimaryCtxReset, gpu);
}

CUresult cuDevicePrimaryCtxReset_v2(int gpu) {
    return reset(driver()->cuDevicePrimaryCtxReset_v2, gpu);
}
