/* Nothing that Weir does, in any thread, invalidates a capture in progress. */
#include "support.h"

typedef struct bystander {
    weir_pool *pool, *doomed;
    CUstream stream, attached;
    void *older;
    void (*action)(struct bystander *);
} bystander;

static void grow(bystander *b) {
    for (size_t i = 1; i <= 3; i++) use_briefly(b->pool, i * 10 * MiB, b->stream);
}

static void take_other_streams_frees(bystander *b) {
    use_briefly(b->pool, 150 * MiB, b->stream);
}

/* Work on the legacy stream would break a blocking stream's capture, but Weir's calls must not. */
static void name_the_legacy_stream(bystander *b) {
    give(b->pool, take(b->pool, 20 * MiB, NULL), NULL);
    give(b->pool, b->older, NULL);
    b->older = NULL;
}

/* Only taking such a block back synchronises the device, and with room to grow nothing does. */
static void free_on_any_stream(bystander *b) {
    give(b->pool, take(b->pool, MiB, WEIR_STREAM_ANY), WEIR_STREAM_ANY);
    grow(b);
}

static void run_out(bystander *b) {
    refused(b->pool, 255 * MiB, b->stream);
}

static void trim(bystander *b) {
    OK(weir_pool_trim(b->pool, 0));
}

static void lower_the_limit(bystander *b) {
    weir_status status = weir_pool_set_limit(b->pool, 128 * MiB);
    if (status != WEIR_OK) FAILS(status, WRONG_STATE, "");
}

static void share_and_detach(bystander *b) {
    void *block = take(b->pool, MiB, b->stream);
    OK(weir_pool_record_stream(b->pool, block, NULL));
    OK(weir_pool_record_stream(b->pool, block, b->attached));
    give(b->pool, block, b->stream);
    OK(weir_pool_detach_stream(b->pool, b->attached));
    OK(weir_pool_attach_stream(b->pool, b->attached));
}

static void create_and_destroy(bystander *b) {
    weir_pool *pool = new_pool();
    use_briefly(pool, MiB, b->stream);
    DESTROY(pool);
    DESTROY(b->doomed);
    b->doomed = NULL;
}

static void look(bystander *b) {
    size_t bytes;
    weir_block block;
    char *text;
    OK(weir_pool_available(b->pool, &bytes));
    OK(weir_block_query(b->older, &block, sizeof block));
    CHECK_GE(device_stats(backend->device).live_blocks, 1);
    const weir_format formats[] = {WEIR_FORMAT_TEXT, WEIR_FORMAT_JSON, WEIR_FORMAT_TORCH_SNAPSHOT};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        OK(weir_pool_report(b->pool, formats[i], &text));
        weir_string_free(text);
    }
}

static void *act(void *argument) {
    bystander *b = argument;
    use_gpu(0);
    b->action(b);
    int mode = CAPTURE_GLOBAL;
    CU(cu.ThreadExchangeStreamCaptureMode(&mode));
    CHECK_EQ(mode, CAPTURE_GLOBAL);
    return NULL;
}

static void check_one_capture(void (*action)(bystander *), int mode, unsigned flags, bool apart) {
    CUstream capturing;
    CU(cu.StreamCreate(&capturing, flags));
    bystander b = {.pool = new_pool_with("limit=256MiB"), .doomed = new_pool(),
                   .stream = new_stream(), .attached = new_stream(), .action = action};
    OK(weir_pool_attach_stream(b.pool, b.attached));
    CUstream users[] = {NULL, capturing, b.stream, b.attached};
    void *cached[COUNT_OF(users)];
    b.older = take(b.pool, PAGE, NULL);
    for (size_t i = 0; i < COUNT_OF(users); i++) cached[i] = take(b.pool, 40 * MiB, users[i]);
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        work_on(cached[i], 40 * MiB, users[i]);
        give(b.pool, cached[i], users[i]);
        use_briefly(b.doomed, MiB, users[i]);
    }

    CU(cu.StreamBeginCapture(capturing, mode));
    use_briefly(b.pool, MiB, capturing);
    if (apart) run_threads(1, act, &b);
    else act(&b);
    use_briefly(b.pool, MiB, capturing);
    graph graph = end_capture(capturing);

    replay(graph, capturing);
    CU(cu.StreamSynchronize(capturing));
    destroy_graph(graph);
    give(b.pool, b.older, NULL);
    DESTROY(b.pool);
    DESTROY(b.doomed);
    CU(cu.StreamDestroy(capturing));
}

