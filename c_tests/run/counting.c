/* What the forwarder counts. All of this runs under `weir run --limit 64MiB`, on wider_driver.c.
 * It is linked to libweir.so, and once more to libweir.a for `own_pools`. */
#include "calls.h"

#define REFUSED(call) CHECK_EQ(call, CUDA_ERROR_OUT_OF_MEMORY)

static void check_all_is_free(void) {
    CHECK_EQ(free_mib(), 64);
    handle all;
    CU(cuMemAlloc_v2(&all, 64 * MiB));
    CU(cuMemFree_v2(all));
}

RUN_TEST(other_symbols_are_the_drivers_own_or_absent) {
    void *forwarder = dlopen("libcuda.so.1", RTLD_NOW), *function;
    void *real = dlopen(getenv("REAL_DRIVER"), RTLD_NOW);
    CHECK(real && forwarder != real);
    CHECK(dlsym(forwarder, "cuLaunchKernel") == dlsym(real, "cuLaunchKernel"));
    CHECK(dlsym(forwarder, "cuMemAlloc_v2") != dlsym(real, "cuMemAlloc_v2"));
    CHECK(!dlsym(forwarder, "cuGraphAddKernelNode"));
    CU(cuGetProcAddress("cuLaunchKernel", &function, 12000, 0));
    CHECK(function == dlsym(real, "cuLaunchKernel"));
    CHECK_EQ(cuGetProcAddress("cuMemPoolDestroy", &function, 12000, 0), 500);
}

RUN_TEST(blocks_count_as_the_driver_rounds_them) {
    handle blocks[1024];
    for (size_t i = 0; i < 32; i++) CU(cuMemAlloc_v2(&blocks[i], MiB + 1));
    REFUSED(cuMemAlloc_v2(&blocks[32], 1));
    for (size_t i = 0; i < 32; i++) CU(cuMemFree_v2(blocks[i]));
    for (size_t i = 0; i < 1024; i++) CU(cuMemAlloc_v2(&blocks[i], KiB));
    CHECK_EQ(free_mib(), 62);
    for (size_t i = 0; i < 1024; i++) CU(cuMemFree_v2(blocks[i]));
    check_all_is_free();
}

RUN_TEST(the_drivers_errors_pass_and_cost_nothing) {
    handle block;
    CHECK_EQ(cuMemAlloc_v2(&block, 0), 1);
    CHECK_EQ(cuMemAlloc_v2(NULL, MiB), 1);
    REFUSED(cuMemAlloc_v2(&block, SIZE_MAX));
    CU(cuMemFree_v2(0));
    CU(sim.fail("cuMemAlloc", 1, CUDA_ERROR_UNKNOWN, 0));
    CHECK_EQ(cuMemAlloc_v2(&block, 8 * MiB), CUDA_ERROR_UNKNOWN);
    CU(cuMemAlloc_v2(&block, 8 * MiB));
    CU(sim.fail("cuMemFree", 1, CUDA_ERROR_UNKNOWN, 0));
    CHECK_EQ(cuMemFree_v2(block), CUDA_ERROR_UNKNOWN);
    CHECK_EQ(free_mib(), 56);
    CU(cuMemFree_v2(block));
    CU(cu.CtxSetCurrent(NULL));
    CHECK_EQ(cuMemAlloc_v2(&block, 100 * MiB), CUDA_ERROR_INVALID_CONTEXT);
    use_gpu(0);
    check_all_is_free();
}

RUN_TEST(the_card_is_never_shown_larger_than_it_is) {
    size_t free, total;
    CU(sim.set_capacity(0, 48 * MiB));
    CU(sim.set_external_use(0, 40 * MiB));
    CU(cuMemGetInfo_v2(&free, &total));
    CHECK_EQ(total, 48 * MiB);
    CHECK_EQ(free, 8 * MiB);
}

RUN_TEST(only_the_driver_says_that_the_card_is_full) {
    handle block, array;
    CU(sim.set_capacity(0, GiB));
    CU(sim.set_external_use(0, GiB - 8 * MiB));
    REFUSED(cuMemAlloc_v2(&block, 32 * MiB));
    /* Here neither of these takes what it counts for. */
    CU(cuMemAllocAsync(&block, 32 * MiB, NULL));
    CU(cuArrayCreate_v2(&array, &(struct array_2d){4096, 4096, 1, 1}));
    CU(sim.set_external_use(0, 0));
    CHECK_EQ(free_mib(), 16);
    CU(cuMemFreeAsync(block, NULL));
    CU(cuArrayDestroy(array));
}

