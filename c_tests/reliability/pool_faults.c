/* The pool's scenarios for the fault sweep. */
#include "sweep.h"

#define LIMIT (32 * MiB)
#define LIMITED "limit=32MiB,wait=0"

/* ---- What a careful caller knows. Each helper does nothing where an earlier step failed. ---- */

typedef struct block {
    weir_pool *pool;
    void *start;
    size_t bytes;
    unsigned owners;
} block;

static weir_pool *pools[3];
static block blocks[128];
static size_t pool_count, block_count;

static void check_figures(void) {
    uint64_t total = 0;
    for (size_t i = 0; i < pool_count; i++) {
        if (!pools[i]) continue;
        uint64_t bytes = 0, count = 0;
        for (block *b = blocks; b < blocks + block_count; b++)
            if (b->pool == pools[i] && b->owners > 0) bytes += b->bytes, count++;
        weir_stats stats = pool_stats(pools[i]);
        CHECK_EQ(stats.allocated_bytes + stats.asleep_bytes, bytes);
        bytes = stats.allocated_bytes;
        CHECK_EQ(stats.live_blocks, count);
        CHECK_IN(stats.reserved_bytes, bytes, stats.limit_bytes);
        total += bytes;
    }
    weir_stats device = device_stats(backend->device);
    CHECK_EQ(device.allocated_bytes, total);
    CHECK_LE(device.reserved_bytes, device.limit_bytes);
    if (backend_is(PINNED)) CHECK_EQ(device.reserved_bytes / PAGE, (heap_growth() + MiB) / PAGE);
    else CHECK_EQ(device.reserved_bytes, sim_stats().physical_bytes);
}

static weir_pool *open_pool(const char *options) {
    char text[256];
    snprintf(text, sizeof text, "%s,%s", backend->options, options);
    weir_pool *pool;
    if (STEP(weir_pool_create(backend->device, text, &pool))) return pools[pool_count++] = pool;
    CHECK(!pool);
    return NULL;
}

static void close_pool(weir_pool *pool) {
    if (!pool || pool_stats(pool).live_blocks > 0) return;
    const bool was_dead = is_context_dead();
    if (STEP(weir_pool_destroy(pool))) {
        for (size_t i = 0; i < pool_count; i++)
            if (pools[i] == pool) pools[i] = NULL;
    } else {
        CHECK(!was_dead);
        CHECK_EQ(last_status(), WEIR_ERROR_DRIVER);
    }
    check_figures();
}

static void use(block *b, weir_stream stream) {
    if (b) work_on(b->start, b->bytes, stream == WEIR_STREAM_ANY ? NULL : stream);
}

static block *request(weir_status expected, weir_pool *pool, size_t bytes, weir_stream stream) {
    void *start = NULL;
    if (!pool || STEP_GIVING(expected, weir_pool_alloc(pool, bytes, stream, &start)) != WEIR_OK) {
        CHECK(!start);
        return NULL;
    }
    CHECK(block_count < COUNT_OF(blocks));
    for (block *b = blocks; b < blocks + block_count; b++)
        CHECK(b->owners == 0 || !overlap(b->start, b->bytes, start, bytes));
    block *b = &blocks[block_count++];
    *b = (block){pool, start, bytes, 1};
    use(b, stream);
    check_figures();
    return b;
}

static block *grab(weir_pool *pool, size_t bytes, weir_stream stream) {
    return request(WEIR_OK, pool, bytes, stream);
}

static void drop(block *b, weir_stream stream) {
    if (!b) return;
    if (STEP(weir_pool_free(b->pool, b->start, stream))) b->owners--;
    else CHECK(!is_context_dead() && last_status() == WEIR_ERROR_DRIVER);
    check_figures();
}

static void borrow(weir_pool *pool, size_t bytes, weir_stream stream) {
    drop(grab(pool, bytes, stream), stream);
}

static void overreach(weir_pool *pool, size_t bytes, weir_stream stream) {
    drop(request(WEIR_ERROR_OUT_OF_MEMORY, pool, bytes, stream), stream);
}

#define ON_POOL(pool, call) ((pool) && STEP(call) && (check_figures(), true))

static void trim(weir_pool *pool, size_t keep) {
    if (ON_POOL(pool, weir_pool_trim(pool, keep)) && !has_struck()) CHECK_LE(reserved(pool), keep);
}

