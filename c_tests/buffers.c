/* Buffers that grow and shrink in place. */
#include "harness/formats.h"
#include "support.h"

static char *reserve(weir_pool *pool, size_t bytes) {
    void *buffer;
    OK(weir_pool_reserve(pool, bytes, &buffer));
    return buffer;
}

POOL_TEST(a_buffer_counts_for_what_is_committed_and_keeps_its_contents, PAGED) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    weir_stream stream = some_stream();
    weir_stats tag;
    weir_block found;
    char *text;
    OK(weir_tag_set("cache"));
    char *buffer = reserve(pool, 4 * GiB);
    CHECK_EQ(reserved(pool), 0);
    CHECK_EQ(pool_stats(pool).live_blocks, 1);
    for (unsigned char page = 0; page < 20; page++) {
        OK(weir_pool_resize(pool, buffer, page * PAGE + 1, stream));
        stamp(buffer + page * PAGE, PAGE, 1 + page, stream);
        CHECK_EQ(pool_stats(pool).allocated_bytes, (page + 1) * PAGE);
    }
    OK(weir_pool_commit(pool, buffer, 3 * GiB - 1, 2, stream));
    OK(weir_pool_decommit(pool, buffer, PAGE + 1, 4 * PAGE, stream));
    OK(weir_pool_tag_stats(pool, "cache", &tag, sizeof tag));
    OK(weir_block_query(buffer, &found, sizeof found));
    CHECK(tag.allocated_bytes == 19 * PAGE && tag.peak_allocated_bytes == 22 * PAGE && found.bytes == 19 * PAGE);
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 19 * PAGE);

    FAILS(weir_pool_resize(pool, buffer, 64 * MiB, stream), OUT_OF_MEMORY, "\"cache\" 38.00 MiB");
    CHECK_EQ(last_oom().shortfall_bytes, 2 * PAGE);
    CHECK_EQ(pool_stats(pool).allocated_bytes, 19 * PAGE);
    OK(weir_pool_report(pool, WEIR_FORMAT_TORCH_SNAPSHOT, &text));
    check_json(text), weir_string_free(text);
    OK(weir_pool_resize(pool, buffer, 10 * PAGE, stream));
    for (unsigned char page = 0; page < 10; page++)
        if (page < 2 || page > 4) check_stamp(buffer + page * PAGE, PAGE, 1 + page);
    use_briefly(pool, 22 * PAGE, some_stream());
    give(pool, buffer, stream);
    CHECK_EQ(pool_stats(pool).allocated_bytes, 0);
    use_briefly(pool, 64 * MiB, some_stream());
    DESTROY(pool);
}

POOL_TEST(bad_calls_say_what_is_wrong, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    void *none, *block = take(pool, PAGE, NULL);
    FAILS(weir_pool_reserve(pool, 1, NULL), INVALID_ARGUMENT, "ptr");
    FAILS(weir_pool_reserve(pool, SIZE_MAX, &none), INVALID_ARGUMENT, "PTRDIFF_MAX");
    FAILS(weir_pool_resize(pool, block, 1, NULL), INVALID_ARGUMENT, "weir_pool_reserve");
    FAILS(weir_pool_reserve(pool, (size_t)1 << 62, &none), UNAVAILABLE, "cannot reserve");
    if (backend_is(PAGED)) {
        char *buffer = reserve(pool, PAGE + 1);
        FAILS(weir_pool_commit(pool, buffer, PAGE, PAGE + 1, NULL), INVALID_ARGUMENT, "past the end");
        FAILS(weir_pool_decommit(pool, buffer, SIZE_MAX, 2, NULL), INVALID_ARGUMENT, "past the end");
        FAILS(weir_pool_commit(pool, buffer + PAGE, 0, 1, NULL), INVALID_ARGUMENT, "not a live block");
        FAILS(weir_pool_commit(pool, buffer, 0, 1, WEIR_STREAM_IDLE), INVALID_ARGUMENT, "for frees");
        OK(weir_pool_commit(pool, buffer, 2 * PAGE, 0, NULL));
        OK(weir_pool_resize(pool, buffer, 2 * PAGE, NULL));
        give(pool, buffer, NULL);
    }
    give(pool, block, NULL);
    DESTROY(pool);
}