#define CAPTURES_SURVIVE(action)                                               \
    POOL_TEST(action, WITH_DRIVER) {                                           \
        for (int mode = CAPTURE_GLOBAL; mode <= CAPTURE_RELAXED; mode++)       \
            for (unsigned flags = 0; flags <= CU_STREAM_NON_BLOCKING; flags++) \
                for (int apart = 0; apart < 2; apart++)                        \
                    check_one_capture(action, mode, flags, apart);             \
    }

CAPTURES_SURVIVE(grow)
CAPTURES_SURVIVE(take_other_streams_frees)
CAPTURES_SURVIVE(name_the_legacy_stream)
CAPTURES_SURVIVE(free_on_any_stream)
CAPTURES_SURVIVE(run_out)
CAPTURES_SURVIVE(trim)
CAPTURES_SURVIVE(lower_the_limit)
CAPTURES_SURVIVE(share_and_detach)
CAPTURES_SURVIVE(create_and_destroy)
CAPTURES_SURVIVE(look)

SIM_POOL_TEST(reclaim_from_a_sibling, ON_GPU) {
    weir_pool *pool = new_pool_on_card(2 * BLOCK, ""), *sibling = new_pool();
    CUstream stream = new_stream();
    use_briefly(sibling, 2 * BLOCK, new_stream());
    graph graph = capture_block(pool, BLOCK, stream, NULL);
    replay(graph, stream);
    destroy_graph(graph);
    DESTROY(pool);
    DESTROY(sibling);
}

/* The capture is one that Weir has never been shown, so only the driver can tell of it. */
SIM_POOL_TEST(legacy_frees_beside_an_unseen_blocking_capture, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    CUstream capturing, other = new_stream();
    CU(cu.StreamCreate(&capturing, CU_STREAM_DEFAULT));
    CU(sim.hold(NULL));
    use_briefly(pool, BLOCK, NULL);
    begin_capture(capturing);
    refused(pool, BLOCK, other);
    OK(weir_pool_trim(pool, 0));
    destroy_graph(end_capture(capturing));
    CU(sim.release_all());
    use_briefly(pool, BLOCK, other);
    DESTROY(pool);
    CU(cu.StreamDestroy(capturing));
}

static int captures_done;

static void *churn_until_done(void *pool) {
    use_gpu(0);
    CUstream stream = new_stream();
    uint64_t seed = ADDRESS(stream);
    while (!LOAD(captures_done)) {
        use_briefly(pool, 1 + random_below(&seed, 16 * MiB), stream);
        if (random_below(&seed, 8) == 0) OK(weir_pool_trim(pool, 0));
    }
    return NULL;
}

SIM_POOL_TEST(other_threads_at_any_moment, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    CUstream stream = new_stream();
    pthread_t threads[] = {start_thread(churn_until_done, pool),
                           start_thread(churn_until_done, pool)};
    for (int i = 0; i < 100; i++) {
        graph graph = capture_block(pool, 3 * MiB, stream, NULL);
        replay(graph, stream);
        destroy_graph(graph);
    }
    INCREMENT(captures_done);
    for (size_t i = 0; i < COUNT_OF(threads); i++) join_thread(threads[i]);
    DESTROY(pool);
}

/* Synchronising would break the capture, so there is nothing to do but fail. */
POOL_TEST(frees_on_any_stream_beside_a_blocking_capture, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu,wait=3600", BLOCK);
    CUstream capturing, other = new_stream();
    CU(cu.StreamCreate(&capturing, CU_STREAM_DEFAULT));
    give(pool, take(pool, BLOCK, other), WEIR_STREAM_ANY);
    begin_capture(capturing);
    CHECK_EQ(refused(pool, BLOCK, other).pending_bytes, BLOCK);
    destroy_graph(end_capture(capturing));
    use_briefly(pool, BLOCK, other);
    DESTROY(pool);
    CU(cu.StreamDestroy(capturing));
}

