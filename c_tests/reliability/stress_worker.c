/* A worker keeps to the rules of stream order and no more. It never asks the driver how far work
 * has come, so the race detector knows no order but the streams' own and what Weir has seen to. */
#include "stress_worker.h"

#include "live.h"

enum { MOST_BLOCKS = 24, GRAPH_BLOCKS = 4, MAILBOX_SLOTS = 16 };

/* Thread N has kinds N and N + 3, so each kind is there twice. */
enum kind { LEGACY, PER_THREAD, BLOCKING, ATTACHED, HELD, RECYCLED, PLAIN_STREAM, ATTACHED_HELD };

typedef struct lane {
    enum kind kind;
    CUstream stream;
} lane;

typedef struct block {
    weir_pool *pool;
    void *start;
    size_t bytes;
    bool stays; /* under reuse=stream */
    /* Set once it has had several owners, who may then only read it. */
    unsigned *owners;
    /* Where its latest work is. In the mailbox, an event after that work stands in. */
    lane *lane;
    CUevent ready;
    lane *maker; /* until the block has moved */
} block;

typedef struct worker {
    workload *shared;
    uint64_t random, calls, allocs, ooms, spans, graphs;
    lane lanes[2];
    CUevent event;
    block blocks[MOST_BLOCKS];
    size_t block_count;
    bool is_capturing;
    graph graph;
    lane *graph_lane;
} worker;

static __thread worker *self;

static pthread_mutex_t mailbox_lock = PTHREAD_MUTEX_INITIALIZER;
static block mailbox[MAILBOX_SLOTS];

#define CALL(call) (self->calls++, OK(call))

static uint64_t below(uint64_t bound) {
    return random_below(&self->random, bound);
}

static lane *other_lane(const lane *one) {
    return &self->lanes[one == self->lanes];
}

static bool is_attached(const lane *lane) {
    return lane->kind == ATTACHED || lane->kind == ATTACHED_HELD;
}

static bool is_held(const lane *lane) {
    return lane->kind == HELD || lane->kind == ATTACHED_HELD || lane->kind == RECYCLED;
}

static bool can_capture(const lane *lane) {
    return lane->kind == HELD || lane->kind == RECYCLED || lane->kind == PLAIN_STREAM;
}

static void order(CUstream waiter, CUstream stream) {
    CU(cu.EventRecord(self->event, stream));
    CU(cu.StreamWaitEvent(waiter, self->event, 0));
}

static void use(const block *b, CUstream stream) {
    CU((b->owners ? sim.kernel_read : sim.kernel)(stream, "use", 1000, ADDRESS(b->start), b->bytes));
}

/* ---- Blocks ---- */

static size_t random_size(void) {
    return 1 + below((size_t)1 << (below(16) == 0 ? 24 : 8 + below(14)));
}

static bool allocate(block *b, lane *on, weir_pool *pool, weir_stream stream) {
    *b = (block){.pool = pool, .bytes = random_size(), .lane = on, .maker = stream == on->stream ? on : NULL};
    const int64_t shape[] = {(int64_t)b->bytes};
    b->stays = self->shared->synchronises && below(2);
    weir_status status =
        b->stays   ? weir_pool_alloc_with(pool, b->bytes, stream, WEIR_ALLOC_REUSE_STREAM, &b->start)
        : below(8) ? weir_pool_alloc(pool, b->bytes, stream, &b->start)
                   : weir_pool_alloc_tensor(pool, "model/kv", WEIR_UINT8, shape, 1, stream, &b->start);
    self->calls++;
    if (status == WEIR_ERROR_OUT_OF_MEMORY) return self->ooms++, false;
    OK(status);
    self->allocs++;
    note_live(b->start, b->bytes);
    use(b, on->stream);
    return true;
}

static void give_up(const block *b, weir_stream stream) {
    if (!b->owners || __atomic_sub_fetch(b->owners, 1, __ATOMIC_SEQ_CST) == 0) {
        note_dead(b->start);
        free(b->owners);
    }
    give(b->pool, b->start, stream);
}

static void use_and_free(block b) {
    use(&b, b.lane->stream);
    const bool is_any = self->shared->synchronises && below(64) == 0;
    self->calls++;
    const bool is_own = b.maker == b.lane && !b.owners && below(4) == 0 &&
                        (b.lane->kind > PER_THREAD || self->shared->synchronises);
    give_up(&b, is_any ? WEIR_STREAM_ANY : is_own ? WEIR_STREAM_OWN : b.lane->stream);
}

