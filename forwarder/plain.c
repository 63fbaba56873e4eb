/* cuMemAlloc and its kin. */
#include "charges.h"
#include "pooled.h"
#include "record.h"

static struct charge charge_for(size_t bytes) {
    return (struct charge){
        .holding = {.kind = POINTER, .gpu = current_gpu(), .context = current_context()},
        .bytes = footprint(bytes),
        .undo = driver()->cuMemFree_v2};
}

CUresult cuMemAlloc_v2(handle *pointer, size_t bytes) {
    if (!pointer || !bytes) return driver()->cuMemAlloc_v2(pointer, bytes);
    weir_pool *pool;
    TRY(choose_pool(&pool));
    if (pool) return alloc_pooled(pool, pointer, bytes);

    struct charge charge = charge_for(bytes);
    TRY(open_charge(&charge));
    return close_charge(&charge, driver()->cuMemAlloc_v2(pointer, bytes), pointer);
}

CUresult cuMemAllocPitch_v2(handle *pointer, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes) {
    const size_t usual_alignment = 512;
    const size_t units = width / usual_alignment + (width % usual_alignment != 0);
    struct charge charge = charge_for(times(times(units, usual_alignment), height));
    TRY(open_charge(&charge));
    const CUresult result =
        driver()->cuMemAllocPitch_v2(pointer, pitch, width, height, element_bytes);
    if (!result) charge.bytes = footprint(times(*pitch, height));
    return close_charge(&charge, result, pointer);
}

/* The driver moves it between the card and the host as it likes. */
CUresult cuMemAllocManaged(handle *pointer, size_t bytes, unsigned flags) {
    TRY(driver()->cuMemAllocManaged(pointer, bytes, flags));
    record_uncounted(UNCOUNTED_MANAGED);
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(handle pointer) {
    struct holding block;
    if (find_pooled(pointer, &block)) return free_pooled(&block, pointer, WEIR_STREAM_ANY);
    const moment before = now();
    TRY(driver()->cuMemFree_v2(pointer));
    remove_holding(POINTER, pointer, before);
    return CUDA_SUCCESS;
}
