#include "model.h"

#include "../support.h"
#include "live.h"

enum { POOLS = 2, STREAMS = 5, FIRST_CREATED = 2, MOST_BLOCKS = 96 };

typedef struct pool {
    weir_pool *handle;
    uint64_t limit, page, allocs, ooms, peak;
} pool;

/* A freed block is remembered for as long as the graph holds it. */
typedef struct block {
    pool *pool;
    char *start;
    size_t bytes;
    unsigned stream;
    bool is_live, is_in_graph;
} block;

static struct model {
    const uint8_t *choices, *end;
    /* What is scarce, and how much there is of it. */
    weir_oom_cause bound;
    uint64_t room, card, refusals;
    pool pools[POOLS];
    size_t pool_count, block_count;
    block blocks[MOST_BLOCKS];
    CUstream streams[STREAMS];
    bool is_attached[STREAMS];
    graph graph;
} m;

static int (*set_lag)(uint64_t), (*step_device)(void);

#define EACH_BLOCK(b) for (block *b = m.blocks; b < m.blocks + m.block_count; b++)
#define EACH_POOL(p) for (pool *p = m.pools; p < m.pools + m.pool_count; p++)

static uint64_t choose(uint64_t bound) {
    uint64_t value = 0;
    for (uint64_t left = bound - 1; left > 0 && m.choices < m.end; left >>= 8)
        value = value << 8 | *m.choices++;
    return value % bound;
}

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static uint64_t round_up(uint64_t bytes, uint64_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

/* ---- The promises ---- */

static int by_address(const void *left, const void *right) {
    const block *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* The most that the pages under the pool's blocks can come to. Exact for pages of 2 MiB. */
static uint64_t occupied(const pool *p) {
    qsort(m.blocks, m.block_count, sizeof *m.blocks, by_address);
    uint64_t total = 0, reached = 0;
    EACH_BLOCK(b) {
        if (b->pool != p) continue;
        if (!backend_is(PAGED)) return m.card; /* Nothing is promised of a segment's size. */
        const uint64_t start = ADDRESS(b->start) / PAGE * PAGE - (p->page - PAGE);
        const uint64_t end = round_up(ADDRESS(b->start) + b->bytes, PAGE) + (p->page - PAGE);
        if (end > reached) total += end - (start > reached ? start : reached), reached = end;
    }
    return total;
}

/* Whether `bytes` fit behind some live block, within its last 2 MiB. Needs sorted blocks. */
static bool fits_behind_a_block(const pool *p, size_t bytes) {
    EACH_BLOCK(b) {
        const uint64_t start = round_up(ADDRESS(b->start) + b->bytes, 256);
        const uint64_t next = b + 1 < m.blocks + m.block_count ? ADDRESS(b[1].start) : UINT64_MAX;
        if (b->pool == p && start + bytes <= least(next, round_up(start, PAGE))) return true;
    }
    return false;
}

static uint64_t live_bytes(const pool *p) {
    uint64_t bytes = 0;
    EACH_BLOCK(b) bytes += b->pool == p && b->is_live ? b->bytes : 0;
    return bytes;
}

static void check_refusal(pool *p, size_t bytes) {
    const weir_oom oom = last_oom();
    CHECK_EQ(oom.requested_bytes, bytes);
    CHECK_EQ(oom.allocated_bytes, live_bytes(p));
    CHECK_EQ(oom.allocated_bytes + oom.stranded_bytes + oom.pending_bytes + oom.graph_bytes +
                 oom.sibling_bytes + oom.foreign_bytes + oom.free_bytes, oom.device_bytes);
    if (!backend_is(HOST | PINNED)) CHECK_EQ(oom.device_bytes, m.card);
    CHECK_EQ(oom.sibling_bytes, device_stats(backend->device).reserved_bytes - reserved(p->handle));
    if (!m.graph.captured) CHECK_EQ(oom.graph_bytes, 0);

    const uint64_t own = occupied(p) + round_up(bytes, PAGE);
    uint64_t all = own;
    EACH_POOL(other) all += other == p ? 0 : occupied(other);
    const bool is_shared = m.bound != WEIR_OOM_POOL_LIMIT;
    if (own <= p->limit && !(is_shared && all > m.room))
        FAIL("%zu bytes would fit:\n%s", bytes, weir_last_error());
    if (backend_is(PAGED) && !m.graph.captured && fits_behind_a_block(p, bytes))
        FAIL("%zu bytes would fit behind a block:\n%s", bytes, weir_last_error());
    m.refusals++;
}

static void check_figures(void) {
    EACH_POOL(p) {
        const weir_stats stats = pool_stats(p->handle);
        CHECK_EQ(stats.allocated_bytes, live_bytes(p));
        CHECK_EQ(stats.peak_allocated_bytes, p->peak);
        CHECK_EQ(stats.alloc_count, p->allocs);
        CHECK_EQ(stats.oom_count, p->ooms);
        CHECK_IN(stats.reserved_bytes, stats.allocated_bytes, p->limit);
    }
    if (m.bound != WEIR_OOM_POOL_LIMIT)
        CHECK_LE(device_stats(backend->device).reserved_bytes, m.room);
    check_books();
    if (sim.violations() > 0) FAIL("%s", sim.last_violation());
}

/* ---- Blocks ---- */

static size_t choose_size(void) {
    const uint64_t most = m.room >> choose(choose(4) ? 8 : 20);
    const size_t bytes = 1 + choose(most + 1);
    return choose(4) ? bytes : round_up(bytes, PAGE);
}

static void use(const block *b) {
    work_on(b->start, b->bytes, m.streams[b->stream]);
    if (backend_is(HOST)) b->start[0] = b->start[b->bytes - 1] = (char)b->bytes;
}

static block *allocate(pool *p, size_t bytes, unsigned stream) {
    void *start;
    const weir_status status = weir_pool_alloc(p->handle, bytes, m.streams[stream], &start);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) return p->ooms++, NULL;
    OK(status);
    note_live(start, bytes);
    block *b = &m.blocks[m.block_count++];
    *b = (block){p, start, bytes, stream, .is_live = true};
    p->allocs++;
    if (live_bytes(p) > p->peak) p->peak = live_bytes(p);
    use(b);
    return b;
}

static void forget_freed_blocks(void) {
    for (size_t i = m.block_count; i-- > 0;)
        if (!m.blocks[i].is_live && !m.blocks[i].is_in_graph) m.blocks[i] = m.blocks[--m.block_count];
}

static void free_on(block *b, weir_stream stream) {
    if (backend_is(HOST)) CHECK(b->start[0] == (char)b->bytes && b->start[b->bytes - 1] == b->start[0]);
    note_dead(b->start);
    give(b->pool->handle, b->start, stream);
    b->is_live = false;
    forget_freed_blocks();
}

static void use_and_free(block *b) {
    work_on(b->start, b->bytes, m.streams[b->stream]);
    free_on(b, m.streams[b->stream]);
}

/* Whether such a block is to be had. */
static bool borrow(pool *p, size_t bytes, unsigned stream) {
    block *b = allocate(p, bytes, stream);
    if (b) use_and_free(b);
    return b;
}

/* Goes on using the block on another stream, and returns the one before. */
static CUstream pass_on(block *b, unsigned stream) {
    CUstream before = m.streams[b->stream];
    CUevent event;
    CU(cu.EventCreate(&event, 0));
    CU(cu.EventRecord(event, before));
    CU(cu.StreamWaitEvent(m.streams[stream], event, 0));
    CU(cu.EventDestroy(event));
    b->stream = stream;
    use(b);
    return before;
}

static void free_somehow(block *b, unsigned stream) {
    weir_pool *handle = b->pool->handle;
    const uint64_t way = b->is_in_graph ? 0 : choose(12);
    if (way == 9) {
        free_on(b, WEIR_STREAM_ANY);
    } else if (way == 10) {
        OK(weir_pool_retain(handle, b->start));
        CUstream before = pass_on(b, stream);
        give(handle, b->start, m.streams[stream]);
        free_on(b, before);
    } else if (way == 11 && m.streams[stream] != CU_STREAM_PER_THREAD) {
        OK(weir_pool_record_stream(handle, b->start, m.streams[stream]));
        free_on(b, pass_on(b, stream));
    } else {
        use_and_free(b);
    }
}

/* ---- Limits ---- */

static bool can_raise(weir_oom_cause cause, uint64_t bytes) {
    if (cause == WEIR_OOM_DEVICE_FULL) return backend_is(ON_GPU) && bytes <= m.card - m.room;
    return cause == WEIR_OOM_POOL_LIMIT;
}

/* Pages stay as large as they were made, so the highest limit so far decides. */
static void allow_pages_for(pool *p, uint64_t capacity) {
    while (2 * p->page <= capacity / 512) p->page *= 2;
}

/* Whether the request succeeds while the limit that `cause` names is `more` bytes higher. */
static bool fits_with(pool *p, size_t bytes, unsigned stream, weir_oom_cause cause, uint64_t more) {
    if (cause == WEIR_OOM_POOL_LIMIT) OK(weir_pool_set_limit(p->handle, p->limit + more));
    else CU(sim.set_external_use(0, m.card - m.room - more));
    const bool fits = borrow(p, bytes, stream);
    if (cause == WEIR_OOM_POOL_LIMIT) {
        allow_pages_for(p, p->limit + more);
        OK(weir_pool_set_limit(p->handle, p->limit));
    } else {
        OK(weir_pool_trim(p->handle, 0));
        CU(sim.set_external_use(0, m.card - m.room));
    }
    return fits;
}

static void request(pool *p, unsigned stream) {
    const size_t bytes = choose_size();
    if (allocate(p, bytes, stream)) return;
    check_refusal(p, bytes);
    const weir_oom oom = last_oom();
    const uint64_t shortfall = oom.shortfall_bytes, few_pages = 3 * p->page;
    if (!choose(2) || !can_raise(oom.cause, shortfall)) return;
    if (shortfall > few_pages && fits_with(p, bytes, stream, oom.cause, shortfall - few_pages))
        FAIL("a shortfall of %zu was far too much:\n%s", (size_t)shortfall, weir_last_error());
    if (!fits_with(p, bytes, stream, oom.cause, shortfall) && last_oom().cause == oom.cause)
        FAIL("a shortfall of %zu was too little:\n%s", (size_t)shortfall, weir_last_error());
}

static void check_available(pool *p, unsigned stream) {
    const bool is_device_idle = choose(2);
    if (is_device_idle) CU(cu.CtxSynchronize());
    size_t available;
    OK(weir_pool_available(p->handle, &available));
    const uint64_t share = backend_is(HOST | PINNED) ? 0 : m.card / 100;
    const uint64_t too_much = available + (share > 2 * p->page ? share : 2 * p->page) + 1;
    if (is_device_idle && choose(2)) {
        if (borrow(p, too_much, stream)) FAIL("far more than %zu bytes are available", available);
    } else if (available > 0 && !borrow(p, available, stream)) {
        FAIL("%zu bytes are not available:\n%s", available, weir_last_error());
    }
}

static void change_limit(pool *p) {
    const uint64_t limit = m.room / 2 + choose(m.room / 2 + 1);
    if (weir_pool_set_limit(p->handle, limit) == WEIR_OK) p->limit = limit;
    else if (occupied(p) <= limit) FAIL("the limit would do: %s", weir_last_error());
}

static void trim(pool *p) {
    const uint64_t keep = choose(2) ? 0 : choose(m.room), stays = occupied(p);
    OK(weir_pool_trim(p->handle, keep));
    CHECK_LE(reserved(p->handle), keep > stays ? keep : stays);
}

/* ---- Streams and graphs ---- */

static void toggle_attached(unsigned stream) {
    if (stream < FIRST_CREATED) return;
    m.is_attached[stream] ^= true;
    EACH_POOL(p)
    OK((m.is_attached[stream] ? weir_pool_attach_stream
                              : weir_pool_detach_stream)(p->handle, m.streams[stream]));
}

static void drop_graph(void) {
    if (!m.graph.captured) return;
    CU(cu.CtxSynchronize());
    destroy_graph(m.graph);
    m.graph = (graph){0};
    EACH_BLOCK(b) b->is_in_graph = false;
    forget_freed_blocks();
}

static void recycle(unsigned stream) {
    if (stream < FIRST_CREATED || m.is_attached[stream]) return;
    EACH_BLOCK(b) if (b->is_live && b->stream == stream) pass_on(b, 0);
    destroy_stream(m.streams[stream]);
    m.streams[stream] = new_stream();
}

static void capture(pool *p, unsigned stream) {
    drop_graph();
    if (!backend_is(WITH_DRIVER) || stream < FIRST_CREATED || m.is_attached[stream]) return;
    begin_capture(m.streams[stream]);
    for (uint64_t left = choose(5); left > 0 && m.block_count < MOST_BLOCKS - 1; left--) {
        block *b = allocate(p, choose_size() / 4 + 1, stream);
        if (b) b->is_in_graph = true;
        if (b && choose(3)) use_and_free(b);
    }
    m.graph = end_capture(m.streams[stream]);
    replay(m.graph, m.streams[stream]);
}

/* ---- Calls that must change nothing ---- */

static void misuse(pool *p, const block *b) {
    char *wrong = b->is_live ? b->start + 1 + choose(b->bytes < 256 ? 255 : b->bytes - 1) : b->start;
    EACH_BLOCK(other) if (other->is_live && other->start == wrong) return;
    weir_block found;
    FAILS(weir_block_query(wrong, &found, sizeof found), NOT_FOUND, "");
    FAILS(weir_pool_free(p->handle, wrong, NULL), INVALID_ARGUMENT, "not a live block");
    FAILS(weir_pool_retain(p->handle, wrong), INVALID_ARGUMENT, "not a live block");
    if (b->is_live) FAILS(weir_pool_destroy(b->pool->handle), WRONG_STATE, "live block");
}

static void report(pool *p) {
    static const weir_format FORMATS[] = {WEIR_FORMAT_TEXT, WEIR_FORMAT_JSON,
                                          WEIR_FORMAT_PROMETHEUS, WEIR_FORMAT_TORCH_SNAPSHOT};
    char *text;
    OK(weir_pool_report(p->handle, FORMATS[choose(COUNT_OF(FORMATS))], &text));
    weir_string_free(text);
}

/* ---- The sequence ---- */

static void step(void) {
    pool *p = &m.pools[choose(m.pool_count)];
    const unsigned stream = (unsigned)choose(STREAMS), call = (unsigned)choose(64);
    block *b = m.block_count > 0 ? &m.blocks[choose(m.block_count)] : NULL;
    if (call < 28 && m.block_count < MOST_BLOCKS - 1) request(p, stream);
    else if (call < 53 && b && b->is_live) free_somehow(b, stream);
    else if (call == 53 || call == 54) check_available(p, stream);
    else if (call == 55) change_limit(p);
    else if (call == 56) trim(p);
    else if (call == 57) toggle_attached(stream);
    else if (call == 58) recycle(stream);
    else if (call == 59) capture(p, stream);
    else if (call == 60) drop_graph();
    else if (call == 61 && b) misuse(p, b);
    else if (call == 62) OK(weir_tag_set(choose(2) ? "model/kv" : NULL));
    else if (call == 63) report(p);
    CU(step_device());
    check_figures();
}

static void set_up(void) {
    const bool is_large = !backend_is(HOST | PINNED) && choose(3) == 0;
    m.room = (is_large ? GiB : 8 * MiB) * (1 + choose(32)) + (choose(2) ? choose(PAGE) : 0);
    m.bound = WEIR_OOM_POOL_LIMIT;
    if (backend_is(ON_GPU)) m.bound += choose(3);
    if (backend_is(VIRTUAL) && choose(2)) m.bound = WEIR_OOM_DEVICE_FULL;
    m.card = backend_is(VIRTUAL) && m.bound == WEIR_OOM_DEVICE_FULL ? m.room : 4 * m.room;
    m.pool_count = backend_is(VIRTUAL) ? 1 : 1 + choose(POOLS);

    char bytes[32];
    snprintf(bytes, sizeof bytes, "%zu", (size_t)m.room);
    setenv("WEIR_GPU_LIMIT", m.bound == WEIR_OOM_PROCESS_LIMIT ? bytes : "", 1);
    CU(sim.set_external_use(0, m.bound == WEIR_OOM_DEVICE_FULL ? m.card - m.room : 0));
    CU(set_lag(choose(2) ? choose(40) : 0));
    EACH_POOL(p) {
        const bool has_limit = m.bound == WEIR_OOM_POOL_LIMIT;
        char options[64];
        snprintf(options, sizeof options, "headroom=%s%s%s", choose(2) ? "1%" : "10%",
                 has_limit ? ",limit=" : "", has_limit ? bytes : "");
        p->handle = backend_is(HOST | PINNED) ? new_pool_with("%s", options)
                                              : new_pool_on_card(m.card, options);
        p->limit = has_limit ? m.room : UINT64_MAX;
        p->page = PAGE;
        allow_pages_for(p, m.bound == WEIR_OOM_DEVICE_FULL ? m.card : m.room);
    }
    m.streams[1] = CU_STREAM_PER_THREAD;
    for (size_t i = FIRST_CREATED; i < STREAMS; i++) m.streams[i] = new_stream();
}

uint64_t run_sequence(const uint8_t *choices, size_t size) {
    driver_symbol("simcuda_set_lag", &set_lag);
    driver_symbol("simcuda_step", &step_device);
    m = (struct model){.choices = choices, .end = choices + size};
    set_up();
    while (m.choices < m.end) step();

    drop_graph();
    while (m.block_count > 0) use_and_free(m.blocks);
    EACH_POOL(p) CHECK(borrow(p, least(p->limit, m.room) / PAGE * PAGE, 0));
    EACH_POOL(p) DESTROY(p->handle);
    for (size_t i = FIRST_CREATED; i < STREAMS; i++) destroy_stream(m.streams[i]);
    OK(weir_tag_set(NULL));
    check_driver_is_clean();
    return m.refusals;
}
