/* Weir's blocks as DLPack tensors. Header-only, C99 and C++11, with the conventions of weir.h.
 *
 * It neither needs nor defines anything from dlpack.h, so any version of that header may be
 * included before it, after it or not at all. Only reading a tensor's fields takes dlpack.h 1.x.
 * Names that end in an underscore are private.
 */
#ifndef WEIR_DLPACK_H
#define WEIR_DLPACK_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;

/* ---- Element types ---- */

typedef struct weir_dl_type_ {
    weir_dtype dtype;
    uint8_t code, bits; /* `code` is a DLDataTypeCode */
} weir_dl_type_;

/* Ends with a row of 0 bits. */
static inline const weir_dl_type_ *weir_dl_types_(void) {
    static const weir_dl_type_ types[] = {
        {WEIR_INT4, 0, 4},          {WEIR_INT8, 0, 8},           {WEIR_INT16, 0, 16},
        {WEIR_INT32, 0, 32},        {WEIR_INT64, 0, 64},         {WEIR_UINT4, 1, 4},
        {WEIR_UINT8, 1, 8},         {WEIR_UINT16, 1, 16},        {WEIR_UINT32, 1, 32},
        {WEIR_UINT64, 1, 64},       {WEIR_FLOAT16, 2, 16},       {WEIR_FLOAT32, 2, 32},
        {WEIR_FLOAT64, 2, 64},      {WEIR_BFLOAT16, 4, 16},      {WEIR_COMPLEX64, 5, 64},
        {WEIR_COMPLEX128, 5, 128},  {WEIR_BOOL, 6, 8},           {WEIR_FLOAT8_E4M3FN, 10, 8},
        {WEIR_FLOAT8_E5M2, 12, 8},  {WEIR_FLOAT4_E2M1FN, 17, 4}, {0, 0, 0}};
    return types;
}

static inline weir_status weir_dl_refuse_(const char *why) {
    return weir_last_error_set(WEIR_ERROR_INVALID_ARGUMENT, why);
}

/* Fills the three fields of a DLDataType: (dtype, &type.code, &type.bits, &type.lanes). */
static inline weir_status weir_dtype_to_dlpack(weir_dtype dtype, uint8_t *code, uint8_t *bits,
                                               uint16_t *lanes) {
    const weir_dl_type_ *type = weir_dl_types_();
    if (!code || !bits || !lanes) return weir_dl_refuse_("code, bits and lanes must not be NULL");
    *lanes = *code = *bits = 0;
    while (type->bits && type->dtype != dtype) type++;
    if (!type->bits) return weir_dl_refuse_("unknown dtype: pass a constant such as WEIR_FLOAT32");
    *code = type->code;
    *bits = type->bits;
    *lanes = 1;
    return WEIR_OK;
}

/* The reverse: (type.code, type.bits, type.lanes, &dtype). */
static inline weir_status weir_dtype_from_dlpack(uint8_t code, uint8_t bits, uint16_t lanes,
                                                 weir_dtype *dtype) {
    const weir_dl_type_ *type = weir_dl_types_();
    char why[128];
    if (!dtype) return weir_dl_refuse_("dtype must not be NULL");
    *dtype = UINT32_MAX;
    while (type->bits && (type->code != code || type->bits != bits)) type++;
    if (!type->bits || lanes != 1) {
        snprintf(why, sizeof why, "no weir_dtype has DLPack's code %d, %d bits and %d lanes%s",
                 code, bits, lanes, type->bits ? ": make the lanes a last dimension" : "");
        return weir_dl_refuse_(why);
    }
    *dtype = type->dtype;
    return WEIR_OK;
}

/* ---- Tensors ---- */

/* The layout of DLManagedTensorVersioned, which DLPack 1.x never changes. It crosses to and from
 * the real type by memcpy only, which keeps clear of the aliasing rules. */
typedef struct weir_dl_tensor_ {
    uint32_t major, minor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags;
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} weir_dl_tensor_;

/* One malloc holds this, then the shape, then the strides. */
typedef struct weir_dl_export_ {
    weir_dl_tensor_ tensor;
    weir_pool *pool;
    void *block;
    weir_stream free_stream;
    void (*release)(void *);
    void *owner;
} weir_dl_export_;

static inline void weir_dl_deleter_(struct DLManagedTensorVersioned *tensor) {
    weir_dl_export_ held;
    if (!tensor) return;
    memcpy(&held, tensor, sizeof held);
    free(tensor);
    /* An empty tensor does not stop its pool from being destroyed, so it must not touch it. */
    if (held.block) weir_pool_free(held.pool, held.block, held.free_stream);
    if (held.release) held.release(held.owner);
}

static inline weir_status weir_dl_set_device_(weir_dl_tensor_ *tensor, const weir_pool *pool) {
    const char *device = "";
    weir_status status = weir_pool_device(pool, &device);
    if (status != WEIR_OK) return status;
    if (strcmp(device, "host") == 0) {
        tensor->device_type = 1; /* kDLCPU */
    } else if (strncmp(device, "cuda:", 5) == 0) {
        tensor->device_type = 2; /* kDLCUDA */
        tensor->device_id = atoi(device + 5);
    } else if (strncmp(device, "pinned:", 7) == 0) {
        tensor->device_type = 3; /* kDLCUDAHost, whose id is always 0 */
    } else {
        return weir_dl_refuse_("a virtual pool has no memory to export: use a \"host\" pool");
    }
    return WEIR_OK;
}