/* With the driver healed, each pool that is left can use its whole limit again. */
static void finish(void) {
    for (int gpu = 1; gpu >= 0; gpu--) {
        CU(cu.CtxSetCurrent(context_of(gpu)));
        /* Only a block whose free failed needs this, and it would hide races on the others. */
        for (block *b = blocks; b < blocks + block_count; b++)
            if (b->owners > 0) CU(cu.CtxSynchronize());
    }
    for (block *b = blocks; b < blocks + block_count; b++)
        for (; b->owners > 0; b->owners--) give(b->pool, b->start, NULL);
    for (size_t i = 0; i < pool_count; i++) {
        if (!pools[i]) continue;
        OK(weir_pool_set_limit(pools[i], LIMIT));
        (void)weir_pool_wake(pools[i], "model");
        use_briefly(pools[i], LIMIT, stream_on(0, CU_STREAM_NON_BLOCKING));
        check_figures();
        DESTROY(pools[i]);
        pools[i] = NULL;
    }
    pool_count = block_count = 0;
}

static CUstream own_stream(void) {
    return stream_on(0, CU_STREAM_NON_BLOCKING);
}

/* `waiter` may use what `stream` has worked on so far. Also forks and joins a capture. */
static void order(CUstream waiter, CUstream stream) {
    CUevent event;
    CU(cu.EventCreate(&event, 0));
    CU(cu.EventRecord(event, stream));
    CU(cu.StreamWaitEvent(waiter, event, 0));
    CU(cu.EventDestroy(event));
}

#define SCENARIO(name, backends, faults)              \
    static void name(void);                           \
    DECLARE_TEST(name, backends, load_sim) {          \
        sweep(name, faults, check_figures, finish);   \
    }                                                 \
    static void name(void)

/* ---- The scenarios ---- */

SCENARIO(growing_and_trimming, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool(LIMITED);
    CUstream stream = own_stream();
    block *small = grab(pool, 1000, NULL), *large = grab(pool, 5 * MiB, stream);
    drop(large, stream);
    trim(pool, 4 * MiB);
    borrow(pool, 7 * MiB, CU_STREAM_PER_THREAD);
    size_t available;
    (void)ON_POOL(pool, weir_pool_available(pool, &available));
    (void)ON_POOL(pool, weir_pool_set_limit(pool, 4 * MiB));
    overreach(pool, 5 * MiB, stream);
    drop(small, NULL);
    close_pool(pool);
}

SCENARIO(a_thread_without_a_context, WITH_DRIVER, EVERY_FAULT) {
    call_from(NULL);
    weir_pool *pool = open_pool("limit=4MiB,wait=0");
    borrow(pool, 3 * MiB, own_stream());
    borrow(pool, 3 * MiB, NULL);
    borrow(pool, 3 * MiB, CU_STREAM_PER_THREAD);
    close_pool(pool);
}

/* Under the limit, pages move to new addresses, come back to old ones, and are remapped. */
SCENARIO(moving_pages, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=12MiB,wait=0");
    CUstream first = own_stream(), second = own_stream();
    block *hole = grab(pool, 4 * MiB, first), *wall = grab(pool, 2 * MiB, first);
    drop(hole, first);
    borrow(pool, 10 * MiB, second);
    block *back = grab(pool, 4 * MiB, first), *rest = grab(pool, 6 * MiB, second);
    overreach(pool, 1, NULL);
    drop(back, first), drop(rest, second), drop(wall, first);
    close_pool(pool);
}

/* Large pages are released and made again smaller, for a request that needs every granule. */
SCENARIO(remaking_pages, MAPPED, EVERY_FAULT) {
    weir_pool *pool = open_pool("wait=0");
    block *hole = grab(pool, 64 * MiB, NULL), *wall = grab(pool, 1 * MiB, NULL);
    drop(hole, NULL);
    if (!pool) return;
    size_t all;
    OK(weir_pool_set_limit(pool, reserved(pool) + PAGE));
    OK(weir_pool_available(pool, &all));
    borrow(pool, all, own_stream());
    drop(wall, NULL);
    close_pool(pool);
}

