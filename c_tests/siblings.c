/* Several pools on one GPU, and $WEIR_GPU_LIMIT. */
#include "support.h"

static const char *const GPU_BACKENDS[] = {"backend=mapped", "backend=plain"};

SIM_POOL_TEST(a_full_card_takes_idle_memory_from_siblings, ON_GPU) {
    weir_pool *pool = new_pool_on_card(GiB, "");
    weir_pool *mapped = new_pool_on("cuda:0", GPU_BACKENDS[0]);
    weir_pool *plain = new_pool_on("cuda:0", GPU_BACKENDS[1]);
    CUstream attached = new_stream();
    OK(weir_pool_attach_stream(plain, attached));
    void *live = take(mapped, 64 * MiB, NULL);
    stamp(live, 64 * MiB, 5, NULL);
    for (int round = 0; round < 3; round++) {
        use_briefly(mapped, 400 * MiB, round ? new_stream() : NULL);
        use_briefly(plain, 400 * MiB, attached);
        use_briefly(pool, 960 * MiB, NULL);
        check_books();
    }
    check_stamp(live, 64 * MiB, 5);
    CHECK_EQ(refused(pool, 962 * MiB, NULL).sibling_bytes, 64 * MiB);
    CHECK_EQ(pool_stats(mapped).oom_count, 0);
    give(mapped, live, NULL);
    DESTROY(pool);
    DESTROY(mapped);
    DESTROY(plain);
}

SIM_POOL_TEST(a_siblings_queued_frees_are_waited_for, ON_GPU) {
    weir_pool *pool = new_pool_on_card(BLOCK, "wait=0"), *sibling = new_pool();
    CUstream busy = new_held_stream();
    use_briefly(sibling, BLOCK, busy);
    refused(pool, BLOCK, busy);
    check_nobody_waited();
    CU(sim.release(busy));
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
    DESTROY(sibling);
}

SIM_POOL_TEST(a_siblings_frees_on_any_stream_are_taken_back, ON_GPU) {
    weir_pool *pool = new_pool_on_card(BLOCK, ""), *sibling = new_pool();
    void *block = take(sibling, BLOCK, WEIR_STREAM_ANY);
    work_on(block, BLOCK, new_held_stream());
    give(sibling, block, WEIR_STREAM_ANY);
    use_briefly(pool, BLOCK, new_stream());
    DESTROY(pool);
    DESTROY(sibling);
}

SIM_POOL_TEST(a_pools_own_limit_costs_its_siblings_nothing, ON_GPU) {
    weir_pool *pool = new_one_block_pool(), *sibling = new_pool();
    use_briefly(sibling, 2 * BLOCK, NULL);
    uint64_t cached = reserved(sibling);
    refused(pool, 2 * BLOCK, NULL);
    CHECK_EQ(reserved(sibling), cached);
    DESTROY(pool);
    DESTROY(sibling);
}

static void *take_turns(void *unused) {
    use_gpu(0);
    weir_pool *pool = new_pool();
    CUstream stream = new_stream();
    uint64_t seed = ADDRESS(stream);
    for (int i = 0; i < 300; i++) use_briefly(pool, (1 + random_below(&seed, 32)) * PAGE, stream);
    DESTROY(pool);
    return unused;
}

/* Each of four threads holds at most a quarter of the card, so no request may fail. */
SIM_POOL_TEST(pools_that_reclaim_from_each_other_all_succeed, MAPPED) {
    CU(sim.set_capacity(0, 4 * 32 * PAGE));
    run_threads(4, take_turns, NULL);
}

