/* Arrays. The driver does not tell their size, so they count for their elements, without padding. */
#include "charges.h"

enum { LAYERED = 0x01, CUBEMAP = 0x04, SPARSE = 0x40, DEFERRED_MAPPING = 0x80 };

/* By CUarray_format. */
static size_t element_bytes(unsigned format, size_t channels) {
    switch (format) {
    case 0x01: case 0x08: return channels;
    case 0x02: case 0x09: case 0x10: return 2 * channels;
    case 0x03: case 0x0a: case 0x20: return 4 * channels;
    case 0x91 ... 0x9e: return 1; /* block-compressed */
    case 0xb0: return 2;          /* NV12 */
    case 0xc0 ... 0xc2: case 0xc6 ... 0xc8: return channels;
    case 0xc3 ... 0xc5: case 0xc9 ... 0xcb: return 2 * channels;
    default: return 4; /* packed and video formats, which take from 1.5 to 8 */
    }
}

/* A dimension that is 0 is absent. */
static size_t at_level(size_t extent, unsigned level) {
    return extent >> level ?: 1;
}

static size_t array_bytes(const struct array_3d *shape, unsigned levels) {
    if (!shape || shape->flags & (SPARSE | DEFERRED_MAPPING)) return 0;
    const bool has_layers = shape->flags & (LAYERED | CUBEMAP);
    size_t elements = 0, count = 0;
    for (unsigned level = 0; level < (levels ?: 1) && level < 64 && count != 1; level++) {
        count = times(at_level(shape->width, level), at_level(shape->height, level));
        count = times(count, at_level(shape->depth, has_layers ? 0 : level));
        if (__builtin_add_overflow(elements, count, &elements)) return SIZE_MAX;
    }
    return times(elements, element_bytes(shape->format, shape->channels));
}

static struct charge charge_for(size_t bytes, CUresult (*undo)(handle)) {
    return (struct charge){
        .holding = {.kind = ARRAY, .gpu = current_gpu(), .context = current_context()},
        .bytes = footprint(bytes),
        .undo = undo};
}

static CUresult destroy(CUresult (*call)(handle), handle array) {
    const moment before = now();
    TRY(call(array));
    remove_holding(ARRAY, array, before);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(handle *array, const struct array_2d *flat) {
    if (!flat) return driver()->cuArrayCreate_v2(array, flat);
    const struct array_3d shape = {flat->width, flat->height, 0, flat->format, flat->channels, 0};
    struct charge charge = charge_for(array_bytes(&shape, 1), driver()->cuArrayDestroy);
    TRY(open_charge(&charge));
    return close_charge(&charge, driver()->cuArrayCreate_v2(array, flat), array);
}

CUresult cuArray3DCreate_v2(handle *array, const struct array_3d *shape) {
    struct charge charge = charge_for(array_bytes(shape, 1), driver()->cuArrayDestroy);
    TRY(open_charge(&charge));
    return close_charge(&charge, driver()->cuArray3DCreate_v2(array, shape), array);
}

CUresult cuMipmappedArrayCreate(handle *array, const struct array_3d *shape, unsigned levels) {
    struct charge charge =
        charge_for(array_bytes(shape, levels), driver()->cuMipmappedArrayDestroy);
    TRY(open_charge(&charge));
    return close_charge(&charge, driver()->cuMipmappedArrayCreate(array, shape, levels), array);
}

CUresult cuArrayDestroy(handle array) {
    return destroy(driver()->cuArrayDestroy, array);
}

CUresult cuMipmappedArrayDestroy(handle array) {
    return destroy(driver()->cuMipmappedArrayDestroy, array);
}
