/* cuMemCreate. Its memory lasts until it has been both released and unmapped, in either order, so
 * the handle and each mapping share one ticket. */
#include "charges.h"

CUresult cuMemCreate(handle *memory, size_t bytes, const struct placement *placement,
                     unsigned long long flags) {
    struct charge charge = {.holding = {.kind = PHYSICAL, .gpu = gpu_of(placement)},
                            .bytes = bytes,
                            .undo = driver()->cuMemRelease};
    TRY(open_charge(&charge));
    return close_charge(&charge, driver()->cuMemCreate(memory, bytes, placement, flags), memory);
}

CUresult cuMemRelease(handle memory) {
    const moment before = now();
    TRY(driver()->cuMemRelease(memory));
    remove_holding(PHYSICAL, memory, before);
    return CUDA_SUCCESS;
}

static void share(const struct holding *with, enum holding_kind kind, handle start, size_t length) {
    add_holding((struct holding){kind, start, length, with->gpu, share_ticket(with->ticket), NULL});
}

CUresult cuMemMap(handle start, size_t bytes, size_t offset, handle memory,
                  unsigned long long flags) {
    TRY(driver()->cuMemMap(start, bytes, offset, memory, flags));
    struct holding physical;
    if (find_holding(PHYSICAL, memory, &physical)) share(&physical, MAPPING, start, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(handle start, size_t bytes) {
    const moment before = now();
    TRY(driver()->cuMemUnmap(start, bytes));
    remove_holdings(MAPPING, start, bytes, before);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(handle *memory, void *address) {
    TRY(driver()->cuMemRetainAllocationHandle(memory, address));
    struct holding mapping;
    if (find_holding(MAPPING, (uintptr_t)address, &mapping)) share(&mapping, PHYSICAL, *memory, 0);
    return CUDA_SUCCESS;
}