POOL_TEST(the_gpu_limit_binds_all_pools_together, ON_GPU) {
    setenv("WEIR_GPU_LIMIT", "256MiB", 1);
    weir_pool *first = new_pool_with("limit=1GiB"), *second = new_pool();
    CHECK_EQ(device_stats("cuda:0").limit_bytes, 256 * MiB);
    CHECK_EQ(pool_stats(first).limit_bytes, GiB);
    CHECK_EQ(pool_stats(second).limit_bytes, UINT64_MAX);

    void *block = take(first, 192 * MiB, NULL);
    weir_oom oom = refused(second, 128 * MiB, NULL);
    CHECK_HAS(weir_last_error(), "WEIR_GPU_LIMIT");
    CHECK_EQ(oom.cause, WEIR_OOM_PROCESS_LIMIT);
    CHECK_EQ(oom.limit_bytes, 256 * MiB);
    CHECK_IN(oom.shortfall_bytes, 64 * MiB, 64 * MiB + 3 * PAGE);
    CHECK_EQ(oom.sibling_bytes, 192 * MiB);
    size_t available;
    OK(weir_pool_available(second, &available));
    CHECK_IN(available, 60 * MiB, 64 * MiB);

    give(first, block, NULL);
    use_briefly(second, 256 * MiB, NULL);
    CHECK_LE(device_stats("cuda:0").peak_reserved_bytes, 256 * MiB);
    if (on_sim()) CHECK_LE(sim_stats().peak_physical_bytes, 256 * MiB);
    DESTROY(first);
    DESTROY(second);
}

POOL_TEST(nothing_lifts_the_gpu_limit, ON_GPU) {
    setenv("WEIR_GPU_LIMIT", "64MiB", 1);
    setenv("WEIR_POOL_OPTIONS", "limit=100%", 1);
    weir_pool *pool = new_pool();
    OK(weir_pool_set_limit(pool, SIZE_MAX));
    CHECK_EQ(refused(pool, 66 * MiB, NULL).cause, WEIR_OOM_PROCESS_LIMIT);
    unsetenv("WEIR_GPU_LIMIT");
    weir_pool *later = new_pool();
    CHECK_EQ(refused(later, 66 * MiB, NULL).cause, WEIR_OOM_PROCESS_LIMIT);
    DESTROY(pool);
    DESTROY(later);
}

SIM_TEST(each_gpu_has_its_own_share) {
    setenv("WEIR_GPU_LIMIT", "50%", 1);
    CU(sim.set_capacity(0, GiB));
    CU(sim.set_capacity(1, 2 * GiB));
    weir_pool *first = new_pool_on("cuda:0", NULL), *second = new_pool_on("cuda:1", NULL);
    void *a = take(first, GiB / 2, NULL), *b = take(second, GiB, NULL);
    CHECK_EQ(refused(first, 1, NULL).limit_bytes, GiB / 2);
    CHECK_EQ(refused(second, 1, NULL).limit_bytes, GiB);
    give(first, a, NULL);
    give(second, b, NULL);
    DESTROY(first);
    DESTROY(second);
}

GPU_TEST(the_gpu_limit_leaves_out_other_memory) {
    setenv("WEIR_GPU_LIMIT", "32MiB", 1);
    OK(weir_device_account("cuda:0", GiB, GiB));
    const char *devices[] = {"pinned:0", "host", "virtual", "cuda:0"};
    weir_pool *pools[4];
    void *blocks[4];
    for (size_t i = 0; i < 4; i++) {
        pools[i] = new_pool_on(devices[i], NULL);
        blocks[i] = take(pools[i], i < 3 ? 64 * MiB : 32 * MiB, NULL);
    }
    CHECK_EQ(device_stats("pinned:0").limit_bytes, UINT64_MAX);
    for (size_t i = 0; i < 4; i++) {
        give(pools[i], blocks[i], NULL);
        DESTROY(pools[i]);
    }
}

static pthread_barrier_t barrier;
static int winners;

static void *race_for_the_limit(void *unused) {
    weir_pool *pool = new_pool();
    void *block;
    pthread_barrier_wait(&barrier);
    if (weir_pool_alloc(pool, 100 * MiB, NULL, &block) == WEIR_OK) INCREMENT(winners);
    pthread_barrier_wait(&barrier);
    give(pool, block, NULL);
    DESTROY(pool);
    return unused;
}

SIM_POOL_TEST(racing_pools_never_pass_the_gpu_limit, ON_GPU) {
    setenv("WEIR_GPU_LIMIT", "320MiB", 1);
    pthread_barrier_init(&barrier, NULL, 8);
    for (int round = 1; round <= 30; round++) {
        run_threads(8, race_for_the_limit, NULL);
        CHECK_EQ(winners, 3 * round);
    }
    CHECK_LE(sim_stats().peak_physical_bytes, 320 * MiB);
}
