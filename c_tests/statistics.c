/* The figures of pools and devices. */
#include "support.h"

POOL_TEST(figures_follow_the_blocks, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    weir_stats stats = pool_stats(pool), empty = {.limit_bytes = 64 * MiB};
    CHECK(memcmp(&stats, &empty, sizeof stats) == 0);

    void *a = take(pool, 1001, NULL), *b = take(pool, 5 * MiB + 1, NULL);
    give(pool, b, NULL);
    void *c = take(pool, 77, NULL);
    refused(pool, GiB, NULL);
    stats = pool_stats(pool);
    CHECK_EQ(stats.allocated_bytes, 1078);
    CHECK_EQ(stats.peak_allocated_bytes, 5 * MiB + 1002);
    CHECK_IN(stats.reserved_bytes, 1078, stats.peak_reserved_bytes);
    CHECK_IN(stats.peak_reserved_bytes, 6 * MiB, 64 * MiB);
    CHECK_EQ(stats.live_blocks, 2);
    CHECK_EQ(stats.alloc_count, 3);
    CHECK_EQ(stats.free_count, 1);
    CHECK_EQ(stats.oom_count, 1);
    if (on_sim() && backend_is(ON_GPU))
        CHECK_EQ(stats.peak_reserved_bytes, sim_stats().peak_physical_bytes);

    OK(weir_pool_trim(pool, 0));
    OK(weir_pool_reset_peaks(pool));
    stats = pool_stats(pool);
    CHECK_EQ(stats.peak_allocated_bytes, 1078);
    CHECK_EQ(stats.peak_reserved_bytes, stats.reserved_bytes);
    CHECK_EQ(stats.alloc_count, 3);
    give(pool, a, NULL);
    give(pool, c, NULL);
    DESTROY(pool);
}

POOL_TEST(a_device_adds_up_its_pools_and_remembers_them, WITH_DRIVER | HOST) {
    weir_pool *first = new_pool(), *second = new_pool_with("limit=64MiB");
    use_briefly(first, 30 * MiB, NULL);
    use_briefly(second, 40 * MiB, NULL);
    CHECK_EQ(device_stats(backend->device).peak_allocated_bytes, 40 * MiB);
    void *a = take(first, 25 * MiB, NULL), *b = take(second, 25 * MiB, NULL);
    refused(second, GiB, NULL);
    weir_stats stats = device_stats(backend->device);
    CHECK_EQ(stats.allocated_bytes, 50 * MiB);
    CHECK_EQ(stats.reserved_bytes, reserved(first) + reserved(second));
    CHECK_EQ(stats.live_blocks, 2);
    CHECK_EQ(stats.limit_bytes, UINT64_MAX);
    give(first, a, NULL);
    give(second, b, NULL);
    DESTROY(first);
    DESTROY(second);

    stats = device_stats(backend->device);
    CHECK_EQ(stats.allocated_bytes + stats.reserved_bytes + stats.live_blocks, 0);
    CHECK_EQ(stats.peak_allocated_bytes, 50 * MiB);
    CHECK_GE(stats.peak_reserved_bytes, 70 * MiB);
    CHECK_EQ(stats.alloc_count, 4);
    CHECK_EQ(stats.free_count, 4);
    CHECK_EQ(stats.oom_count, 1);
}

POOL_TEST(pool_and_device_peaks_are_reset_apart, WITH_DRIVER | HOST) {
    weir_pool *pool = new_pool();
    void *block = take(pool, MiB, NULL);
    use_briefly(pool, 9 * MiB, NULL);
    OK(weir_pool_reset_peaks(pool));
    CHECK_EQ(device_stats(backend->device).peak_allocated_bytes, 10 * MiB);
    use_briefly(pool, 4 * MiB, NULL);
    OK(weir_pool_trim(pool, 0));
    OK(weir_device_reset_peaks(backend->device));
    CHECK_EQ(pool_stats(pool).peak_allocated_bytes, 5 * MiB);
    CHECK_EQ(device_stats(backend->device).peak_allocated_bytes, MiB);
    CHECK_EQ(device_stats(backend->device).peak_reserved_bytes, reserved(pool));
    use_briefly(pool, 2 * MiB, NULL);
    CHECK_EQ(device_stats(backend->device).peak_allocated_bytes, 3 * MiB);
    give(pool, block, NULL);
    DESTROY(pool);
}