static block pick_out(size_t index) {
    block picked = self->blocks[index];
    self->blocks[index] = self->blocks[--self->block_count];
    return picked;
}

static block pick_any(void) {
    return pick_out(below(self->block_count));
}

static void keep(block b) {
    if (self->block_count == MOST_BLOCKS) use_and_free(pick_any());
    self->blocks[self->block_count++] = b;
}

static void allocate_one(lane *on) {
    block b;
    weir_stream stream = below(64) ? on->stream : WEIR_STREAM_ANY;
    if (allocate(&b, on, self->shared->pools[below(POOLS)], stream)) keep(b);
}

bool give_up_a_block(weir_pool *pool, size_t bytes, void *unused) {
    (void)pool, (void)bytes, (void)unused;
    if (!self || self->is_capturing || self->block_count == 0) return false;
    use_and_free(pick_any());
    return true;
}

static void move_to_other_stream(block b) {
    order(other_lane(b.lane)->stream, b.lane->stream);
    b.lane = other_lane(b.lane), b.maker = NULL;
    use(&b, b.lane->stream);
    keep(b);
}

/* The free's stream never waits for the other one's work. */
static void record_and_free(block b) {
    CUstream other = other_lane(b.lane)->stream;
    if (b.owners || other == CU_STREAM_PER_THREAD) {
        use_and_free(b);
        return;
    }
    order(other, b.lane->stream);
    use(&b, other);
    CALL(weir_pool_record_stream(b.pool, b.start, other));
    self->calls++;
    give_up(&b, b.lane->stream);
}

/* As FSDP does: the maker waits for the other stream only after the free. Nobody else may make
 * blocks on its stream meanwhile, which rules out the legacy one. */
static void free_and_then_join(lane *maker) {
    block b;
    CUstream other = other_lane(maker)->stream;
    if (!allocate(&b, maker, self->shared->pools[below(POOLS)], maker->stream)) return;
    if (!b.stays || maker->kind == LEGACY) {
        keep(b);
        return;
    }
    order(other, maker->stream);
    use(&b, other);
    self->calls++;
    give_up(&b, WEIR_STREAM_OWN);
    order(maker->stream, other);
}

static block pick_up(block b, CUstream stream) {
    CU(cu.StreamWaitEvent(stream, b.ready, 0));
    CU(cu.EventDestroy(b.ready));
    return b;
}

/* Swaps the block, or a second ownership of it, for whatever another thread has left. */
static void hand_over(block b) {
    if (below(2)) {
        if (!b.owners) *(b.owners = malloc(sizeof *b.owners)) = 1;
        CALL(weir_pool_retain(b.pool, b.start));
        INCREMENT(*b.owners);
        keep(b);
    }
    CU(cu.EventCreate(&b.ready, 0));
    CU(cu.EventRecord(b.ready, b.lane->stream));
    block *slot = &mailbox[below(MAILBOX_SLOTS)];
    pthread_mutex_lock(&mailbox_lock);
    block found = *slot;
    *slot = b;
    pthread_mutex_unlock(&mailbox_lock);
    if (!found.start) return;
    found.lane = b.lane, found.maker = NULL;
    keep(pick_up(found, b.lane->stream));
}

void empty_mailbox(void) {
    for (block *b = mailbox; b < mailbox + MAILBOX_SLOTS; b++) {
        if (!b->start) continue;
        *b = pick_up(*b, NULL);
        give_up(b, NULL);
        b->start = NULL;
    }
}

/* ---- Streams and graphs ---- */

static void set_attached(const lane *lane, weir_status (*call)(weir_pool *, weir_stream)) {
    for (size_t i = 0; i < POOLS && is_attached(lane); i++)
        CALL(call(self->shared->pools[i], lane->stream));
}

static void open_lane(lane *lane) {
    if (lane->kind == LEGACY) lane->stream = NULL;
    else if (lane->kind == PER_THREAD) lane->stream = CU_STREAM_PER_THREAD;
    else CU(cu.StreamCreate(&lane->stream, lane->kind != BLOCKING));
    set_attached(lane, weir_pool_attach_stream);
    if (is_held(lane)) CU(sim.hold(lane->stream));
}

static void drop_graph(void) {
    if (!self->graph_lane) return;
    CU(cu.GraphExecDestroy(self->graph.executable));
    CU(cu.GraphDestroy(self->graph.captured));
    self->graph_lane = NULL;
}

