/* Device names, contexts and peers. */
#include "support.h"

static uint64_t physical_bytes(int gpu) {
    simcuda_stats stats;
    CU(sim.get_stats(gpu, &stats));
    return stats.physical_bytes;
}

static CUcontext current_context(void) {
    CUcontext context;
    CU(cu.CtxGetCurrent(&context));
    return context;
}

TEST(counting_gpus_makes_no_context) {
    setenv("SIMCUDA_DEVICES", "5", 1);
    load_sim();
    uint32_t count;
    OK(weir_gpu_count(&count));
    CHECK_EQ(count, 5);
    CHECK_EQ(sim.contexts(SIMCUDA_ALL_DEVICES), 0);
}

TEST(a_bad_device_name_is_refused) {
    const char *names[] = {"",         "gpu",     "cuda:",     "cuda:-1",  "cuda:x", "cuda:0x",
                           "cuda:0:0", "cuda:1.5", "pinned:-1", "hostname", "cuda0",  "\xff"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        weir_pool *pool = (weir_pool *)&pool;
        weir_stats stats;
        FAILS(weir_pool_create(names[i], NULL, &pool), INVALID_ARGUMENT, "cuda");
        CHECK(!pool);
        FAILS(weir_device_stats(names[i], &stats, sizeof stats), INVALID_ARGUMENT, "");
        FAILS(weir_device_reset_peaks(names[i]), INVALID_ARGUMENT, "");
        FAILS(weir_device_account(names[i], 1, 1), INVALID_ARGUMENT, "");
    }
}

SIM_TEST(a_gpu_that_is_not_there_is_unavailable) {
    weir_pool *pool;
    weir_stats stats;
    FAILS(weir_pool_create("cuda:2", NULL, &pool), UNAVAILABLE, "2");
    FAILS(weir_pool_create("pinned:7", NULL, &pool), UNAVAILABLE, "7");
    FAILS(weir_device_stats("cuda:7", &stats, sizeof stats), UNAVAILABLE, "7");
    CHECK(weir_pool_create("cuda:4294967296", NULL, &pool) != WEIR_OK);
}

static void check_bare_name_means(int gpu) {
    weir_pool *pool = new_pool_on("cuda", NULL);
    void *block = take(pool, MiB, NULL);
    const char *name;
    OK(weir_pool_device(pool, &name));
    CHECK_STR(name, gpu ? "cuda:1" : "cuda:0");
    CHECK_GE(physical_bytes(gpu), MiB);
    CHECK_EQ(physical_bytes(1 - gpu), 0);
    CHECK_EQ(device_stats("cuda").allocated_bytes, MiB);
    CHECK_EQ(device_stats(gpu ? "cuda:0" : "cuda:1").allocated_bytes, 0);
    give(pool, block, NULL);
    DESTROY(pool);
}

TEST(cuda_is_the_current_gpu_or_else_the_first) {
    load_sim();
    check_bare_name_means(0);
    use_gpu(1);
    check_bare_name_means(1);
}