SCENARIO(scarce_addresses, MAPPED, EVERY_FAULT) {
    CU(sim.set_address_limit(LIMIT));
    weir_pool *pool = open_pool("wait=0");
    block *first = grab(pool, 4 * MiB, NULL);
    borrow(pool, 30 * MiB, NULL);
    overreach(pool, LIMIT + 1, NULL);
    drop(first, NULL);
    trim(pool, 0);
    close_pool(pool);
}

SCENARIO(queued_frees, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=4MiB,wait=0");
    CUstream held = own_stream(), other = own_stream();
    CU(sim.hold(held));
    borrow(pool, 4 * MiB, held);
    overreach(pool, 4 * MiB, other);
    CU(sim.release(held));
    CU(sim.hold(other));
    borrow(pool, 4 * MiB, other);
    trim(pool, 0);
    borrow(pool, 4 * MiB, other);
    close_pool(pool);
}

/* The device catches up only when it is asked twice, so each request has to wait. */
SCENARIO(waiting_for_frees, WITH_DRIVER, EVERY_FAULT) {
    int (*set_lag)(uint64_t);
    driver_symbol("simcuda_set_lag", &set_lag);
    CU(set_lag(100));
    weir_pool *pool = open_pool("limit=4MiB");
    borrow(pool, 4 * MiB, NULL);
    borrow(pool, 4 * MiB, own_stream());
    borrow(pool, 4 * MiB, NULL);
    close_pool(pool);
    CU(set_lag(0));
}

SCENARIO(attached_streams, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=4MiB,wait=0");
    CUstream first = own_stream(), second = own_stream();
    const bool is_attached = ON_POOL(pool, weir_pool_attach_stream(pool, first));
    (void)ON_POOL(pool, weir_pool_attach_stream(pool, second));
    borrow(pool, 4 * MiB, first);
    borrow(pool, 4 * MiB, second);
    borrow(pool, 4 * MiB, first);
    if (is_attached) (void)ON_POOL(pool, weir_pool_detach_stream(pool, first));
    borrow(pool, 4 * MiB, second);
    close_pool(pool);
}

SCENARIO(frees_on_any_stream, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=4MiB,wait=0");
    drop(grab(pool, 4 * MiB, own_stream()), WEIR_STREAM_ANY);
    borrow(pool, 4 * MiB, WEIR_STREAM_ANY);
    close_pool(pool);
}

SCENARIO(shared_blocks, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=4MiB,wait=0");
    CUstream first = own_stream(), second = own_stream(), third = own_stream();
    block *b = grab(pool, 4 * MiB, first);
    if (b) {
        OK(weir_pool_retain(pool, b->start));
        b->owners++;
        OK(weir_pool_record_stream(pool, b->start, third));
        order(second, first), use(b, second);
        order(third, second), use(b, third);
    }
    drop(b, second), drop(b, first);
    borrow(pool, 4 * MiB, first);
    close_pool(pool);
}

/* Not sticky: the simulator would go on to run the work of the other GPU's dead context. */
SCENARIO(another_gpu, WITH_DRIVER, EVERY_FAULT & ~STICKY) {
    call_from(context_of(1));
    weir_pool *pool = open_pool("limit=4MiB,wait=0,peers=on");
    CUstream foreign = stream_on(1, CU_STREAM_NON_BLOCKING);
    borrow(pool, 4 * MiB, foreign);
    borrow(pool, 4 * MiB, NULL);
    close_pool(pool);
}

SCENARIO(siblings, ON_GPU, EVERY_FAULT) {
    setenv("WEIR_GPU_LIMIT", "32MiB", 1);
    weir_pool *pool = open_pool("wait=0"), *sibling = open_pool("backend=plain,wait=0");
    CUstream stream = own_stream();
    block *kept = grab(pool, 26 * MiB, NULL);
    borrow(sibling, 6 * MiB, stream);
    borrow(pool, 6 * MiB, NULL);
    overreach(sibling, 8 * MiB, stream);
    borrow(sibling, 4 * MiB, WEIR_STREAM_ANY);
    borrow(pool, 6 * MiB, stream);
    close_pool(sibling);
    drop(kept, NULL);
    close_pool(pool);
}

