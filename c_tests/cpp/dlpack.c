#include <weir_dlpack.h>

#include "../harness.h"
#include "dlpack_types.h"

#define SHAPE(...) (const int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__}))
#define WITH_MEMORY (WITH_DRIVER | HOST)

static DLManagedTensorVersioned *export_floats(weir_pool *pool, void *block, const int64_t *shape,
                                               size_t ndim) {
    DLManagedTensorVersioned *tensor;
    OK(weir_dlpack_export(pool, block, WEIR_FLOAT32, shape, ndim, WEIR_STREAM_ANY, &tensor));
    return tensor;
}

TEST(every_dtype_converts_both_ways) {
    static const struct {
        weir_dtype dtype;
        int code, bits;
    } TYPES[] = {
        {WEIR_FLOAT32, kDLFloat, 32},
        {WEIR_FLOAT64, kDLFloat, 64},
        {WEIR_FLOAT16, kDLFloat, 16},
        {WEIR_UINT8, kDLUInt, 8},
        {WEIR_INT32, kDLInt, 32},
        {WEIR_INT8, kDLInt, 8},
        {WEIR_INT64, kDLInt, 64},
        {WEIR_BOOL, kDLBool, 8},
        {WEIR_INT16, kDLInt, 16},
        {WEIR_UINT16, kDLUInt, 16},
        {WEIR_UINT32, kDLUInt, 32},
        {WEIR_UINT64, kDLUInt, 64},
        {WEIR_BFLOAT16, kDLBfloat, 16},
        {WEIR_COMPLEX64, kDLComplex, 64},
        {WEIR_COMPLEX128, kDLComplex, 128},
        {WEIR_FLOAT8_E4M3FN, kDLFloat8_e4m3fn, 8},
        {WEIR_FLOAT8_E5M2, kDLFloat8_e5m2, 8},
        {WEIR_FLOAT4_E2M1FN, kDLFloat4_e2m1fn, 4},
        {WEIR_INT4, kDLInt, 4},
        {WEIR_UINT4, kDLUInt, 4},
    };
    size_t bytes;
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        DLDataType type;
        weir_dtype back;
        OK(weir_dtype_to_dlpack(TYPES[i].dtype, &type.code, &type.bits, &type.lanes));
        CHECK_EQ(type.code, TYPES[i].code);
        CHECK_EQ(type.bits, TYPES[i].bits);
        CHECK_EQ(type.lanes, 1);
        OK(weir_dtype_from_dlpack(type.code, type.bits, type.lanes, &back));
        CHECK_EQ(back, i);
        OK(weir_tensor_bytes(back, SHAPE(8), &bytes));
        CHECK_EQ(bytes, type.bits);
    }
    /* Fails when the library learns a type that the header has not. */
    FAILS(weir_tensor_bytes(COUNT_OF(TYPES), NULL, 0, &bytes), INVALID_ARGUMENT, "");
}

TEST(types_without_a_counterpart_are_refused) {
    DLDataType type;
    weir_dtype dtype;
    FAILS(weir_dtype_to_dlpack(99, &type.code, &type.bits, &type.lanes), INVALID_ARGUMENT, "dtype");
    FAILS(weir_dtype_to_dlpack(WEIR_BOOL, &type.code, NULL, &type.lanes), INVALID_ARGUMENT, "NULL");
    FAILS(weir_dtype_from_dlpack(kDLOpaqueHandle, 64, 1, &dtype), INVALID_ARGUMENT, "code 3");
    FAILS(weir_dtype_from_dlpack(kDLFloat, 128, 1, &dtype), INVALID_ARGUMENT, "128 bits");
    FAILS(weir_dtype_from_dlpack(kDLInt, 0, 1, &dtype), INVALID_ARGUMENT, "0 bits");
    FAILS(weir_dtype_from_dlpack(kDLFloat, 32, 4, &dtype), INVALID_ARGUMENT, "last dimension");
    FAILS(weir_dtype_from_dlpack(kDLFloat, 32, 1, NULL), INVALID_ARGUMENT, "NULL");
}