RUN_TEST(each_gpu_has_the_limit) {
    handle first, second;
    CU(cuMemAlloc_v2(&first, 64 * MiB));
    CUstream stream = new_stream();
    use_gpu(1);
    REFUSED(cuMemAllocAsync(&second, MiB, stream));
    REFUSED(cuMemAllocFromPoolAsync(&second, MiB, DEFAULT_POOL_OF_GPU_0, NULL));
    check_all_is_free();
    CU(cuMemFree_v2(first));
    use_gpu(0);
    check_all_is_free();
}

RUN_TEST(pitched_memory_counts_for_the_drivers_pitch) {
    handle block;
    size_t pitch;
    CU(cuMemAllocPitch_v2(&block, &pitch, 100, 32 * KiB, 4));
    CHECK_EQ(free_mib(), 32);
    CU(cuMemFree_v2(block));
    REFUSED(cuMemAllocPitch_v2(&block, &pitch, 100, 100 * KiB, 4));
    check_all_is_free();
}

RUN_TEST(arrays_count_for_their_elements) {
    enum { HALF = 0x10, FLOAT = 0x20, SPARSE = 0x40 };
    handle flat, solid, mipmapped, sparse;
    CU(cuArrayCreate_v2(&flat, &(struct array_2d){1024, 1024, FLOAT, 4}));
    CHECK_EQ(free_mib(), 48);
    CU(cuArray3DCreate_v2(&solid, &(struct array_3d){256, 256, 64, HALF, 1, 0}));
    CHECK_EQ(free_mib(), 40);
    CU(cuMipmappedArrayCreate(&mipmapped, &(struct array_3d){2048, 2048, 0, FLOAT, 1, 0}, 2));
    CHECK_EQ(free_mib(), 20);
    REFUSED(cuArray3DCreate_v2(&sparse, &(struct array_3d){4096, 4096, 0, FLOAT, 1, 0}));
    CU(cuArray3DCreate_v2(&sparse, &(struct array_3d){4096, 4096, 0, FLOAT, 1, SPARSE}));
    CU(cuArrayDestroy(flat) || cuArrayDestroy(solid) || cuArrayDestroy(sparse));
    CU(cuMipmappedArrayDestroy(mipmapped));
    check_all_is_free();
}

RUN_TEST(mapped_memory_counts_until_it_is_both_released_and_unmapped) {
    handle range, first, second, again;
    CU(cuMemAddressReserve(&range, 48 * MiB, 0, 0, 0));
    CU(cuMemCreate(&first, 16 * MiB, ON_GPU_0, 0));
    CU(cuMemCreate(&second, 16 * MiB, ON_GPU_0, 0));
    REFUSED(cuMemCreate(&again, 34 * MiB, ON_GPU_0, 0));
    CU(cuMemMap(range, 16 * MiB, 0, first, 0));
    CU(cuMemMap(range + 16 * MiB, 16 * MiB, 0, second, 0));
    CU(cuMemMap(range + 32 * MiB, 16 * MiB, 0, first, 0));
    CU(cuMemRelease(first) || cuMemRelease(second));
    CHECK_EQ(free_mib(), 32);
    CU(cuMemRetainAllocationHandle(&again, (void *)(range + 17 * MiB)));
    CU(cuMemRetainAllocationHandle(&again, (void *)(range + 17 * MiB)));
    CU(cuMemUnmap(range, 48 * MiB));
    CU(cuMemRelease(again));
    CHECK_EQ(free_mib(), 48);
    CU(cuMemRelease(again));
    CU(cuMemAddressFree(range, 48 * MiB));
    check_all_is_free();
}

RUN_TEST(host_and_managed_memory_pass_uncounted) {
    handle block, pool;
    CHECK_EQ(cuMemCreate(&block, GiB, ON_HOST, 0), NOT_SUPPORTED);
    CU(cuMemPoolCreate(&pool, ON_HOST));
    CU(cuMemAllocFromPoolAsync(&block, GiB, pool, NULL));
    CU(cuMemFreeAsync(block, NULL));
    CU(cuMemAllocManaged(&block, GiB, 1));
    check_all_is_free();
    CU(cuMemFree_v2(block));
}

