/* A pool's limit, the card's size, headroom, and how much is available. */
#include "support.h"

static size_t available(weir_pool *pool) {
    size_t bytes;
    OK(weir_pool_available(pool, &bytes));
    return bytes;
}

POOL_TEST(an_empty_pool_can_use_its_whole_limit, EVERY_BACKEND) {
    const size_t limits[] = {PAGE, 3 * PAGE, 3 * PAGE - 1, 500000000, GiB + PAGE};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        weir_pool *pool = new_pool_with("limit=%zu", limits[i]);
        size_t usable = limits[i] / PAGE * PAGE;
        use_briefly(pool, 1, NULL);
        use_briefly(pool, usable, NULL);
        CHECK_EQ(refused(pool, limits[i] + 1, NULL).limit_bytes, limits[i]);
        CHECK_LE(pool_stats(pool).peak_reserved_bytes, limits[i]);
        DESTROY(pool);
    }
}

POOL_TEST(an_empty_pool_can_use_the_whole_card, ON_GPU | VIRTUAL) {
    const size_t capacity = 24 * GiB + 3 * PAGE;
    weir_pool *pool = new_pool_on_card(capacity, "headroom=10%");
    for (size_t bytes = 1; bytes < capacity; bytes *= 7) use_briefly(pool, bytes, NULL);
    use_briefly(pool, capacity, NULL);
    refused(pool, capacity + 1, NULL);
    DESTROY(pool);
}

POOL_TEST(a_limit_of_zero_refuses_everything, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=0");
    CHECK_EQ(refused(pool, 1, NULL).cause, WEIR_OOM_POOL_LIMIT);
    CHECK_EQ(available(pool), 0);
    OK(weir_pool_set_limit(pool, SIZE_MAX));
    CHECK_EQ(pool_stats(pool).limit_bytes, UINT64_MAX);
    use_briefly(pool, 512 * MiB, NULL);
    DESTROY(pool);
}