static inline weir_status weir_dl_check_block_(const weir_pool *pool, void *ptr, uint64_t bytes) {
    weir_block block;
    char why[128];
    if (!ptr && !bytes) return WEIR_OK;
    if (!ptr) return weir_dl_refuse_("only an empty tensor may have a NULL ptr");
    if (weir_block_query(ptr, &block, sizeof block) != WEIR_OK || block.pool != pool)
        return weir_dl_refuse_("ptr is not the start of a live block of this pool");
    if (bytes <= block.bytes || bytes <= block.capacity) return WEIR_OK;
    snprintf(why, sizeof why, "the tensor needs %" PRIu64 " bytes, but the block has %" PRIu64,
             bytes, block.bytes);
    return weir_dl_refuse_(why);
}

/* Row-major, in elements. Only an empty tensor's can overflow. */
static inline weir_status weir_dl_strides_(int64_t *strides, const int64_t *shape, size_t ndim) {
    int64_t stride = 1;
    while (ndim--) {
        strides[ndim] = stride;
        if (ndim == 0 || shape[ndim] == 0) continue;
        if (stride > INT64_MAX / shape[ndim]) return weir_dl_refuse_("the strides overflow");
        stride *= shape[ndim];
    }
    return WEIR_OK;
}

/* As weir_dlpack_export, and the deleter calls `release(owner)` after it has freed the block: the
 * place to drop a reference that keeps the pool alive. A failed export does not call it. */
static inline weir_status weir_dlpack_export_owned(weir_pool *pool, void *ptr, weir_dtype dtype,
                                                   const int64_t *shape, size_t ndim,
                                                   weir_stream free_stream,
                                                   void (*release)(void *owner), void *owner,
                                                   struct DLManagedTensorVersioned **tensor) {
    weir_dl_export_ held;
    weir_dl_tensor_ *fields = &held.tensor;
    size_t bytes = 0;
    void *memory;
    weir_status status;

    if (!tensor) return weir_dl_refuse_("tensor must not be NULL");
    *tensor = NULL;
    if (ndim > INT32_MAX) return weir_dl_refuse_("DLPack allows at most INT32_MAX dimensions");
    memset(&held, 0, sizeof held);
    status = weir_dl_set_device_(fields, pool);
    if (!status) status = weir_tensor_bytes(dtype, shape, ndim, &bytes);
    if (!status) status = weir_dtype_to_dlpack(dtype, &fields->code, &fields->bits, &fields->lanes);
    if (!status) status = weir_dl_check_block_(pool, ptr, bytes);
    if (status) return status;

    memory = malloc(sizeof held + 2 * ndim * sizeof *shape);
    if (!memory) return weir_last_error_set(WEIR_ERROR_OUT_OF_MEMORY, "malloc failed");
    fields->shape = (int64_t *)memory + sizeof held / sizeof *shape;
    fields->strides = fields->shape + ndim;
    if (ndim) memcpy(fields->shape, shape, ndim * sizeof *shape);
    status = weir_dl_strides_(fields->strides, shape, ndim);
    if (!status && bytes) status = weir_pool_retain(pool, ptr);
    if (status) {
        free(memory);
        return status;
    }

    fields->major = 1;
    fields->minor = 3;
    fields->manager_ctx = memory;
    fields->deleter = weir_dl_deleter_;
    fields->ndim = (int32_t)ndim;
    if (bytes) fields->data = held.block = ptr; /* DLPack wants NULL for an empty tensor */
    held.pool = pool;
    /* The deleter runs on any thread, where cudaStreamPerThread (2) is another stream. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (!free_stream) free_stream = WEIR_STREAM_ANY;
#endif
    held.free_stream = (uintptr_t)free_stream == 2 ? WEIR_STREAM_ANY : free_stream;
    held.release = release;
    held.owner = owner;
    memcpy(memory, &held, sizeof held);
    *tensor = (struct DLManagedTensorVersioned *)memory;
    return WEIR_OK;
}

/* Describes the start of block `ptr` as a dense row-major tensor, without copying it. The tensor
 * is one more owner of the block: free your own reference whenever you like.
 *
 * DLPack tells a deleter no stream, so the block is freed on `free_stream`. WEIR_STREAM_ANY is
 * right for any consumer; a real stream is faster, but must carry all the consumer's work and
 * outlive the tensor. Ordering that work after your own is up to you. */
static inline weir_status weir_dlpack_export(weir_pool *pool, void *ptr, weir_dtype dtype,
                                             const int64_t *shape, size_t ndim,
                                             weir_stream free_stream,
                                             struct DLManagedTensorVersioned **tensor) {
    return weir_dlpack_export_owned(pool, ptr, dtype, shape, ndim, free_stream, NULL, NULL, tensor);
}

/* Calls the deleter of a tensor, anybody's, that no consumer took. NULL is fine. */
static inline void weir_dlpack_delete(struct DLManagedTensorVersioned *tensor) {
    weir_dl_tensor_ fields;
    if (!tensor) return;
    memcpy(&fields, tensor, offsetof(weir_dl_tensor_, flags)); /* fixed in every version */
    if (fields.deleter) fields.deleter(tensor);
}

#ifdef __cplusplus
}
#endif
#endif