POOL_TEST(a_tensor_describes_its_block, WITH_MEMORY) {
    weir_pool *pool = new_pool();
    int64_t shape[] = {2, 3, 5};
    void *block = take(pool, 2 * 3 * 5 * sizeof(float), NULL);
    DLManagedTensorVersioned *tensor = export_floats(pool, block, shape, 3);
    memset(shape, 0, sizeof shape);

    const DLTensor *view = &tensor->dl_tensor;
    CHECK_EQ(tensor->version.major, 1);
    CHECK_GE(tensor->version.minor, 2);
    CHECK_EQ(tensor->flags, 0);
    CHECK(view->data == block);
    CHECK_EQ(view->byte_offset, 0);
    CHECK_EQ(view->device.device_type,
             backend->id == HOST ? kDLCPU : backend->id == PINNED ? kDLCUDAHost : kDLCUDA);
    CHECK_EQ(view->device.device_id, 0);
    CHECK(view->dtype.code == kDLFloat && view->dtype.bits == 32 && view->dtype.lanes == 1);
    CHECK_EQ(view->ndim, 3);
    CHECK(view->shape[0] == 2 && view->shape[1] == 3 && view->shape[2] == 5);
    CHECK(view->strides[0] == 15 && view->strides[1] == 5 && view->strides[2] == 1);

    give(pool, block, NULL);
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "");
    tensor->deleter(tensor);
    OK(weir_pool_destroy(pool));
}

SIM_TEST(the_device_is_the_pools_whichever_gpu_is_current) {
    weir_pool *gpu, *pinned;
    use_gpu(1);
    OK(weir_pool_create("cuda", NULL, &gpu));
    OK(weir_pool_create("pinned", NULL, &pinned));
    use_gpu(0);
    DLManagedTensorVersioned *on_gpu = export_floats(gpu, NULL, SHAPE(0));
    DLManagedTensorVersioned *on_host = export_floats(pinned, NULL, SHAPE(0));
    CHECK_EQ(on_gpu->dl_tensor.device.device_id, 1);
    CHECK_EQ(on_host->dl_tensor.device.device_id, 0);
    OK(weir_pool_destroy(gpu));
    OK(weir_pool_destroy(pinned));
    weir_dlpack_delete(on_gpu);
    weir_dlpack_delete(on_host);
}

POOL_TEST(scalar_empty_and_packed_tensors, HOST) {
    weir_pool *pool = new_pool();
    void *block = take(pool, 4, NULL);

    DLManagedTensorVersioned *tensor = export_floats(pool, block, NULL, 0);
    CHECK(tensor->dl_tensor.ndim == 0 && tensor->dl_tensor.data == block);
    weir_dlpack_delete(tensor);

    tensor = export_floats(pool, block, SHAPE(4, 0, 3));
    CHECK(tensor->dl_tensor.data == NULL && tensor->dl_tensor.strides[0] == 3);
    weir_dlpack_delete(tensor);

    OK(weir_dlpack_export(pool, block, WEIR_INT4, SHAPE(2, 4), NULL, &tensor));
    CHECK(tensor->dl_tensor.dtype.bits == 4 && tensor->dl_tensor.strides[0] == 4);
    CHECK_EQ(tensor->flags, 0); /* not padded */
    weir_dlpack_delete(tensor);
    weir_dlpack_delete(NULL);

    give(pool, block, NULL);
    OK(weir_pool_destroy(pool));
}

static void never_called(void *owner) {
    FAIL("released %p", owner);
}

static void check_refused(weir_pool *pool, void *ptr, weir_dtype dtype, const int64_t *shape,
                          size_t ndim, const char *cause) {
    DLManagedTensorVersioned stale, *tensor = &stale;
    FAILS(weir_dlpack_export_owned(pool, ptr, dtype, shape, ndim, NULL, never_called, NULL,
                                   &tensor),
          INVALID_ARGUMENT, cause);
    CHECK(tensor == NULL);
}