POOL_TEST(a_lower_limit_trims_or_is_refused, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=1GiB");
    void *block = take(pool, 64 * MiB, NULL);
    use_briefly(pool, 256 * MiB, some_stream());
    FAILS(weir_pool_set_limit(pool, 63 * MiB), WRONG_STATE, "");
    CHECK_EQ(pool_stats(pool).limit_bytes, GiB);
    use_briefly(pool, 256 * MiB, NULL);

    OK(weir_pool_set_limit(pool, 100 * MiB));
    CHECK_EQ(pool_stats(pool).limit_bytes, 100 * MiB);
    CHECK_LE(reserved(pool), 100 * MiB);
    check_books();
    refused(pool, 40 * MiB, NULL);
    give(pool, block, NULL);
    OK(weir_pool_set_limit(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    DESTROY(pool);
}

POOL_TEST(a_limit_set_later_can_be_used_in_full, ON_GPU | VIRTUAL) {
    weir_pool *pool = new_pool_on_card(80 * GiB, "");
    use_briefly(pool, 40 * GiB, NULL);
    OK(weir_pool_set_limit(pool, 11 * PAGE));
    use_briefly(pool, 11 * PAGE, NULL);
    DESTROY(pool);
}

POOL_TEST(a_growing_buffer_fits_in_its_last_two_sizes, PAGED) {
    weir_pool *pool = new_pool_with("limit=%zu", 2 * 200 * MiB + 2 * PAGE);
    void *old = NULL;
    for (size_t bytes = MiB; bytes <= 200 * MiB; bytes += MiB + 256) {
        void *grown = take(pool, bytes, NULL);
        work_on(grown, bytes, NULL);
        give(pool, old, NULL);
        old = grown;
    }
    give(pool, old, NULL);
    DESTROY(pool);
}

/* Leaves 16 idle holes of 16 MiB between live blocks. */
static void make_holes(weir_pool *pool, void *live[16], weir_stream stream) {
    void *holes[16];
    for (size_t i = 0; i < 16; i++) {
        holes[i] = take(pool, 16 * MiB, stream);
        live[i] = take(pool, 16 * MiB, stream);
        work_on(holes[i], 16 * MiB, stream);
    }
    for (size_t i = 0; i < 16; i++) give(pool, holes[i], stream);
}

static void free_and_destroy(weir_pool *pool, void *live[16]) {
    for (size_t i = 0; i < 16; i++) give(pool, live[i], NULL);
    DESTROY(pool);
}

POOL_TEST(headroom_is_kept_by_reusing_idle_memory, MAPPED | VIRTUAL) {
    void *live[16];
    weir_pool *pool = new_pool_on_card(GiB, "headroom=50%");
    make_holes(pool, live, NULL);
    use_briefly(pool, 200 * MiB, NULL);
    CHECK_LE(pool_stats(pool).peak_reserved_bytes, 512 * MiB);
    use_briefly(pool, 768 * MiB, NULL);
    free_and_destroy(pool, live);
}

SIM_POOL_TEST(the_default_headroom_is_one_percent, MAPPED) {
    void *live[16];
    weir_pool *pool = new_pool_on_card(GiB, "");
    CU(sim.set_external_use(0, 312 * MiB));
    make_holes(pool, live, NULL);
    use_briefly(pool, 200 * MiB, NULL);
    size_t free_bytes, total_bytes;
    CU(cu.MemGetInfo(&free_bytes, &total_bytes));
    CHECK_GE(free_bytes, GiB / 100);
    free_and_destroy(pool, live);
}

SIM_POOL_TEST(headroom_never_waits, ON_GPU) {
    void *live[16];
    weir_pool *pool = new_pool_on_card(GiB, "headroom=50%,wait=3600");
    make_holes(pool, live, new_held_stream());
    use_briefly(pool, 200 * MiB, new_stream());
    check_nobody_waited();
    free_and_destroy(pool, live);
}

/* cuMemFree waits for the whole device, even for a segment that nothing uses. */
static void check_idle_segments_stay_while_busy(weir_pool *pool, weir_pool *plain) {
    use_briefly(pool, PAGE, new_held_stream());
    use_briefly(plain, 400 * MiB, NULL);
    CU(sim.reset_stats(0));
    use_briefly(pool, 450 * MiB, new_stream());
    check_nobody_waited();
    CU(sim.release_all());
    use_briefly(pool, 460 * MiB, NULL);
    CHECK_LE(device_stats("cuda:0").reserved_bytes, 512 * MiB);
}

SIM_POOL_TEST(headroom_does_not_wait_to_free_a_segment, PLAIN) {
    weir_pool *pool = new_pool_on_card(GiB, "headroom=50%");
    check_idle_segments_stay_while_busy(pool, pool);
    DESTROY(pool);
}

SIM_POOL_TEST(headroom_does_not_wait_to_free_a_siblings_segment, ON_GPU) {
    weir_pool *pool = new_pool_on_card(GiB, "headroom=50%");
    weir_pool *plain = new_pool_on("cuda:0", "backend=plain");
    check_idle_segments_stay_while_busy(pool, plain);
    DESTROY(pool);
    DESTROY(plain);
}

SIM_POOL_TEST(memory_that_others_take_and_return_is_noticed, ON_GPU) {
    weir_pool *pool = new_pool_on_card(GiB, "");
    use_briefly(pool, 100 * MiB, NULL);
    CU(sim.set_external_use(0, 800 * MiB));
    use_briefly(pool, 224 * MiB, NULL);
    refused(pool, 226 * MiB, NULL);
    CU(sim.set_external_use(0, 0));
    use_briefly(pool, GiB, NULL);
    DESTROY(pool);
}

/* What is available can be had, and a little more cannot. */
static void check_available(weir_pool *pool, size_t device_bytes) {
    weir_stats before = pool_stats(pool);
    size_t bytes = available(pool);
    weir_stats after = pool_stats(pool);
    CHECK_EQ(after.peak_allocated_bytes, before.peak_allocated_bytes);
    CHECK_EQ(after.alloc_count + after.oom_count, before.alloc_count + before.oom_count);
    if (bytes > 0) use_briefly(pool, bytes, NULL);
    size_t slack = device_bytes / 100 > 2 * PAGE ? device_bytes / 100 : 2 * PAGE;
    refused(pool, bytes + slack + 1, NULL);
}

static void check_available_while_filling(weir_pool *pool, size_t device_bytes) {
    void *blocks[24] = {0};
    uint64_t seed = 3;
    weir_stream stream = some_stream();
    for (int step = 0; step < 120; step++) {
        if (step % 4 == 0) check_available(pool, device_bytes);
        void **block = &blocks[random_below(&seed, COUNT_OF(blocks))];
        give(pool, *block, stream);
        weir_pool_alloc(pool, 1 + random_below(&seed, 20 * MiB), stream, block);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], stream);
    DESTROY(pool);
}

POOL_TEST(available_follows_the_limit, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=256MiB");
    CHECK_EQ(available(pool), 256 * MiB);
    check_available_while_filling(pool, refused(pool, GiB, NULL).device_bytes);
}

POOL_TEST(available_follows_the_card, ON_GPU | VIRTUAL) {
    check_available_while_filling(new_pool_on_card(256 * MiB, ""), 256 * MiB);
}

SIM_POOL_TEST(available_counts_idle_siblings_but_not_graphs_or_strangers, ON_GPU) {
    weir_pool *pool = new_pool_on_card(GiB, ""), *sibling = new_pool();
    CU(sim.set_external_use(0, 128 * MiB));
    graph graph = capture_block(pool, 128 * MiB, new_stream(), NULL);
    void *live = take(sibling, 128 * MiB, NULL);
    use_briefly(sibling, 256 * MiB, NULL);
    CHECK_IN(available(pool), 628 * MiB, 640 * MiB);
    check_available(pool, GiB);
    destroy_graph(graph);
    CHECK_IN(available(pool), 756 * MiB, 768 * MiB);
    give(sibling, live, NULL);
    DESTROY(sibling);
    DESTROY(pool);
}

SIM_POOL_TEST(available_leaves_out_what_a_request_would_not_wait_for, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=0", 2 * BLOCK);
    use_briefly(pool, BLOCK, new_held_stream());
    size_t bytes = available(pool);
    CHECK_GE(bytes, BLOCK - 2 * PAGE);
    use_briefly(pool, bytes, new_stream());
    DESTROY(pool);
}

POOL_TEST(a_lifted_limit_leaves_pages_as_small_as_they_were, PAGED) {
    weir_pool *pool = new_pool_with("limit=256MiB");
    OK(weir_pool_set_limit(pool, SIZE_MAX));
    void *large = take(pool, 512 * MiB, NULL), *small = take(pool, 1, NULL);
    give(pool, large, NULL);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), PAGE);
    give(pool, small, NULL);
    DESTROY(pool);
}
