/* The fit promise at its word, under seeded random work. A request may fail only if it and the
 * pages under live blocks, in all pools, are more than the card or the limit. */
#include "support.h"

enum { SLOTS = 48, STREAMS = 5 };

typedef struct slot {
    weir_pool *pool;
    void *block;
    size_t bytes;
    weir_stream stream;
} slot;

typedef struct workload {
    weir_pool *pools[2];
    size_t room, page; /* the limit or the card, and the largest page that it allows */
    int steps;
    uint64_t seed;
    slot slots[SLOTS];
} workload;

static int by_address(const void *left, const void *right) {
    const slot *a = left, *b = right;
    return (ADDRESS(a->block) > ADDRESS(b->block)) - (ADDRESS(a->block) < ADDRESS(b->block));
}

/* Where large pages start is the pool's secret, so each run of blocks is taken at its worst. */
static size_t pages_under_live_blocks(const workload *w) {
    slot sorted[SLOTS];
    memcpy(sorted, w->slots, sizeof sorted);
    qsort(sorted, SLOTS, sizeof *sorted, by_address);
    size_t count = 0;
    for (const slot *s = sorted, *past = sorted + SLOTS; s < past;) {
        if (!s->block) {
            s++;
            continue;
        }
        size_t start = ADDRESS(s->block) / PAGE * PAGE, end = start;
        for (; s < past && ADDRESS(s->block) < end + w->page; s++)
            end = (ADDRESS(s->block) + s->bytes + PAGE - 1) / PAGE * PAGE;
        count += 1 + (end - start - PAGE + w->page - 1) / w->page;
    }
    return count;
}

static void request(workload *w, slot *s) {
    size_t needed = pages_under_live_blocks(w) + (s->bytes + w->page - 1) / w->page;
    size_t available = 0;
    if (random_below(&w->seed, 4) == 0) OK(weir_pool_available(s->pool, &available));
    weir_status status = weir_pool_alloc(s->pool, s->bytes, s->stream, &s->block);
    if (status == WEIR_OK) {
        stamp(s->block, s->bytes, (unsigned char)(s - w->slots), s->stream);
        return;
    }
    FAILS(status, OUT_OF_MEMORY, "");
    if (s->bytes <= available || (backend_is(PAGED) && needed * w->page <= w->room))
        FAIL("%zu pages of %zu bytes fit, and %zu bytes were available, but:\n%s", needed, w->page,
             available, weir_last_error());
}

static void release(workload *w, slot *s) {
    if (s->bytes < 32 * MiB && random_below(&w->seed, 8) == 0)
        check_stamp(s->block, s->bytes, (unsigned char)(s - w->slots));
    bool on_any_stream = random_below(&w->seed, 16) == 0;
    give(s->pool, s->block, on_any_stream ? WEIR_STREAM_ANY : s->stream);
    s->block = NULL;
}

static void run(workload w) {
    weir_stream streams[STREAMS] = {NULL, some_stream(), some_stream(), some_stream(),
                                    CU_STREAM_PER_THREAD};
    OK(weir_pool_attach_stream(w.pools[0], streams[1]));
    for (int step = 0; step < w.steps; step++) {
        slot *s = &w.slots[random_below(&w.seed, SLOTS)];
        if (s->block) {
            release(&w, s);
        } else {
            s->pool = w.pools[w.pools[1] && random_below(&w.seed, 2)];
            s->bytes = 1 + random_below(&w.seed, w.room / 3 >> random_below(&w.seed, 4) * 3);
            s->stream = streams[random_below(&w.seed, STREAMS)];
            request(&w, s);
        }
        check_books();
    }
    CHECK_GE(pool_stats(w.pools[0]).oom_count, 5);
    CHECK_LE(pool_stats(w.pools[0]).peak_reserved_bytes, w.room);
    for (slot *s = w.slots; s < w.slots + SLOTS; s++)
        if (s->block) release(&w, s);
    use_briefly(w.pools[0], w.room, NULL);
    DESTROY(w.pools[0]);
    DESTROY(w.pools[1]);
}

POOL_TEST(under_a_limit, EVERY_BACKEND) {
    run((workload){.pools = {new_pool_with("limit=96MiB")}, .room = 96 * MiB, .page = PAGE,
                   .steps = 4000, .seed = 1});
}

SIM_POOL_TEST(between_two_pools_on_a_small_card, ON_GPU) {
    weir_pool *pool = new_pool_on_card(128 * MiB, "");
    run((workload){.pools = {pool, new_pool()}, .room = 128 * MiB, .page = PAGE, .steps = 4000,
                   .seed = 2});
}

POOL_TEST(with_pages_of_mixed_sizes, MAPPED | VIRTUAL) {
    run((workload){.pools = {new_pool_on_card(8 * GiB, "")}, .room = 8 * GiB, .page = 16 * MiB,
                   .steps = 2000, .seed = 3});
}

SIM_POOL_TEST(between_two_pools_under_the_gpu_limit, ON_GPU) {
    setenv("WEIR_GPU_LIMIT", "4GiB", 1);
    run((workload){.pools = {new_pool(), new_pool()}, .room = 4 * GiB, .page = 8 * MiB,
                   .steps = 2000, .seed = 4});
}

enum { ROUNDS = 3000 };

static int requests_done;

/* A request that fails has still looked at the fences, and so has news for the other thread. */
static void *finish_work_and_look(void *pool) {
    while (!LOAD(requests_done)) {
        void *block;
        CU(sim.release_all());
        FAILS(weir_pool_alloc(pool, GiB, WEIR_STREAM_ANY, &block), OUT_OF_MEMORY, "");
    }
    return NULL;
}

/* There is room for one page, which `owner` frees behind held work and `pool` then asks for. */
static void pass_one_page_around(weir_pool *owner, weir_pool *pool) {
    CUstream stream = new_stream();
    pthread_t thread = start_thread(finish_work_and_look, owner);
    for (int round = 0; round < ROUNDS; round++) {
        void *block = take(owner, PAGE, WEIR_STREAM_ANY);
        CU(sim.hold(stream));
        work_on(block, PAGE, stream);
        give(owner, block, stream);
        give(pool, take(pool, PAGE, WEIR_STREAM_ANY), NULL);
    }
    INCREMENT(requests_done);
    join_thread(thread);
}

SIM_POOL_TEST(frees_that_another_thread_sees_finish, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=%zu", PAGE);
    pass_one_page_around(pool, pool);
    DESTROY(pool);
}

SIM_POOL_TEST(a_siblings_frees_that_another_thread_sees_finish, ON_GPU) {
    weir_pool *pool = new_pool_on_card(PAGE, ""), *sibling = new_pool();
    pass_one_page_around(sibling, pool);
    DESTROY(pool);
    DESTROY(sibling);
}