TEST(pinned_is_the_current_gpu) {
    load_sim();
    use_gpu(1);
    weir_pool *pool = new_pool_on("pinned", NULL);
    void *block = take(pool, MiB, NULL);
    CHECK_EQ(device_stats("pinned:1").allocated_bytes, MiB);
    CHECK_EQ(sim.contexts(0), 0);
    give(pool, block, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(host_and_virtual_pools_leave_the_driver_alone, HOST | VIRTUAL) {
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    weir_pool *pool = new_pool_with("limit=8MiB");
    use_briefly(pool, MiB, some_stream());
    use_briefly(pool, MiB, WEIR_STREAM_ANY);
    refused(pool, GiB, NULL);
    DESTROY(pool);
    CHECK_EQ(sim_stats().calls.total, 0);
}

/* Fast and slow paths, failures included, each followed by a look at the thread's context. */
static void check_calls_keep(CUcontext context, CUstream stream) {
#define KEEPS(call) ((call), CHECK(current_context() == context))
    CU(cu.CtxSetCurrent(context));
    weir_pool *pool;
    void *block;
    size_t bytes;
    KEEPS(pool = new_pool_with("limit=64MiB"));
    KEEPS(block = take(pool, 8 * MiB, stream));
    KEEPS(OK(weir_pool_record_stream(pool, block, NULL)));
    KEEPS(give(pool, block, stream));
    KEEPS(OK(weir_pool_attach_stream(pool, stream)));
    KEEPS(give(pool, take(pool, 64 * MiB, stream), stream));
    KEEPS(OK(weir_pool_detach_stream(pool, stream)));
    KEEPS(give(pool, take(pool, 64 * MiB, WEIR_STREAM_ANY), WEIR_STREAM_ANY));
    KEEPS(give(pool, take(pool, 64 * MiB, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD));
    KEEPS(refused(pool, GiB, NULL));
    KEEPS(OK(weir_pool_available(pool, &bytes)));
    KEEPS(OK(weir_pool_trim(pool, 0)));
    KEEPS(DESTROY(pool));
    CUcontext popped;
    if (context) CU(cu.CtxPopCurrent(&popped));
    CHECK(current_context() == NULL);
}

POOL_TEST(calls_keep_the_threads_context, WITH_DRIVER) {
    CUstream stream = new_stream();
    check_calls_keep(current_context(), stream);
    check_calls_keep(NULL, stream);
    CUcontext own;
    CU(cu.CtxCreate(&own, 0, 0));
    check_calls_keep(own, stream);
    CU(cu.CtxDestroy(own));
}

POOL_TEST(calls_keep_another_gpus_context, WITH_DRIVER) {
    CUstream stream = new_stream();
    check_calls_keep(use_gpu(1), stream);
}

POOL_TEST(a_pool_outlives_the_callers_hold_on_the_context, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    void *block = take(pool, MiB, NULL);
    stamp(block, MiB, 7, NULL);
    CU(cu.DevicePrimaryCtxRelease(0));
    use_gpu(0);
    check_stamp(block, MiB, 7);
    give(pool, block, NULL);
    DESTROY(pool);
}

POOL_TEST(peers_reach_the_memory, ON_GPU) {
    load_sim();
    weir_pool *pool = new_pool_with("peers=on,limit=64MiB");
    use_briefly(pool, 16 * MiB, NULL);
    void *first = take(pool, 16 * MiB, WEIR_STREAM_ANY), *second = take(pool, MiB, WEIR_STREAM_ANY);
    give(pool, first, NULL);
    void *moved = take(pool, 30 * MiB, WEIR_STREAM_ANY);
    use_gpu(1);
    work_on(second, MiB, NULL);
    work_on(moved, 30 * MiB, NULL);
    CU(cu.CtxSynchronize());
    give(pool, second, NULL);
    give(pool, moved, NULL);
    DESTROY(pool);
}

SIM_TEST(two_plain_pools_may_both_ask_for_peers) {
    weir_pool *first = new_pool_on("cuda:0", "backend=plain,peers=on");
    weir_pool *second = new_pool_on("cuda:0", "backend=plain,peers=on");
    CHECK_EQ(sim.contexts(1), 1);
    void *block = take(second, MiB, NULL);
    DESTROY(first);
    use_gpu(1);
    work_on(block, MiB, NULL);
    CU(cu.CtxSynchronize());
    give(second, block, NULL);
    DESTROY(second);
}

SIM_TEST(peers_are_off_by_default) {
    const char *options[] = {NULL, "peers=0", "peers=off", "peers=FALSE", "peers=1", "peers=True"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        weir_pool *pool = new_pool_on("cuda:0", options[i]);
        void *block = take(pool, MiB, NULL);
        CUmemLocation other_gpu = {1, 1};
        unsigned long long access;
        CU(cu.MemGetAccess(&access, &other_gpu, ADDRESS(block)));
        CHECK_EQ(access != 0, i >= 4);
        give(pool, block, NULL);
        DESTROY(pool);
    }
    CHECK_EQ(sim.contexts(1), 0);
}

POOL_TEST(pinned_memory_is_locked_until_it_is_returned, PINNED) {
    weir_pool *pool = new_pool();
    void *block = take(pool, MiB, NULL);
    CUdeviceptr on_device;
    CU(cu.MemHostGetDevicePointer(&on_device, block, 0));
    give(pool, block, NULL);
    DESTROY(pool);
    CHECK(cu.MemHostGetDevicePointer(&on_device, block, 0) != 0);
}

static void check_default_backend_is_plain(void) {
    weir_pool *pool;
    CHECK(weir_pool_create("cuda:0", "backend=mapped", &pool) != WEIR_OK);
    CHECK_HAS(weir_last_error(), "plain");
    pool = new_pool_on("cuda:0", NULL);
    use_briefly(pool, 8 * MiB, NULL);
    CHECK_GE(sim_stats().live_allocs, 1);
    CHECK_EQ(sim_stats().live_handles, 0);
    DESTROY(pool);
}

TEST(only_the_default_backend_falls_back_without_virtual_memory) {
    setenv("SIMCUDA_NO_VMM", "1", 1);
    need_sim();
    check_default_backend_is_plain();
}

SIM_TEST(only_the_default_backend_falls_back_without_addresses) {
    CU(sim.set_address_limit(0));
    check_default_backend_is_plain();
}

SIM_POOL_TEST(each_backend_uses_its_own_kind_of_memory, ON_GPU) {
    weir_pool *pool = new_pool();
    use_briefly(pool, 8 * MiB, NULL);
    CHECK_EQ(sim_stats().live_handles > 0, backend_is(MAPPED));
    CHECK_EQ(sim_stats().live_allocs > 0, backend_is(PLAIN));
    DESTROY(pool);
}

TEST(each_virtual_pool_is_a_card_of_its_own) {
    weir_pool *first = new_pool_on("virtual", "capacity=1GiB");
    weir_pool *second = new_pool_on("virtual", "capacity=1GiB");
    void *a = take(first, GiB, NULL), *b = take(second, GiB, NULL);
    CHECK(!overlap(a, GiB, b, GiB));
    weir_oom oom = refused(second, 1, NULL);
    CHECK_EQ(oom.cause, WEIR_OOM_DEVICE_FULL);
    CHECK_EQ(oom.sibling_bytes, 0);
    give(first, a, NULL);
    give(second, b, NULL);
    DESTROY(first);
    DESTROY(second);
}

TEST(a_virtual_card_has_a_tebibyte_and_takes_no_memory) {
    weir_pool *pool = new_pool_on("virtual", NULL);
    size_t before = resident_bytes();
    void *all = take(pool, 1024 * GiB, NULL);
    CHECK_EQ(refused(pool, 1, NULL).device_bytes, 1024 * GiB);
    CHECK_LE(resident_bytes(), before + 128 * MiB);
    give(pool, all, NULL);
    DESTROY(pool);
}
