/* What a pool holds, and what its work costs, stays in proportion however long it runs. */
#include "support.h"

static void check_within(weir_pool *pool, uint64_t times, uint64_t more) {
    const weir_stats stats = pool_stats(pool);
    CHECK_LE(stats.peak_reserved_bytes, times * stats.peak_allocated_bytes + more);
}

static void grow_a_buffer(const char *options, unsigned lag) {
    weir_pool *pool = new_pool_with("limit=4GiB,%s", options);
    void *block = NULL;
    CU(sim.set_lag(lag));
    for (size_t size = 10 * MiB; size < 200 * MiB; size += size / 400) {
        void *next = take(pool, size, NULL);
        work_on(next, size, NULL);
        give(pool, block, NULL);
        block = next;
        CU(sim.step());
        /* The host writes a pinned block at once, so there the unfinished ones count too. */
        check_within(pool, backend_is(PINNED) ? 3 + lag : 3, 0);
    }
    CHECK_LE(sim_stats().calls.sync, 40);
    give(pool, block, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(a_buffer_that_grows_slowly, WITH_DRIVER) { grow_a_buffer("", 0); }
SIM_POOL_TEST(a_buffer_that_grows_on_a_lagging_device, WITH_DRIVER) { grow_a_buffer("", 2); }
SIM_POOL_TEST(a_buffer_that_grows_on_its_own_stream, ON_GPU) { grow_a_buffer("reuse=stream", 2); }

SIM_POOL_TEST(equal_blocks_fill_the_limit, PLAIN | PINNED) {
    static void *blocks[1000];
    const size_t sizes[] = {700 * KiB, 1100 * KiB, PAGE + 4096, 3 * MiB, 5 * MiB, 17 * MiB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        weir_pool *pool = new_pool_with("limit=512MiB");
        size_t count = 0;
        while (weir_pool_alloc(pool, sizes[i], NULL, &blocks[count]) == WEIR_OK) count++;
        CHECK_GE(count * sizes[i], 512 * MiB / 10 * 9);
        while (count) give(pool, blocks[--count], NULL);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(changing_batches_on_no_stream, ON_GPU) {
    weir_pool *pool = new_pool();
    void *live[8] = {0};
    uint64_t seed = 1;
    for (int batch = 0; batch < 500; batch++) {
        const size_t unit = (1 + random_below(&seed, 512)) * 24 * KiB;
        for (int i = 0; i < 60; i++) {
            give(pool, live[i % 8], WEIR_STREAM_ANY);
            live[i % 8] = take(pool, unit * (i % 7 ? 1 : 8), WEIR_STREAM_ANY);
        }
    }
    check_within(pool, 3, 256 * MiB);
    for (size_t i = 0; i < COUNT_OF(live); i++) give(pool, live[i], WEIR_STREAM_ANY);
    DESTROY(pool);
}

SIM_POOL_TEST(streams_that_take_turns_become_warm, ON_GPU) {
    for (size_t size = KiB; size <= GiB; size *= 32) {
        weir_pool *pool = new_pool();
        CUstream streams[] = {new_stream(), new_stream()};
        for (int i = 0; i < 2; i++) OK(weir_pool_attach_stream(pool, streams[i]));
        for (int i = 0; i < 6000; i++) {
            if (i == 5000) CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
            give(pool, take(pool, size, streams[i % 2]), streams[i % 2]);
        }
        CHECK_EQ(sim_stats().calls.total, 0);
        CHECK_LE(reserved(pool), 2 * size + 32 * MiB);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(streams_that_grow_in_turn_do_not_cut_each_others_holes, MAPPED) {
    weir_pool *pool = new_pool_with("reuse=stream");
    CUstream streams[] = {new_stream(), new_stream()};
    for (size_t size = 256 * MiB; size <= GiB; size += 64 * MiB) {
        void *blocks[] = {take(pool, size, streams[0]), take(pool, size, streams[1])};
        for (int i = 0; i < 2; i++) give(pool, blocks[i], streams[i]);
    }
    check_within(pool, 1, 32 * MiB);
    DESTROY(pool);
}

static size_t free_on_card(void) {
    size_t left, total;
    CU(cu.MemGetInfo(&left, &total));
    return left;
}

SIM_POOL_TEST(headroom_returns_after_a_spike, ON_GPU) {
    weir_pool *pool = new_pool_on_card(16 * GiB, "headroom=1GiB");
    void *weights = take(pool, 4 * GiB, NULL);
    use_briefly(pool, 64 * MiB, NULL);
    for (int spike = 0; spike < 2; spike++) {
        use_briefly(pool, 12 * GiB - 100 * MiB, NULL);
        CHECK_LE(free_on_card(), 100 * MiB);
        for (int step = 0; step < 3000; step++) use_briefly(pool, (2 + step % 32) * MiB, NULL);
        CHECK_GE(free_on_card(), GiB);
    }
    give(pool, weights, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(a_loop_that_needs_the_headroom_seldom_loses_it, MAPPED) {
    weir_pool *pool = new_pool_on_card(16 * GiB, "headroom=1GiB");
    for (int step = 0; step < 200; step++) {
        if (step == 10) CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
        use_briefly(pool, 16 * GiB - 100 * MiB, NULL);
        for (int i = 0; i < 1000; i++) use_briefly(pool, 4 * MiB, NULL);
    }
    CHECK_LE(sim_stats().calls.release, 100);
    DESTROY(pool);
}

SIM_POOL_TEST(pages_that_were_split_join_again, MAPPED) {
    weir_pool *pool = new_pool_on_card(80 * GiB, "");
    void *blocks[128] = {0};
    uint64_t seed = 1;
    for (int i = 0; i < 30000; i++) {
        void **block = &blocks[random_below(&seed, COUNT_OF(blocks))];
        give(pool, *block, NULL);
        size_t room, size = 5 * GiB >> random_below(&seed, 6);
        size -= random_below(&seed, size / 2);
        OK(weir_pool_available(pool, &room));
        *block = take(pool, size < room ? size : room, NULL);
    }
    CHECK_LE(sim_stats().live_handles, 2500);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}