/* Its work may still be held, and the driver gives its handle to the next new stream. */
static void close_lane(lane *lane) {
    if (self->graph_lane == lane) drop_graph();
    for (size_t i = self->block_count; i-- > 0;)
        if (self->blocks[i].lane == lane) use_and_free(pick_out(i));
    set_attached(lane, weir_pool_detach_stream);
    if (lane->kind > PER_THREAD) CU(cu.StreamDestroy(lane->stream));
}

static void maybe_recycle(lane *lane) {
    if (lane->kind != RECYCLED && below(16)) return;
    close_lane(lane);
    open_lane(lane);
}

static void let_the_device_run(lane *lane) {
    if (!is_held(lane)) return;
    CU(below(8) ? sim.release(lane->stream) : sim.release_all());
    CU(sim.hold(lane->stream));
}

/* The graph's outputs are freed while it can still be replayed. One capture in four is given up. */
static void capture(lane *lane) {
    if (!self->shared->has_graphs || !can_capture(lane)) return;
    drop_graph();
    block blocks[GRAPH_BLOCKS];
    size_t outputs = 0;
    if (self->shared->synchronises) CALL(weir_device_capture_begin("cuda:0"));
    CU(cu.StreamBeginCapture(lane->stream, (int)below(3)));
    self->is_capturing = true;
    for (size_t i = 0; i < GRAPH_BLOCKS; i++) {
        outputs += allocate(&blocks[outputs], lane, self->shared->pools[below(POOLS)], lane->stream);
        if (outputs > 0 && below(3)) use_and_free(blocks[--outputs]);
    }
    self->is_capturing = false;
    for (size_t i = 0; i < outputs; i++) blocks[i].maker = NULL;
    if (below(4)) {
        self->graph = end_capture(lane->stream);
        self->graph_lane = lane;
        self->graphs++;
        replay(self->graph, lane->stream);
    } else {
        CU(cu.StreamEndCapture(lane->stream, NULL));
    }
    if (self->shared->synchronises) CALL(weir_device_capture_end("cuda:0"));
    while (outputs > 0) use_and_free(blocks[--outputs]);
}

/* ---- Everything else that may happen meanwhile ---- */

static void timed_allocation(lane *lane) {
    weir_span span;
    CALL(weir_profiler_begin(self->shared->profiler, "step", lane->stream, &span));
    allocate_one(lane);
    CALL(weir_profiler_end(self->shared->profiler, span));
    self->spans++;
}

static void check_pool(weir_pool *pool) {
    weir_stats stats;
    CALL(weir_pool_stats(pool, &stats, sizeof stats));
    CHECK_IN(stats.reserved_bytes, stats.allocated_bytes, stats.peak_reserved_bytes);
    CHECK_EQ(stats.live_blocks, stats.alloc_count - stats.free_count);
    if (self->block_count == 0) return;
    const block *b = &self->blocks[below(self->block_count)];
    weir_block found;
    CALL(weir_block_query(b->start, &found, sizeof found));
    CHECK(found.pool == b->pool && found.bytes == b->bytes);
}

static void visit_with_another_pool(lane *lane) {
    weir_pool *pool;
    block b;
    CALL(weir_pool_create("cuda:0", "wait=0", &pool));
    if (allocate(&b, lane, pool, lane->stream)) use_and_free(b);
    CALL(weir_pool_destroy(pool));
}

static bool fits(weir_status status) {
    self->ooms += status == WEIR_ERROR_OUT_OF_MEMORY;
    if (status != WEIR_ERROR_OUT_OF_MEMORY && status != WEIR_ERROR_WRONG_STATE) CALL(status);
    return status == WEIR_OK;
}

