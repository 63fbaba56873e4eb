/* No call is held up for long by the device, or by another thread's count of all blocks. */
#include "support.h"

SIM_POOL_TEST(a_segment_is_not_freed_under_stalled_work, PLAIN | PINNED) {
    weir_pool *pool = new_pool_with("limit=64MiB,wait=0.02");
    use_briefly(pool, 40 * MiB, NULL);
    CUstream stalled = new_held_stream();
    work_on(NULL, 0, stalled);
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    CHECK_EQ(refused(pool, 50 * MiB, stalled).pending_bytes, 40 * MiB);
    CHECK_HAS(weir_last_error(), "wait=");
    CHECK_EQ(sim_stats().calls.sync, 0);
    CU(sim.release_all());
    use_briefly(pool, 50 * MiB, stalled);
    DESTROY(pool);
}

SIM_TEST(nor_is_a_siblings) {
    weir_pool *pool = new_pool_on_card(64 * MiB, "wait=0.02");
    weir_pool *sibling = new_pool_on("cuda:0", "backend=plain");
    use_briefly(sibling, KiB, new_held_stream());
    use_briefly(sibling, 40 * MiB, NULL);
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    refused(pool, 30 * MiB + 2 * PAGE, NULL);
    CHECK_EQ(sim_stats().calls.sync, 0);
    CU(sim.release_all());
    use_briefly(pool, 50 * MiB, NULL);
    DESTROY(pool);
    DESTROY(sibling);
}

enum { MANY = 100000, SIZE = 4096 };
static void *many[MANY];
static int is_done;

/* Keeps the number of live blocks between MANY - 1 and MANY, while moving them about. */
static void *churn(void *pool) {
    for (uint64_t seed = 1; !LOAD(is_done);) {
        void **block = &many[random_below(&seed, MANY)];
        give(pool, *block, NULL);
        *block = take(pool, SIZE - random_below(&seed, 2) * 1024, NULL);
    }
    return NULL;
}

POOL_TEST(a_large_pool_is_counted_at_one_moment_while_others_go_on, VIRTUAL) {
    weir_pool *pool = new_pool_on_card(GiB, "");
    for (size_t i = 0; i < MANY; i++) many[i] = take(pool, SIZE, NULL);
    pthread_t thread = start_thread(churn, pool);
    for (int round = 0; round < 20; round++) {
        const weir_oom oom = refused(pool, GiB, NULL);
        CHECK_EQ(oom.foreign_bytes, 0);
        const char *text = weir_last_error();
        CHECK(strstr(text, "pool's 100000 blocks") || strstr(text, "pool's 99999 blocks"));
    }
    INCREMENT(is_done);
    join_thread(thread);
    for (size_t i = 0; i < MANY; i++) give(pool, many[i], NULL);
    DESTROY(pool);
}
