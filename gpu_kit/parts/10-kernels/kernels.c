/* Real kernels, from pattern.ptx, that check their data while pages move and alias.
 *
 * Every block is filled with a pattern of its own after its allocation, and checked by a slow
 * kernel just before its free. So the host frees and reuses memory while the check is still queued,
 * and any reuse that comes too early shows as a damaged block. */
#include "../../../c_tests/harness.h"

/* About 200 microseconds: far longer than the host needs to free and allocate. */
#define SLOW 300000
/* Under a limit of up to 1 GiB every page has this size. */
#define PAGE (2 * MiB)

typedef struct block {
    void *start;
    size_t bytes;
    uint32_t seed;
    CUstream stream;
} block;

static int (*launch_kernel)(void *function, unsigned, unsigned, unsigned, unsigned, unsigned,
                            unsigned, unsigned shared_bytes, CUstream, void **arguments, void **);
static void *fill_kernel, *check_kernel;
static CUdeviceptr damaged; /* the seed of a block that failed its check, else 0 */

static void load_kernels(void) {
    int (*load)(void **module, const void *image);
    int (*find)(void **function, void *module, const char *name);
    driver_symbol("cuModuleLoadData", &load);
    driver_symbol("cuModuleGetFunction", &find);
    driver_symbol("cuLaunchKernel", &launch_kernel);
    void *module;
    char *ptx = read_file(program_path("pattern.ptx"));
    CU(load(&module, ptx));
    free(ptx);
    CU(find(&fill_kernel, module, "fill"));
    CU(find(&check_kernel, module, "check"));
    CU(cu.MemAlloc(&damaged, sizeof(uint32_t)));
    CU(cu.MemsetD8Async(damaged, 0, sizeof(uint32_t), NULL));
    CU(cu.CtxSynchronize());
}

/* A small grid, so that the kernels of several streams run at once. */
static void launch(void *kernel, block b, CUstream stream, uint64_t cycles) {
    uint32_t words = (uint32_t)(b.bytes / 4);
    void *arguments[] = {&b.start, &words, &b.seed, &cycles, &damaged};
    CU(launch_kernel(kernel, 16, 1, 1, 256, 1, 1, 0, stream, arguments, NULL));
}

static uint32_t damaged_seed(void) {
    uint32_t seed;
    CU(cu.CtxSynchronize());
    CU(cu.MemcpyDtoH(&seed, damaged, sizeof seed));
    return seed;
}

/* The start is NULL if the pool is full. */
static block try_filled(weir_pool *pool, size_t bytes, CUstream stream) {
    static uint32_t last_seed;
    block b = {NULL, bytes, ++last_seed, stream};
    weir_status status = weir_pool_alloc(pool, bytes, stream, &b.start);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) return b;
    OK(status);
    launch(fill_kernel, b, stream, 0);
    return b;
}

static block filled(weir_pool *pool, size_t bytes, CUstream stream) {
    block b = try_filled(pool, bytes, stream);
    if (!b.start) FAIL("%s", weir_last_error());
    return b;
}

static void check_and_give(weir_pool *pool, block b) {
    launch(check_kernel, b, b.stream, SLOW);
    give(pool, b.start, b.stream);
}

/* One of each kind of stream that the pool treats in its own way. */
enum { STREAMS = 6 };
static void make_streams(weir_pool *pool, CUstream streams[STREAMS]) {
    streams[0] = NULL;
    streams[1] = CU_STREAM_PER_THREAD;
    for (int i = 2; i < STREAMS; i++) streams[i] = new_stream();
    OK(weir_pool_attach_stream(pool, streams[2]));
    OK(weir_pool_attach_stream(pool, streams[3]));
}

/* The driver's handle of the page at this address, or 0. */
static unsigned long long page_at(uintptr_t address) {
    static int (*retain)(unsigned long long *handle, void *address);
    static int (*release)(unsigned long long handle);
    if (!retain) {
        driver_symbol("cuMemRetainAllocationHandle", &retain);
        driver_symbol("cuMemRelease", &release);
    }
    unsigned long long handle;
    if (retain(&handle, (void *)address) != 0) return 0;
    CU(release(handle));
    return handle;
}

/* Shows that a test did make pages move: where each page was last seen, and how often one turned
 * up elsewhere, with its old mapping gone or still in place. */
