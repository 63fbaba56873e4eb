/* A steady workload has a steady footprint, however its blocks are freed. With room to spare a
 * pool grows rather than waits, so memory that it fails to take back would pile up unnoticed. */
#include <malloc.h>

#include "support.h"

enum { STEPS = 3000 };
#define LARGEST (8 * MiB)

static CUstream first, second;
typedef void step_function(weir_pool *pool, size_t bytes);

static size_t host_bytes(void) {
    return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void check_steady(step_function *step, size_t most) {
    weir_pool *pool = new_pool();
    first = new_stream();
    second = new_stream();
    uint64_t seed = 1;
    for (int i = 0; i < STEPS; i++) step(pool, 1 + random_below(&seed, LARGEST));
    CHECK_LE(pool_stats(pool).peak_reserved_bytes, most);
    CHECK_LE(sim_stats().live_events, 200);
    DESTROY(pool);
}

#define STAYS_STEADY(step, most)          \
    SIM_POOL_TEST(step, WITH_DRIVER) {    \
        check_steady(step, most);         \
    }

static void handed_from_producer_to_consumer(weir_pool *pool, size_t bytes) {
    give(pool, take(pool, bytes, first), second);
}

static void handed_between_attached_streams(weir_pool *pool, size_t bytes) {
    OK(weir_pool_attach_stream(pool, first));
    OK(weir_pool_attach_stream(pool, second));
    handed_from_producer_to_consumer(pool, bytes);
}

static void handed_to_the_default_stream(weir_pool *pool, size_t bytes) {
    give(pool, take(pool, bytes, first), NULL);
}

static void taken_for_any_stream(weir_pool *pool, size_t bytes) {
    give(pool, take(pool, bytes, WEIR_STREAM_ANY), first);
}

static void recorded_on_a_side_stream(weir_pool *pool, size_t bytes) {
    void *block = take(pool, bytes, NULL);
    OK(weir_pool_record_stream(pool, block, second));
    give(pool, block, NULL);
}

static void owned_on_two_streams(weir_pool *pool, size_t bytes) {
    void *block = take(pool, bytes, first);
    OK(weir_pool_retain(pool, block));
    give(pool, block, second);
    give(pool, block, first);
}

static void used_on_a_stream_of_its_own(weir_pool *pool, size_t bytes) {
    CUstream stream = new_stream();
    use_briefly(pool, bytes, stream);
    destroy_stream(stream);
}

/* The device runs up to eight blocks behind the host. */
static void freed_on_a_lagging_stream(weir_pool *pool, size_t bytes) {
    static int queued;
    if (queued++ % 8 == 0) {
        CU(sim.release(second));
        CU(sim.hold(second));
    }
    void *block = take(pool, bytes, first);
    work_on(block, bytes, second);
    give(pool, block, second);
}

static void used_beside_a_stalled_stream(weir_pool *pool, size_t bytes) {
    if (pool_stats(pool).alloc_count == 0) use_briefly(pool, MiB, new_held_stream());
    handed_from_producer_to_consumer(pool, bytes);
}

static void freed_on_any_stream(weir_pool *pool, size_t bytes) {
    void *block = take(pool, bytes, WEIR_STREAM_ANY);
    work_on(block, bytes, bytes % 2 ? first : second);
    give(pool, block, WEIR_STREAM_ANY);
    CHECK_LE(sim_stats().calls.sync, STEPS / 20);
}

STAYS_STEADY(handed_from_producer_to_consumer, 4 * LARGEST)
STAYS_STEADY(handed_between_attached_streams, 4 * LARGEST)
STAYS_STEADY(handed_to_the_default_stream, 4 * LARGEST)
STAYS_STEADY(taken_for_any_stream, 4 * LARGEST)
STAYS_STEADY(recorded_on_a_side_stream, 4 * LARGEST)
STAYS_STEADY(owned_on_two_streams, 4 * LARGEST)
STAYS_STEADY(used_on_a_stream_of_its_own, 4 * LARGEST)
STAYS_STEADY(freed_on_a_lagging_stream, 16 * LARGEST)
STAYS_STEADY(used_beside_a_stalled_stream, 4 * LARGEST)
/* 256 MiB are let pile up between synchronisations, and segments are left part empty. */
STAYS_STEADY(freed_on_any_stream, backend_is(MAPPED) ? 320 * MiB : 512 * MiB)

/* Work that is queued on the stream after the free must not keep finished memory from others. */
SIM_POOL_TEST(a_busy_neighbour_does_not_hold_back_finished_memory, MAPPED) {
    weir_pool *pool = new_pool();
    use_briefly(pool, 8 * BLOCK + PAGE, NULL);
    CUstream stream = new_stream();
    void *large = take(pool, 8 * BLOCK, stream), *small = take(pool, PAGE, stream);
    give(pool, large, stream);
    CU(cu.StreamSynchronize(stream));
    CU(sim.hold(stream));
    work_on(small, PAGE, stream);
    give(pool, small, stream);
    OK(weir_pool_set_limit(pool, reserved(pool)));
    use_briefly(pool, 8 * BLOCK, new_stream());
    check_nobody_waited();
    DESTROY(pool);
}

static void *visit(void *pool) {
    OK(weir_tag_set("visitor"));
    give(pool, take(pool, 1000, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD);
    refused(pool, GiB, NULL);
    return NULL;
}

POOL_TEST(threads_that_come_and_go_leave_no_host_memory, MAPPED | HOST) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    for (int i = 0; i < 300; i++) run_threads(1, visit, pool);
    size_t before = host_bytes();
    for (int i = 0; i < 1000; i++) run_threads(1, visit, pool);
    CHECK_LE(host_bytes(), before + 64 * KiB);
    DESTROY(pool);
}

SIM_POOL_TEST(large_pages_are_not_taken_far_ahead_of_need, MAPPED) {
    weir_pool *pool = new_pool_on_card(80 * GiB, "");
    void *large = take(pool, 16 * GiB, NULL), *small = take(pool, 1, NULL);
    CHECK_LE(reserved(pool), 16 * GiB + 32 * MiB);
    CHECK_LE(sim_stats().calls.create, 200);
    give(pool, large, NULL);
    give(pool, small, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(stalled_streams_do_not_make_steady_work_grow, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    for (int i = 0; i < 40; i++) use_briefly(pool, MiB, new_held_stream());
    const uint64_t before = reserved(pool);
    CUstream producer = new_stream(), consumer = new_stream();
    for (int i = 0; i < 2000; i++) give(pool, take(pool, 4 * MiB, producer), consumer);
    CHECK_LE(reserved(pool) - before, 48 * MiB);
    DESTROY(pool);
}

/* The default stream and an attached one have no fence until their memory is wanted, and on a
 * lagging device a fence that is recorded only then comes too late. */
static void check_steady_under_lag(bool is_shared) {
    enum { SLOTS = 16, WARM = 40000 };
    weir_pool *pool = new_pool();
    CUstream streams[] = {NULL, new_stream(), new_stream()}, users[SLOTS];
    void *blocks[SLOTS] = {0};
    uint64_t seed = 3, warm = 0;
    OK(weir_pool_attach_stream(pool, streams[1]));
    CU(sim.set_lag(40));
    for (int step = 0; step < 10 * WARM; step++) {
        size_t slot = random_below(&seed, SLOTS);
        CUstream other = streams[random_below(&seed, 3)];
        if (blocks[slot]) {
            if (is_shared) OK(weir_pool_record_stream(pool, blocks[slot], other));
            work_on(NULL, 0, other);
            give(pool, blocks[slot], is_shared ? users[slot] : other);
        }
        users[slot] = streams[random_below(&seed, 3)];
        size_t bytes = 1 + random_below(&seed, step % 2 ? LARGEST : 64 * KiB);
        blocks[slot] = take(pool, bytes, users[slot]);
        CU(sim.step());
        if (step == WARM) warm = reserved(pool);
    }
    CHECK_LE(reserved(pool), warm + warm / 4);
    for (size_t slot = 0; slot < SLOTS; slot++) give(pool, blocks[slot], users[slot]);
    DESTROY(pool);
}

SIM_POOL_TEST(handed_round_a_lagging_device, MAPPED) {
    check_steady_under_lag(false);
}

SIM_POOL_TEST(shared_on_a_lagging_device, MAPPED) {
    check_steady_under_lag(true);
}

SIM_POOL_TEST(a_trim_gives_back_the_host_memory_of_a_burst_of_streams, MAPPED) {
    weir_pool *pool = new_pool();
    CUstream streams[500];
    for (size_t i = 0; i < COUNT_OF(streams); i++) streams[i] = new_held_stream();
    size_t before = host_bytes();
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        work_on(NULL, 0, streams[i]);
        give(pool, take(pool, KiB, streams[i]), streams[i]);
    }
    CU(sim.release_all());
    OK(weir_pool_trim(pool, 0));
    CHECK_LE(host_bytes(), before + MiB);
    DESTROY(pool);
}