SCENARIO(a_full_card, ON_GPU, EVERY_FAULT) {
    CU(sim.set_capacity(0, LIMIT));
    weir_pool *pool = open_pool("wait=0,headroom=24MiB");
    weir_pool *sibling = open_pool("wait=0,headroom=0");
    borrow(sibling, 6 * MiB, NULL);
    borrow(pool, 6 * MiB, NULL);
    overreach(pool, LIMIT + 1, NULL);
    close_pool(sibling), close_pool(pool);
}

static bool free_ballast(weir_pool *pool, size_t bytes, void *ballast) {
    block *b = ballast;
    (void)bytes;
    if (b->owners == 0) return false;
    /* A pinned pool's free asks the driver, so a fault may strike it once. */
    if (weir_pool_free(pool, b->start, NULL) && weir_pool_free(pool, b->start, NULL)) return false;
    b->owners--;
    return true;
}

SCENARIO(the_handler, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=4MiB,wait=0");
    block *ballast = grab(pool, 4 * MiB, NULL);
    if (ballast) OK(weir_pool_on_oom(pool, free_ballast, ballast));
    borrow(pool, 4 * MiB, own_stream());
    close_pool(pool);
}

/* So many streams that a free stops to forget those that have finished. */
SCENARIO(many_streams, MAPPED, ONCE) {
    weir_pool *pool = open_pool(LIMITED);
    if (!pool) return;
    void *starts[66];
    for (size_t i = 0; i < COUNT_OF(starts); i++) starts[i] = take(pool, 256, NULL);
    for (size_t i = 2; i < COUNT_OF(starts); i++) give(pool, starts[i], own_stream());
    for (size_t i = 0; i < 2; i++) blocks[block_count++] = (block){pool, starts[i], 256, 1};
    drop(&blocks[0], own_stream()), drop(&blocks[1], own_stream());
}

SCENARIO(graphs, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=8MiB,wait=0");
    CUstream stream = own_stream(), branch = own_stream(), other = own_stream();
    block *older = grab(pool, 2 * MiB, stream);
    CU(cu.StreamSynchronize(stream));
    begin_capture(stream);
    use(older, stream), drop(older, stream);
    order(branch, stream);
    borrow(pool, 2 * MiB, branch);
    order(stream, branch);
    block *output = grab(pool, 2 * MiB, stream);
    trim(pool, 8 * MiB);
    graph captured = end_capture(stream);
    replay(captured, stream);
    drop(output, stream);
    overreach(pool, 8 * MiB, other);
    borrow(pool, 2 * MiB, other);
    replay(captured, stream);
    destroy_graph(captured);
    borrow(pool, 8 * MiB, other);
    close_pool(pool);
}

SCENARIO(graphs_that_share_an_arena, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool(LIMITED);
    CUstream stream = own_stream(), branch = own_stream();
    weir_arena *arena = NULL;
    graph graphs[2];
    (void)ON_POOL(pool, weir_arena_create(pool, NULL, &arena));
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        begin_capture(stream);
        (void)ON_POOL(arena, weir_pool_join_arena(pool, arena, stream));
        block *crossing = grab(pool, 4 * MiB, stream);
        order(branch, stream);
        use(crossing, branch), drop(crossing, branch);
        order(stream, branch);
        borrow(pool, 4 * MiB, stream);
        graphs[i] = end_capture(stream);
    }
    OK(weir_arena_destroy(arena));
    trim(pool, LIMIT);
    for (size_t i = 0; i < COUNT_OF(graphs); i++) replay(graphs[i], stream), destroy_graph(graphs[i]);
    close_pool(pool);
}

SCENARIO(a_tag_that_sleeps_and_wakes, MAPPED, EVERY_FAULT) {
    weir_pool *pool = open_pool(LIMITED);
    CUstream stream = own_stream();
    if (!ON_POOL(pool, weir_pool_set_apart(pool, "model"))) return;
    OK(weir_tag_set("model"));
    block *weights = grab(pool, 4 * MiB, stream), *dropped = grab(pool, PAGE, stream);
    OK(weir_tag_set(NULL));
    if (weights && !is_context_dead() && !has_struck()) {
        stamp(weights->start, weights->bytes, 7, stream);
        (void)ON_POOL(pool, weir_pool_sleep(pool, "model", WEIR_SLEEP_KEEP));
        drop(dropped, stream), dropped = NULL;
        borrow(pool, 4 * MiB, stream);
        if (ON_POOL(pool, weir_pool_wake(pool, "model")) && !has_struck()) check_stamp(weights->start, weights->bytes, 7);
    }
    drop(weights, stream), drop(dropped, stream);
    close_pool(pool);
}