static struct {
    struct {
        unsigned long long handle;
        uintptr_t address;
    } seen[4096];
    size_t count, moved, aliased;
} pages;

static void note_first_page(block b) {
    uintptr_t address = (uintptr_t)b.start / PAGE * PAGE;
    unsigned long long handle = page_at(address);
    size_t i = 0;
    while (i < pages.count && pages.seen[i].handle != handle) i++;
    if (i == COUNT_OF(pages.seen)) return;
    if (i == pages.count) pages.count++;
    else if (pages.seen[i].address == address) return;
    else if (page_at(pages.seen[i].address) == handle) pages.aliased++;
    else pages.moved++;
    pages.seen[i].handle = handle;
    pages.seen[i].address = address;
}

/* Replaces random blocks of 256 B to 48 MiB, on random streams. Frees them all at the end. */
static void churn(weir_pool *pool, const CUstream streams[STREAMS], int steps, uint64_t seed) {
    block live[48] = {{0}};
    int placed = 0;
    for (int step = 0; step < steps; step++) {
        block *slot = &live[random_below(&seed, COUNT_OF(live))];
        if (slot->start) check_and_give(pool, *slot);
        size_t most = random_below(&seed, 3) ? MiB : 48 * MiB;
        size_t bytes = 256 + 4 * random_below(&seed, most / 4);
        *slot = try_filled(pool, bytes, streams[random_below(&seed, STREAMS)]);
        if (slot->start) placed++;
        if (slot->start && backend->id == MAPPED) note_first_page(*slot);
    }
    for (size_t i = 0; i < COUNT_OF(live); i++)
        if (live[i].start) check_and_give(pool, live[i]);
    CHECK_GE(placed, steps / 2);
}

static void finish(weir_pool *pool) {
    CHECK_EQ(damaged_seed(), 0);
    OK(weir_pool_destroy(pool));
    CU(cu.MemFree(damaged));
}

GPU_TEST(the_check_sees_one_wrong_byte) {
    load_kernels();
    weir_pool *pool = new_pool();
    block b = filled(pool, 5 * MiB, NULL);
    launch(check_kernel, b, NULL, 0);
    CHECK_EQ(damaged_seed(), 0);
    CU(cu.MemsetD8Async(ADDRESS(b.start) + b.bytes - 1, 0x5a, 1, NULL));
    check_and_give(pool, b);
    CHECK_EQ(damaged_seed(), b.seed);
    OK(weir_pool_destroy(pool));
    CU(cu.MemFree(damaged));
}

POOL_TEST(churn_at_the_limit_damages_no_block, ON_GPU) {
    load_kernels();
    weir_pool *pool = new_pool_with("limit=448MiB");
    CUstream streams[STREAMS];
    make_streams(pool, streams);
    churn(pool, streams, 3000, 1);
    finish(pool);
    if (backend->id != MAPPED) return;
    printf("     pages seen at a new address: %zu moved, %zu aliased\n", pages.moved,
           pages.aliased);
    CHECK(pages.moved > 0 && pages.aliased > 0);
}

GPU_TEST(pages_from_between_live_blocks_make_one_large_block) {
    load_kernels();
    weir_pool *pool = new_pool_with("limit=1GiB");
    CUstream streams[STREAMS];
    make_streams(pool, streams);
    block blocks[64];
    for (int i = 0; i < 64; i++) blocks[i] = filled(pool, 16 * MiB, streams[i / 2 % STREAMS]);
    for (int round = 0; round < STREAMS; round++) {
        for (int i = 0; i < 64; i += 2) check_and_give(pool, blocks[i]);
        check_and_give(pool, filled(pool, 512 * MiB, streams[round]));
        for (int i = 0; i < 64; i += 2) blocks[i] = filled(pool, 16 * MiB, blocks[i].stream);
    }
    for (int i = 0; i < 64; i++) check_and_give(pool, blocks[i]);
    finish(pool);
}