POOL_TEST(a_refused_export_names_the_cause_and_keeps_nothing, HOST) {
    weir_pool *pool = new_pool(), *other = new_pool(), *virtual_pool;
    OK(weir_pool_create("virtual", NULL, &virtual_pool));
    char *block = take(pool, 1024, NULL);

    check_refused(pool, block, WEIR_FLOAT32, SHAPE(257), "1028 bytes, but the block has 1024");
    check_refused(pool, block + 256, WEIR_UINT8, SHAPE(1), "not the start of a live block");
    check_refused(other, block, WEIR_UINT8, SHAPE(1), "of this pool");
    check_refused(pool, NULL, WEIR_UINT8, SHAPE(1), "NULL");
    check_refused(NULL, block, WEIR_UINT8, SHAPE(1), "NULL");
    check_refused(pool, block, WEIR_UINT8, NULL, 2, "NULL");
    check_refused(pool, block, 99, SHAPE(1), "99");
    check_refused(pool, block, WEIR_UINT8, SHAPE(-1), "-1");
    check_refused(pool, block, WEIR_UINT8, SHAPE(INT64_MAX, 4), "");
    check_refused(pool, block, WEIR_UINT8, SHAPE(0, INT64_MAX, 4), "");
    check_refused(pool, block, WEIR_UINT8, (const int64_t[]){1}, SIZE_MAX, "dimensions");
    check_refused(virtual_pool, NULL, WEIR_UINT8, SHAPE(0), "virtual");
    FAILS(weir_dlpack_export(pool, block, WEIR_UINT8, NULL, 0, NULL, NULL), INVALID_ARGUMENT,
          "NULL");

    give(pool, block, NULL);
    check_refused(pool, block, WEIR_UINT8, SHAPE(1), "live block");
    OK(weir_pool_destroy(pool));
    OK(weir_pool_destroy(other));
    OK(weir_pool_destroy(virtual_pool));
}

static void destroy_pool(void *owner) {
    weir_pool **pool = owner;
    OK(weir_pool_destroy(*pool));
    *pool = NULL;
}

POOL_TEST(the_owner_is_released_after_the_block, WITH_MEMORY) {
    weir_pool *pool = new_pool();
    void *block = take(pool, 64, NULL);
    DLManagedTensorVersioned *tensor;
    OK(weir_dlpack_export_owned(pool, block, WEIR_UINT8, SHAPE(64), WEIR_STREAM_ANY, destroy_pool,
                                &pool, &tensor));
    give(pool, block, NULL);
    tensor->deleter(tensor);
    CHECK(pool == NULL);
}

/* The pool has room for one block, so the second lies on the first. */
SIM_POOL_TEST(a_consumers_queued_work_outlives_the_deleter, ON_GPU) {
    const weir_stream free_streams[] = {WEIR_STREAM_ANY, CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < COUNT_OF(free_streams); i++) {
        weir_pool *pool = new_pool_with("limit=2MiB");
        CUstream producer = new_stream(), consumer = new_held_stream();
        void *block = take(pool, 2 * MiB, producer);
        DLManagedTensorVersioned *tensor;
        OK(weir_dlpack_export(pool, block, WEIR_UINT8, SHAPE(2 * MiB), free_streams[i], &tensor));
        give(pool, block, producer);
        CU(sim.kernel(consumer, "consume", 1, ADDRESS(tensor->dl_tensor.data), 2 * MiB));
        tensor->deleter(tensor);

        block = take(pool, 2 * MiB, producer);
        CU(sim.kernel(producer, "reuse", 1, ADDRESS(block), 2 * MiB));
        give(pool, block, producer);
        OK(weir_pool_destroy(pool));
    }
}
