/* Element types and shapes. */
#include "support.h"

#define SHAPE(...) (const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__}))

static size_t tensor_bytes(weir_dtype dtype, const int64_t *shape, size_t ndim) {
    size_t bytes;
    OK(weir_tensor_bytes(dtype, shape, ndim, &bytes));
    return bytes;
}

TEST(every_type_has_its_number_and_size) {
    const struct { weir_dtype dtype; size_t bits; } types[] = {
        {WEIR_FLOAT32, 32},       {WEIR_FLOAT64, 64},     {WEIR_FLOAT16, 16},
        {WEIR_UINT8, 8},          {WEIR_INT32, 32},       {WEIR_INT8, 8},
        {WEIR_INT64, 64},         {WEIR_BOOL, 8},         {WEIR_INT16, 16},
        {WEIR_UINT16, 16},        {WEIR_UINT32, 32},      {WEIR_UINT64, 64},
        {WEIR_BFLOAT16, 16},      {WEIR_COMPLEX64, 64},   {WEIR_COMPLEX128, 128},
        {WEIR_FLOAT8_E4M3FN, 8},  {WEIR_FLOAT8_E5M2, 8},  {WEIR_FLOAT4_E2M1FN, 4},
        {WEIR_INT4, 4},           {WEIR_UINT4, 4},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        CHECK_EQ(types[i].dtype, i);
        CHECK_EQ(tensor_bytes(types[i].dtype, SHAPE(2, 3, 4)), 3 * types[i].bits);
        CHECK_EQ(tensor_bytes(types[i].dtype, NULL, 0), (types[i].bits + 7) / 8);
    }
}

TEST(four_bit_types_pack_across_rows) {
    CHECK_EQ(tensor_bytes(WEIR_INT4, SHAPE(3, 3)), 5);
    CHECK_EQ(tensor_bytes(WEIR_UINT4, SHAPE(2, 3)), 3);
    CHECK_EQ(tensor_bytes(WEIR_INT4, SHAPE(INT64_MAX)), (size_t)1 << 62);
}

TEST(a_zero_dimension_makes_any_shape_empty) {
    CHECK_EQ(tensor_bytes(WEIR_FLOAT32, SHAPE(0, INT64_MAX, INT64_MAX)), 0);
    CHECK_EQ(tensor_bytes(WEIR_FLOAT32, SHAPE(INT64_MAX, INT64_MAX, INT64_MAX, 0)), 0);
}

TEST(the_largest_tensor_has_ptrdiff_max_bytes) {
    CHECK_EQ(tensor_bytes(WEIR_INT8, SHAPE(INT64_MAX)), PTRDIFF_MAX);
}

static void check_invalid(weir_pool *pool, weir_dtype dtype, const int64_t *shape, size_t ndim,
                          const char *named) {
    size_t bytes;
    void *block = &block;
    FAILS(weir_tensor_bytes(dtype, shape, ndim, &bytes), INVALID_ARGUMENT, named);
    FAILS(weir_pool_alloc_tensor(pool, "t", dtype, shape, ndim, NULL, &block), INVALID_ARGUMENT,
          named);
    CHECK(!block);
}

TEST(bad_types_and_shapes_are_refused) {
    const int64_t two_to_32 = (int64_t)1 << 32;
    weir_pool *pool = new_pool_on("virtual", NULL);
    check_invalid(pool, 20, SHAPE(1), "20");
    check_invalid(pool, UINT32_MAX, SHAPE(1), "4294967295");
    check_invalid(pool, WEIR_INT8, NULL, 2, "shape");
    check_invalid(pool, WEIR_INT8, SHAPE(4, -7), "-7");
    check_invalid(pool, WEIR_INT8, SHAPE(-7, -7), "-7");
    check_invalid(pool, WEIR_INT8, SHAPE(0, -7), "-7");
    check_invalid(pool, WEIR_INT8, SHAPE(two_to_32, two_to_32), "");
    check_invalid(pool, WEIR_INT16, SHAPE((int64_t)1 << 62), "");
    check_invalid(pool, WEIR_COMPLEX128, SHAPE(two_to_32, two_to_32, two_to_32, two_to_32), "");
    CHECK_EQ(pool_stats(pool).alloc_count, 0);
    CHECK_EQ(pool_stats(pool).oom_count, 0);
    DESTROY(pool);
}

POOL_TEST(a_tensor_is_a_block_of_its_size, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    void *matrix, *scalar, *empty = &empty;
    OK(weir_pool_alloc_tensor(pool, NULL, WEIR_BFLOAT16, SHAPE(1001, 333), NULL, &matrix));
    OK(weir_pool_alloc_tensor(pool, "scale", WEIR_FLOAT64, NULL, 0, NULL, &scalar));
    OK(weir_pool_alloc_tensor(pool, "none", WEIR_FLOAT32, SHAPE(5, 0), NULL, &empty));
    CHECK(!empty);
    CHECK_EQ(pool_stats(pool).allocated_bytes, 1001 * 333 * 2 + 8);
    stamp(matrix, 1001 * 333 * 2, 1, NULL);
    stamp(scalar, 8, 2, NULL);
    check_stamp(matrix, 1001 * 333 * 2, 1);
    give(pool, matrix, NULL);
    give(pool, scalar, NULL);
    DESTROY(pool);
}

TEST(a_tensor_may_have_many_dimensions) {
    int64_t shape[1000];
    for (size_t i = 0; i < COUNT_OF(shape); i++) shape[i] = i % 50 == 0 ? 2 : 1;
    weir_pool *pool = new_pool_on("virtual", "limit=2MiB");
    void *block;
    OK(weir_pool_alloc_tensor(pool, "deep", WEIR_INT8, shape, COUNT_OF(shape), NULL, &block));
    CHECK_EQ(refused(pool, 2 * MiB, NULL).allocated_bytes, MiB);
    CHECK_LE(strlen(weir_last_error()), 2000);
    give(pool, block, NULL);
    DESTROY(pool);
}