POOL_TEST(a_recorded_stream_keeps_its_block, ON_GPU) {
    load_kernels();
    weir_pool *pool = new_pool_with("limit=64MiB");
    CUstream producer = new_stream(), consumer = new_stream();
    CUevent ready;
    CU(cu.EventCreate(&ready, 0));
    for (int round = 0; round < 200; round++) {
        block b = filled(pool, 16 * MiB, producer);
        CU(cu.EventRecord(ready, producer));
        CU(cu.StreamWaitEvent(consumer, ready, 0));
        launch(check_kernel, b, consumer, 4 * SLOW);
        OK(weir_pool_record_stream(pool, b.start, consumer));
        give(pool, b.start, producer);
    }
    CU(cu.EventDestroy(ready));
    finish(pool);
}

/* Each hands its blocks to a side stream, which checks them slowly. */
POOL_TEST(graphs_that_share_an_arena_replay_in_any_order, ON_GPU) {
    load_kernels();
    weir_pool *pool = new_pool_with("limit=64MiB");
    weir_arena *arena;
    CUstream stream = new_stream(), side = new_stream();
    CUevent event;
    CUgraphExec execs[8];
    CU(cu.EventCreate(&event, 0));
    OK(weir_arena_create(pool, "graphs", &arena));
    for (size_t i = 0; i < COUNT_OF(execs); i++) {
        CUgraph graph;
        CU(cu.StreamBeginCapture(stream, CAPTURE_GLOBAL));
        OK(weir_pool_join_arena(pool, arena, stream));
        for (int layer = 0; layer < 6; layer++) {
            block b = filled(pool, (24 - 2 * i) * MiB, stream);
            CU(cu.EventRecord(event, stream));
            CU(cu.StreamWaitEvent(b.stream = side, event, 0));
            check_and_give(pool, b);
            check_and_give(pool, filled(pool, (24 - 2 * i) * MiB, stream));
            CU(cu.EventRecord(event, side));
            CU(cu.StreamWaitEvent(stream, event, 0));
        }
        CU(cu.StreamEndCapture(stream, &graph));
        CU(cu.GraphInstantiate(&execs[i], graph, 0));
        CU(cu.GraphDestroy(graph));
    }
    OK(weir_arena_destroy(arena));
    for (uint64_t round = 0, seed = 1; round < 40; round++) {
        CU(cu.GraphLaunch(execs[random_below(&seed, COUNT_OF(execs))], stream));
        check_and_give(pool, filled(pool, 4 * MiB, side));
    }
    CU(cu.CtxSynchronize());
    for (size_t i = 0; i < COUNT_OF(execs); i++) CU(cu.GraphExecDestroy(execs[i]));
    CU(cu.EventDestroy(event));
    allow_leaks();
    finish(pool);
}

POOL_TEST(a_graph_keeps_its_memory_while_other_pages_move, ON_GPU) {
    load_kernels();
    weir_pool *pool = new_pool_with("limit=512MiB");
    CUstream streams[STREAMS], captured = new_stream();
    make_streams(pool, streams);
    CUgraph graph;
    CUgraphExec exec;
    CU(cu.StreamBeginCapture(captured, CAPTURE_GLOBAL));
    for (size_t i = 1; i <= 4; i++) check_and_give(pool, filled(pool, i * 6 * MiB, captured));
    CU(cu.StreamEndCapture(captured, &graph));
    CU(cu.GraphInstantiate(&exec, graph, 0));
    for (uint64_t round = 0; round < 8; round++) {
        for (int i = 0; i < 20; i++) CU(cu.GraphLaunch(exec, captured));
        churn(pool, streams, 100, round);
    }
    CU(cu.CtxSynchronize());
    CU(cu.GraphExecDestroy(exec));
    CU(cu.GraphDestroy(graph));
    allow_leaks(); /* a graph's memory returns some time after the graph is gone */
    finish(pool);
}

#define WITH_OWN_KERNELS
#include "../../../examples/server.c"

static void write_pattern(void *to, size_t bytes, unsigned seed, weir_stream stream) {
    launch(fill_kernel, (block){to, bytes, seed, stream}, stream, 0);
}

static void read_pattern(void *from, size_t bytes, unsigned seed, weir_stream stream) {
    launch(check_kernel, (block){from, bytes, seed, stream}, stream, SLOW / 10);
}

GPU_TEST(the_servers_weights_and_caches_are_whole_after_each_wake) {
    load_kernels();
    serve();
    allow_leaks();
    finish(NULL);
}