SIM_POOL_TEST(a_siblings_frees_on_any_stream_beside_a_blocking_capture, ON_GPU) {
    weir_pool *pool = new_pool_on_card(BLOCK, "wait=3600"), *sibling = new_pool();
    CUstream capturing, other = new_stream();
    CU(cu.StreamCreate(&capturing, CU_STREAM_DEFAULT));
    give(sibling, take(sibling, BLOCK, other), WEIR_STREAM_ANY);
    begin_capture(capturing);
    CHECK_EQ(refused(pool, BLOCK, other).sibling_bytes, BLOCK);
    destroy_graph(end_capture(capturing));
    use_briefly(pool, BLOCK, other);
    DESTROY(pool);
    DESTROY(sibling);
    CU(cu.StreamDestroy(capturing));
}

/* The frees on created streams are enough, so the device need not be synchronised. */
SIM_POOL_TEST(a_trim_leaves_frees_on_any_stream_for_last, MAPPED) {
    weir_pool *pool = new_pool();
    CUstream capturing = new_stream(), busy = new_held_stream();
    void *block = take(pool, BLOCK, busy);
    use_briefly(pool, BLOCK, busy);
    give(pool, block, WEIR_STREAM_ANY);
    begin_capture(capturing);
    OK(weir_pool_trim(pool, BLOCK + BLOCK / 2));
    destroy_graph(end_capture(capturing));
    CHECK_LE(reserved(pool), BLOCK + BLOCK / 2);
    DESTROY(pool);
}

/* Every call that would otherwise synchronise the device. */
static void want_the_device(weir_pool *on_any, weir_pool *doomed) {
    size_t available;
    for (int i = 0; i < 12; i++) give(on_any, take(on_any, BLOCK, WEIR_STREAM_ANY), WEIR_STREAM_ANY);
    OK(weir_pool_available(on_any, &available));
    OK(weir_pool_trim(on_any, 0));
    FAILS(weir_pool_set_limit(on_any, BLOCK), WRONG_STATE, "");
    DESTROY(doomed);
    device_stats("cuda:0");
}

SIM_POOL_TEST(nothing_synchronises_a_capture_that_any_pool_or_profiler_has_seen, WITH_DRIVER) {
    for (int seen_by = 0; seen_by < 3; seen_by++) {
        weir_pool *on_any = new_pool_with("limit=512MiB"), *doomed = new_pool();
        weir_pool *seer = new_pool_on(seen_by ? "pinned:1" : "cuda:0", NULL);
        weir_profiler *profiler;
        weir_span span;
        CUstream stream = new_stream();
        OK(weir_profiler_create("cuda:0", NULL, &profiler));
        OK(weir_profiler_start(profiler));
        give(doomed, take(doomed, MiB, NULL), WEIR_STREAM_ANY);
        begin_capture(stream);
        if (seen_by == 2) OK(weir_profiler_begin(profiler, "step", stream, &span));
        else give(seer, take(seer, MiB, stream), stream);
        want_the_device(on_any, doomed);
        graph graph = end_capture(stream);

        /* Its end is known although its graph lives, and its stream is never seen again. */
        destroy_stream(stream);
        use_briefly(on_any, 512 * MiB, NULL);
        destroy_graph(graph);
        OK(weir_profiler_destroy(profiler));
        DESTROY(on_any), DESTROY(seer);
        /* Only a request that needs it waits for the device on behalf of a destroyed pool. */
        weir_pool *greedy = new_pool_with("wait=0");
        if (backend_is(ON_GPU)) use_briefly(greedy, 80 * GiB, NULL);
        DESTROY(greedy);
    }
}

SIM_POOL_TEST(cleaning_up_after_a_destroyed_pool_synchronises_nothing, ON_GPU) {
    weir_pool *gone = new_pool_on_card(BLOCK, ""), *host = new_pool_on("host", "limit=8MiB");
    CUstream unseen = new_stream();
    give(gone, take(gone, BLOCK, NULL), WEIR_STREAM_ANY);
    OK(weir_device_capture_begin("cuda:0"));
    DESTROY(gone);
    OK(weir_device_capture_end("cuda:0"));
    begin_capture(unseen);
    pool_stats(host), device_stats("cuda:0");
    weir_pool *next = new_pool();
    OK(weir_pool_trim(next, 0));
    DESTROY(host);
    destroy_graph(end_capture(unseen));
    use_briefly(next, BLOCK, NULL);
    DESTROY(next);
}