/* Under a tag that no other thread uses: a block in an arena, a buffer, and a sleep over both. */
static void serve_a_model(weir_pool *pool, lane *lane) {
    char tag[32];
    void *weights = NULL, *cache = NULL;
    weir_arena *arena;
    snprintf(tag, sizeof tag, "served/%p", (void *)self);
    if (weir_pool_set_apart(pool, tag) == WEIR_ERROR_UNAVAILABLE) return;
    CALL(weir_tag_set(tag));
    CALL(weir_arena_create(pool, tag, &arena));
    if (fits(weir_arena_alloc(arena, MiB, lane->stream, &weights))) work_on(weights, MiB, lane->stream);
    CALL(weir_arena_destroy(arena));
    CALL(weir_pool_reserve(pool, GiB, &cache));
    CALL(weir_tag_set(NULL));
    for (size_t size = 3 * PAGE; size > 0; size -= PAGE)
        if (fits(weir_pool_resize(pool, cache, size, lane->stream))) work_on(cache, size, lane->stream);
    const bool sleeps = self->shared->synchronises && fits(weir_pool_sleep(pool, tag, below(2)));
    if (sleeps && fits(weir_pool_wake(pool, tag)) && weights) work_on(weights, MiB, lane->stream);
    const bool is_idle = sleeps && !weights;
    give(pool, weights, lane->stream), give(pool, cache, is_idle ? WEIR_STREAM_IDLE : lane->stream);
    while (sleeps && !fits(weir_pool_wake(pool, tag))) sleep_ms(1);
    self->allocs += 1 + (weights != NULL);
}

static void rare_step(lane *lane) {
    const size_t which = below(POOLS), limit = self->shared->limits[which];
    weir_pool *pool = self->shared->pools[which];
    size_t available;
    char *text;
    switch (below(10)) {
    case 0:
        CALL(weir_pool_trim(pool, below(limit)));
        break;
    case 1:
        CHECK(weir_pool_set_limit(pool, limit - below(limit / 2)) != WEIR_ERROR_INTERNAL);
        CALL(weir_pool_set_limit(pool, limit));
        break;
    case 2:
        CALL(weir_pool_available(pool, &available));
        CHECK_LE(available, limit);
        break;
    case 3:
        CALL(weir_pool_report(pool, below(2) ? WEIR_FORMAT_JSON : WEIR_FORMAT_TEXT, &text));
        weir_string_free(text);
        break;
    case 4:
        CALL(weir_pool_on_oom(pool, below(4) ? give_up_a_block : NULL, NULL));
        break;
    case 5:
        if (weir_pool_set_apart(pool, "apart") == WEIR_ERROR_INTERNAL) FAIL("%s", weir_last_error());
        CALL(weir_tag_set((const char *[]){"activations", "apart", NULL}[below(3)]));
        break;
    case 6:
        CALL(weir_profiler_report(self->shared->profiler, WEIR_FORMAT_TEXT, &text));
        weir_string_free(text);
        break;
    case 7:
        serve_a_model(pool, lane);
        break;
    case 8:
        CALL(weir_metrics(&text));
        weir_string_free(text);
        break;
    default:
        visit_with_another_pool(lane);
    }
}

static void step(void) {
    lane *lane = &self->lanes[below(2)];
    const uint64_t choice = below(1000);
    if (choice < 40) free_and_then_join(lane);
    else if (choice < 420 || self->block_count == 0) allocate_one(lane);
    else if (choice < 800) use_and_free(pick_any());
    else if (choice < 820) move_to_other_stream(pick_any());
    else if (choice < 840) record_and_free(pick_any());
    else if (choice < 870) hand_over(pick_any());
    else if (choice < 930) let_the_device_run(lane);
    else if (choice < 950) timed_allocation(lane);
    else if (choice < 970) check_pool(self->shared->pools[below(POOLS)]);
    else if (choice < 980 && self->graph_lane) replay(self->graph, self->graph_lane->stream);
    else if (choice < 986) capture(lane);
    else if (choice < 998) maybe_recycle(lane);
    else rare_step(lane);
}

void *run_worker(void *argument) {
    workload *shared = argument;
    const uint64_t number = INCREMENT(shared->started);
    worker me = {.shared = shared, .random = shared->seed << 32 | number};
    self = &me;
    CU(cu.CtxSetCurrent(shared->context));
    CU(cu.EventCreate(&me.event, 0));
    for (unsigned i = 0; i < 2; i++) {
        me.lanes[i].kind = (enum kind)((number + 3 * i) % THREADS);
        /* Two threads share the legacy stream in one test, and all 16 differ in the other. */
        if (shared->has_graphs && i == 1 && me.lanes[i].kind == LEGACY) me.lanes[i].kind = RECYCLED;
        open_lane(&me.lanes[i]);
    }
    while (me.calls < shared->calls_per_thread) step();
    close_lane(&me.lanes[0]), close_lane(&me.lanes[1]);
    CU(cu.EventDestroy(me.event));
    self = NULL;
#define ADD(count) __atomic_fetch_add(&shared->count, me.count, __ATOMIC_SEQ_CST)
    ADD(calls), ADD(allocs), ADD(ooms), ADD(spans), ADD(graphs);
    return NULL;
}