SIM_TEST(pages_are_given_up_in_stream_order) {
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_held_stream(), other = new_stream();
    char *buffer = reserve(pool, GiB);
    for (int round = 0; round < 2; round++) {
        CU(sim.reset_stats(0));
        OK(weir_pool_resize(pool, buffer, BLOCK, stream));
        work_on(buffer, BLOCK, stream);
        OK(weir_pool_resize(pool, buffer, 0, stream));
        check_nobody_waited();
    }
    FAILS(weir_pool_commit(pool, buffer, 0, 1, other), WRONG_STATE, "another stream");
    check_pending(pool);
    OK(weir_pool_resize(pool, buffer, BLOCK, other));
    begin_capture(other);
    FAILS(weir_pool_decommit(pool, buffer, 0, PAGE, other), WRONG_STATE, "capturing");
    destroy_graph(end_capture(other));
    give(pool, buffer, other);
    DESTROY(pool);
}

SIM_TEST(streams_and_buffers_trade_pages_on_a_device_that_lags) {
    weir_pool *pool = new_pool_with("limit=48MiB");
    weir_stream streams[] = {NULL, new_stream(), new_stream(), WEIR_STREAM_ANY};
    struct { char *start; bool is_there[8]; } buffers[3] = {{0}};
    uint64_t seed = 1;
    CU(sim.set_lag(40));
    for (int step = 0; step < 4000; step++) {
        __typeof__(*buffers) *b = &buffers[random_below(&seed, 3)];
        const size_t page = random_below(&seed, 8);
        weir_stream stream = streams[random_below(&seed, step % 50 ? 3 : 4)];
        CU(sim.step());
        if (!b->start) b->start = reserve(pool, 8 * PAGE);
        if (b->is_there[page]) continue;
        OK(weir_pool_commit(pool, b->start, page * PAGE, PAGE, stream));
        work_on(b->start + page * PAGE, PAGE, stream == WEIR_STREAM_ANY ? NULL : stream);
        if (step % 200 == 0) b->is_there[page] = true;
        else OK(weir_pool_decommit(pool, b->start, page * PAGE, PAGE, stream));
        if (step % 7 == 0) use_briefly(pool, 6 * MiB, streams[step % 3]);
        if (step % 97 == 0) give(pool, b->start, WEIR_STREAM_ANY), memset(b, 0, sizeof *b);
    }
    for (int i = 0; i < 3; i++) give(pool, buffers[i].start, WEIR_STREAM_ANY);
    DESTROY(pool);
}

SIM_TEST(growing_costs_the_same_at_any_size_and_buffers_leave_nothing) {
    CU(sim.set_capacity(0, 128 * GiB));
    weir_pool *pool = new_pool();
    char *buffer = reserve(pool, 120 * GiB);
    uint64_t calls[2];
    for (int large = 0; large < 2; large++) {
        const size_t size = large ? 100 * GiB : PAGE;
        OK(weir_pool_resize(pool, buffer, size, NULL));
        CU(sim.reset_stats(0));
        OK(weir_pool_resize(pool, buffer, size + PAGE, NULL));
        calls[large] = sim_stats().calls.total;
    }
    CHECK_EQ(calls[1], calls[0]);
    give(pool, buffer, NULL);
    for (int request = 0; request < 100; request++) {
        buffer = reserve(pool, GiB);
        OK(weir_pool_resize(pool, buffer, 4 * PAGE, NULL));
        work_on(buffer, 4 * PAGE, NULL);
        give(pool, buffer, NULL);
        CU(cu.CtxSynchronize());
    }
    CHECK_LE(reserved(pool), 8 * PAGE);
    CHECK_LE(sim_stats().va_reserved, 260 * GiB);
    DESTROY(pool);
}