RUN_TEST(stream_ordered_memory_counts_however_it_is_freed) {
    handle blocks[4], pool, more;
    CU(cuMemPoolCreate(&pool, ON_GPU_0));
    CU(cuMemAllocAsync(&blocks[0], 16 * MiB, NULL));
    CU(cuMemAllocAsync_ptsz(&blocks[1], 16 * MiB, NULL));
    CU(cuMemAllocFromPoolAsync(&blocks[2], 16 * MiB, pool, NULL));
    CU(cuMemAllocFromPoolAsync_ptsz(&blocks[3], 16 * MiB, DEFAULT_POOL_OF_GPU_0, NULL));
    REFUSED(cuMemAllocAsync(&more, 1, NULL));
    CU(cuMemFreeAsync(blocks[0], NULL) || cuMemFreeAsync_ptsz(blocks[1], NULL));
    CU(cuMemFree_v2(blocks[2]) || cuMemFree_v2(blocks[3]));
    check_all_is_free();
}

RUN_TEST(a_capture_is_left_alone) {
    handle block;
    CUgraph graph;
    CUstream stream = new_stream();
    CU(cu.StreamBeginCapture(stream, CAPTURE_GLOBAL));
    CU(cuMemAllocAsync(&block, 16 * MiB, stream));
    CU(cu.StreamEndCapture(stream, &graph));
    check_all_is_free();
}

RUN_TEST(a_context_takes_its_memory_along) {
    handle block, lasting;
    CUcontext own;
    CU(cuMemCreate(&lasting, 2 * MiB, ON_GPU_0, 0));
    for (int i = 0; i < 4; i++) CU(cuMemAlloc_v2(&block, 2 * MiB));
    CU(cu.CtxCreate(&own, 0, 0));
    for (int i = 0; i < 8; i++) CU(cuMemAlloc_v2(&block, 2 * MiB));
    CU(cu.CtxDestroy(own));
    CHECK_EQ(free_mib(), 54);
    CU(cu.DevicePrimaryCtxReset(0));
    use_gpu(0);
    CHECK_EQ(free_mib(), 62);

    CU(cuMemAlloc_v2(&block, 16 * MiB));
    CU(cu.DevicePrimaryCtxRelease(0));
    CHECK_EQ(free_mib(), 46);
    CU(cu.DevicePrimaryCtxRelease(0));
    use_gpu(0);
    CU(cuMemRelease(lasting));
    check_all_is_free();
}

static void *churn(void *context) {
    uint64_t seed = (uintptr_t)&context;
    CU(cu.CtxSetCurrent(context));
    for (int i = 0; i < 500; i++) {
        handle block;
        const int result = cuMemAlloc_v2(&block, (1 + random_below(&seed, 12)) * 2 * MiB);
        if (result) REFUSED(result);
        else CU(cuMemFree_v2(block));
    }
    return NULL;
}

RUN_TEST(threads_stay_within_the_limit_together) {
    run_threads(4, churn, use_gpu(0));
    CHECK_LE(sim_stats().peak_physical_bytes, 64 * MiB);
    check_all_is_free();
}

static void use_inherited_driver(void *block) {
    handle more;
    CHECK_EQ(cuMemAlloc_v2(&more, MiB), NOT_INITIALIZED);
    CHECK_EQ(cuMemFree_v2(*(handle *)block), NOT_INITIALIZED);
}

RUN_TEST(a_forked_child_gets_the_drivers_own_errors) {
    handle block;
    CU(cuMemAlloc_v2(&block, MiB));
    run_in_child(use_inherited_driver, &block);
    CU(cuMemFree_v2(block));
}

RUN_TEST(a_share_is_of_the_whole_card_for_a_pool_too) {
    weir_pool *pool = new_pool();
    const size_t left = free_mib();
    give(pool, take(pool, (left - 2) * MiB, NULL), NULL);
    DESTROY(pool);
}

RUN_TEST(own_pools_are_counted_once) {
    handle theirs;
    weir_pool *pool = new_pool();
    void *ours = take(pool, 40 * MiB, NULL), *more;
    CU(cuMemAlloc_v2(&theirs, 20 * MiB));
    CHECK_EQ(free_mib(), 4);
    FAILS(weir_pool_alloc(pool, 6 * MiB, NULL, &more), OUT_OF_MEMORY, "");
    CU(cuMemFree_v2(theirs));
    give(pool, ours, NULL);
    DESTROY(pool);
    check_all_is_free();
}
