#include "support.h"

#include <unistd.h>

#include "harness/formats.h"

bool backend_is(unsigned backends) {
    return (backend->id & backends) != 0;
}

bool has_memory(size_t bytes) {
    if (backend_is(VIRTUAL)) return true;
    if (backend_is(HOST | PINNED))
        return bytes <= (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 2;
    size_t free_bytes, total_bytes;
    CU(cu.MemGetInfo(&free_bytes, &total_bytes));
    return bytes <= free_bytes;
}

weir_pool *new_pool_on_card(size_t capacity, const char *options) {
    if (backend_is(VIRTUAL))
        return new_pool_with("capacity=%zu%s%s", capacity, *options ? "," : "", options);
    load_sim();
    CU(sim.set_capacity(0, capacity));
    return new_pool_with("%s", options);
}

weir_pool *new_pool_on(const char *device, const char *options) {
    weir_pool *pool;
    OK(weir_pool_create(device, options, &pool));
    return pool;
}

void check_books(void) {
    if (!on_sim()) return;
    simcuda_stats driver;
    CU(sim.get_stats(0, &driver));
    CHECK_EQ(device_stats("cuda:0").reserved_bytes, driver.physical_bytes);
}

uint64_t reserved(const weir_pool *pool) {
    return pool_stats(pool).reserved_bytes;
}

weir_stream some_stream(void) {
    static uintptr_t made_up;
    return backend_is(WITH_DRIVER) ? new_stream() : (weir_stream)(0x1000 + 16 * INCREMENT(made_up));
}

void work_on(void *block, size_t bytes, weir_stream stream) {
    if (!backend_is(WITH_DRIVER)) return;
    if (on_sim()) CU(sim.kernel(stream, "work", 1000, ADDRESS(block), bytes));
    else CU(cu.MemsetD8Async(ADDRESS(block), 0xee, bytes, stream));
}

void *use_briefly(weir_pool *pool, size_t bytes, weir_stream stream) {
    void *block = take(pool, bytes, stream);
    work_on(block, bytes, stream);
    give(pool, block, stream);
    return block;
}

/* 0, 1 MiB, 2 MiB, ..., the last byte, then past the end. */
static size_t next_sample(size_t offset, size_t bytes) {
    return offset + MiB < bytes || offset == bytes - 1 ? offset + MiB : bytes - 1;
}

void stamp(void *block, size_t bytes, unsigned char value, weir_stream stream) {
    if (backend_is(ON_GPU)) CU(cu.MemsetD8Async(ADDRESS(block), value, bytes, stream));
    if (!backend_is(HOST | PINNED)) return;
    for (size_t offset = 0; offset < bytes; offset = next_sample(offset, bytes))
        ((unsigned char *)block)[offset] = value;
}

void check_stamp_at(const char *file, int line, void *block, size_t bytes, unsigned char value) {
    if (backend_is(VIRTUAL)) return;
    if (backend_is(ON_GPU)) CU(cu.CtxSynchronize());
    for (size_t offset = 0; offset < bytes; offset = next_sample(offset, bytes)) {
        unsigned char found;
        if (backend_is(ON_GPU)) CU(cu.MemcpyDtoH(&found, ADDRESS(block) + offset, 1));
        else found = ((unsigned char *)block)[offset];
        if (found != value) fail_at(file, line, "byte %zu is %u, not %u", offset, found, value);
    }
}

bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return ADDRESS(a) < ADDRESS(b) + b_bytes && ADDRESS(b) < ADDRESS(a) + a_bytes;
}

weir_oom last_oom(void) {
    weir_oom oom;
    OK(weir_last_oom(&oom, sizeof oom));
    return oom;
}

weir_oom refused_at(const char *file, int line, weir_pool *pool, size_t bytes, weir_stream stream) {
    void *block = &block;
    weir_status status = weir_pool_alloc(pool, bytes, stream, &block);
    check_status(file, line, "the request", status, WEIR_ERROR_OUT_OF_MEMORY, "\nRemedy:");
    const char *message = weir_last_error();
    check_utf8(message);
    weir_oom oom = last_oom();
    const uint64_t parts[] = {oom.allocated_bytes, oom.stranded_bytes, oom.pending_bytes,
                              oom.graph_bytes,     oom.sibling_bytes,  oom.foreign_bytes,
                              oom.free_bytes};
    uint64_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        check_range(file, line, "a part of the verdict", parts[i], 0, oom.device_bytes);
        sum += parts[i];
    }
    check_equal(file, line, "the sum of the verdict's parts", sum, oom.device_bytes);
    check_equal(file, line, "the block", ADDRESS(block), 0);
    check_equal(file, line, "requested_bytes", oom.requested_bytes, bytes);
    check_range(file, line, "shortfall_bytes", oom.shortfall_bytes, 1, UINT64_MAX);
    check_range(file, line, "the message's lines", count_occurrences(message, "\n") + 1, 2, 12);
    check_contains(file, line, strrchr(message, '\n'), "\nRemedy:", true);
    return oom;
}

weir_pool *new_one_block_pool(void) {
    return new_pool_with("limit=%zu,wait=0", BLOCK);
}

void check_pending_at(const char *file, int line, weir_pool *pool) {
    CUstream other = new_stream();
    uint64_t pending_bytes = refused_at(file, line, pool, BLOCK, other).pending_bytes;
    check_equal(file, line, "pending_bytes", pending_bytes, BLOCK);
    CU(sim.release_all());
    void *block = take_at(file, line, pool, BLOCK, other);
    work_on(block, BLOCK, other);
    give(pool, block, other);
    destroy_stream(other);
}

void check_nobody_waited(void) {
    CHECK_EQ(sim_stats().calls.sync_blocked, 0);
    CHECK_EQ(sim_stats().calls.stream_wait, 0);
}

void order_after(CUstream to, CUstream from) {
    CUevent event;
    CU(cu.EventCreate(&event, 0));
    CU(cu.EventRecord(event, from));
    CU(cu.StreamWaitEvent(to, event, 0));
    CU(cu.EventDestroy(event));
}

void begin_capture(CUstream stream) {
    CU(cu.StreamBeginCapture(stream, CAPTURE_GLOBAL));
}

graph end_capture(CUstream stream) {
    graph graph;
    CU(cu.StreamEndCapture(stream, &graph.captured));
    CU(cu.GraphInstantiate(&graph.executable, graph.captured, 0));
    return graph;
}

graph capture_block(weir_pool *pool, size_t bytes, CUstream stream, void **block) {
    begin_capture(stream);
    void *used = use_briefly(pool, bytes, stream);
    if (block) *block = used;
    return end_capture(stream);
}

void replay(graph graph, CUstream stream) {
    CU(cu.GraphLaunch(graph.executable, stream));
}

void destroy_graph(graph graph) {
    if (graph.executable) CU(cu.GraphExecDestroy(graph.executable));
    if (graph.captured) CU(cu.GraphDestroy(graph.captured));
    if (on_sim()) {
        CU(sim.drain());
    } else {
        CU(cu.CtxSynchronize());
        sleep_ms(25);
    }
}

pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

void *join_thread(pthread_t thread) {
    void *result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return result;
}

void run_threads(size_t count, void *(*body)(void *), void *argument) {
    pthread_t threads[64];
    CHECK_LE(count, COUNT_OF(threads));
    for (size_t i = 0; i < count; i++) threads[i] = start_thread(body, argument);
    for (size_t i = 0; i < count; i++) join_thread(threads[i]);
}