SCENARIO(a_buffer_that_grows_and_shrinks, MAPPED, EVERY_FAULT) {
    weir_pool *pool = open_pool(LIMITED);
    CUstream stream = own_stream();
    for (int round = 0; round < 2; round++) {
        void *start;
        if (!pool || !STEP(weir_pool_reserve(pool, GiB, &start))) break;
        block *buffer = &blocks[block_count++];
        *buffer = (block){pool, start, 0, 1};
        for (size_t size = 3 * PAGE; size > 0 && STEP(weir_pool_resize(pool, start, size, stream)); size -= PAGE)
            buffer->bytes = size, use(buffer, stream), check_figures();
        drop(buffer, stream);
    }
    close_pool(pool);
}

SCENARIO(a_minimum_and_frees_with_no_stream, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool(LIMITED ",min=4MiB");
    drop(grab(pool, 6 * MiB, own_stream()), WEIR_STREAM_OWN);
    trim(pool, LIMIT);
    close_pool(pool);
}

SCENARIO(a_graph_that_outlives_its_pool, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool(LIMITED);
    CUstream stream = stream_on(0, CU_STREAM_DEFAULT);
    borrow(pool, 2 * MiB, NULL);
    begin_capture(stream);
    borrow(pool, 4 * MiB, stream);
    graph captured = end_capture(stream);
    close_pool(pool);
    replay(captured, stream);
    destroy_graph(captured);
    close_pool(open_pool(LIMITED));
}

SCENARIO(blocks_that_stay_on_their_streams, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool("limit=8MiB,wait=0,reuse=stream");
    CUstream maker = own_stream(), reader = own_stream();
    block *late = grab(pool, 6 * MiB, maker);
    order(reader, maker);
    use(late, reader), drop(late, WEIR_STREAM_OWN);
    block *recorded = grab(pool, 6 * MiB, NULL);
    order(reader, NULL);
    if (recorded && STEP(weir_pool_record_stream(pool, recorded->start, reader))) use(recorded, reader);
    drop(recorded, NULL);
    trim(pool, 0);
    begin_capture(maker);
    borrow(pool, 2 * MiB, maker);
    block *output = grab(pool, 2 * MiB, maker);
    graph captured = end_capture(maker);
    replay(captured, maker);
    drop(output, WEIR_STREAM_OWN);
    destroy_graph(captured);
    borrow(pool, 8 * MiB, reader);
    close_pool(pool);
}

SCENARIO(another_context, MAPPED | PINNED, ONCE | FUNCTION | MAKES_CONTEXTS) {
    weir_pool *pool = open_pool("limit=8MiB,wait=0");
    CUcontext created;
    borrow(pool, 2 * MiB, NULL);
    CU(cu.CtxCreate(&created, 0, 0));
    call_from(created);
    borrow(pool, 8 * MiB, NULL);
    borrow(pool, 8 * MiB, WEIR_STREAM_ANY);
    borrow(pool, 8 * MiB, CU_STREAM_PER_THREAD);
    CU(cu.CtxDestroy(created));
    call_from(context_of(0));
    borrow(pool, 8 * MiB, NULL);
    close_pool(pool);
}

SCENARIO(queries, WITH_DRIVER, EVERY_FAULT) {
    weir_pool *pool = open_pool(LIMITED);
    block *kept = grab(pool, MiB, NULL);
    borrow(pool, 3 * MiB, own_stream());
    uint32_t gpus;
    weir_stats stats;
    char *text;
    (void)STEP(weir_gpu_count(&gpus));
    (void)STEP(weir_device_stats("cuda", &stats, sizeof stats));
    if (STEP(weir_system_report(WEIR_FORMAT_JSON, &text))) weir_string_free(text);
    if (ON_POOL(pool, weir_pool_report(pool, WEIR_FORMAT_JSON, &text))) weir_string_free(text);
    drop(kept, NULL);
    close_pool(pool);
}