SIM_TEST(devices_are_counted_apart) {
    const char *devices[] = {"cuda:0", "cuda:1", "pinned:0", "host"};
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        CHECK_EQ(device_stats(devices[i]).alloc_count, 0);
        weir_pool *pool = new_pool_on(devices[i], NULL);
        give(pool, take(pool, 100 + i, NULL), NULL);
        DESTROY(pool);
    }
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        CHECK_EQ(device_stats(devices[i]).peak_allocated_bytes, 100 + i);
}

TEST(reading_a_devices_figures_makes_no_context) {
    load_sim();
    OK(weir_device_account("cuda:1", 5, 5));
    CHECK_EQ(device_stats("cuda:1").allocated_bytes, 5);
    CHECK_EQ(sim.contexts(SIMCUDA_ALL_DEVICES), 0);
}

POOL_TEST(other_allocators_are_added_to_the_device, MAPPED | PINNED | HOST) {
    const char *device = backend->device;
    weir_pool *pool = new_pool();
    OK(weir_device_account(device, 1000, 4096));
    void *block = take(pool, 500, NULL);
    OK(weir_device_account(device, -400, 0));
    CHECK_EQ(pool_stats(pool).allocated_bytes, 500);
    weir_stats before = device_stats(device);
    CHECK_EQ(before.allocated_bytes, 1100);
    CHECK_EQ(before.peak_allocated_bytes, 1500);
    CHECK_EQ(before.reserved_bytes, reserved(pool) + 4096);

    /* Taking away the pool's share would send the figure below zero at its next free. */
    FAILS(weir_device_account(device, -601, 0), INVALID_ARGUMENT, "");
    FAILS(weir_device_account(device, 5000, -4097), INVALID_ARGUMENT, "");
    FAILS(weir_device_account(device, INT64_MIN, 1), INVALID_ARGUMENT, "");
    weir_stats after = device_stats(device);
    CHECK(memcmp(&before, &after, sizeof before) == 0);
    OK(weir_device_account(device, -600, -4096));
    give(pool, block, NULL);
    DESTROY(pool);
    CHECK_EQ(device_stats(device).allocated_bytes + device_stats(device).reserved_bytes, 0);
}

TEST(accounted_figures_do_not_wrap) {
    uint64_t last = 0;
    for (int i = 0; i < 4; i++) {
        weir_device_account("host", INT64_MAX, INT64_MAX);
        CHECK_GE(device_stats("host").allocated_bytes, last);
        last = device_stats("host").allocated_bytes;
    }
}

enum { THREADS = 4, ROUNDS = 20000, UNIT = 1000 };

static void *count_while_others_do(void *pool) {
    for (int i = 0; i < ROUNDS; i++) {
        void *block = take(pool, UNIT, NULL);
        weir_stats stats = pool_stats(pool);
        CHECK_EQ(stats.alloc_count - stats.free_count, stats.live_blocks);
        CHECK_EQ(stats.allocated_bytes, stats.live_blocks * UNIT);
        CHECK_IN(stats.peak_allocated_bytes, stats.allocated_bytes, THREADS * UNIT);
        CHECK_IN(stats.reserved_bytes, stats.allocated_bytes, stats.peak_reserved_bytes);
        give(pool, block, NULL);
    }
    return NULL;
}

POOL_TEST(a_pools_figures_are_of_one_moment, MAPPED | HOST) {
    weir_pool *pool = new_pool();
    run_threads(THREADS, count_while_others_do, pool);
    CHECK_EQ(pool_stats(pool).free_count, THREADS * ROUNDS);
    weir_stats device = device_stats(backend->device);
    CHECK_EQ(device.alloc_count, THREADS * ROUNDS);
    CHECK_EQ(device.peak_allocated_bytes, pool_stats(pool).peak_allocated_bytes);
    DESTROY(pool);
}

static pthread_barrier_t barrier;

static void *meet_at_the_peak(void *unused) {
    weir_pool *pool = new_pool();
    for (int i = 0; i < ROUNDS; i++) give(pool, take(pool, UNIT, NULL), NULL);
    void *block = take(pool, UNIT, NULL);
    pthread_barrier_wait(&barrier);
    give(pool, block, NULL);
    DESTROY(pool);
    return unused;
}

POOL_TEST(a_devices_peak_is_exact_across_pools_and_threads, MAPPED | HOST) {
    pthread_barrier_init(&barrier, NULL, THREADS);
    run_threads(THREADS, meet_at_the_peak, NULL);
    CHECK_EQ(device_stats(backend->device).peak_allocated_bytes, THREADS * UNIT);
    CHECK_EQ(device_stats(backend->device).free_count, THREADS * (ROUNDS + 1));
}
