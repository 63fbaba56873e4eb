/* Eight threads on sixteen streams and two pools that are short of memory, under the simulator's
 * race detector. $SEED picks the calls; the threads' order is the scheduler's. The test goes on in
 * rounds, each with new threads, until it has made $CALLS calls and run for $DURATION seconds. */
#include <inttypes.h>
#include <time.h>

#include "long_run.h"
#include "stress_worker.h"

#define PROCESS_LIMIT (112 * MiB)
#define CALLS_PER_ROUND 100000
/* The tables grow to the most that was ever in use at once. After these rounds, a new record is
 * rare and small. */
#define WARM_ROUNDS 50

static void check_at_rest(const workload *load) {
    if (sim.violations() > 0) FAIL("seed %" PRIu64 ": %s", load->seed, sim.last_violation());
    check_books();
    CHECK_LE(sim_stats().peak_physical_bytes, PROCESS_LIMIT);
    weir_stats gpu = device_stats("cuda:0"), pinned = device_stats("pinned:0");
    CHECK_EQ(gpu.peak_reserved_bytes, sim_stats().peak_physical_bytes);
    CHECK_EQ(gpu.allocated_bytes + pinned.allocated_bytes, 0);
    CHECK_EQ(gpu.alloc_count + pinned.alloc_count, load->allocs);
    CHECK_EQ(gpu.free_count + pinned.free_count, load->allocs);
    CHECK_EQ(gpu.oom_count + pinned.oom_count, load->ooms);
    for (size_t i = 0; i < POOLS; i++)
        CHECK_LE(pool_stats(load->pools[i]).peak_reserved_bytes, load->limits[i]);
    weir_timing timing;
    OK(weir_profiler_query(load->profiler, "step", &timing, sizeof timing));
    CHECK_EQ(timing.count + timing.dropped, load->spans);
}

/* With the pools trimmed, since pinned memory is the heap's here. */
static size_t heap_at_rest(const workload *load) {
    CU(sim.drain());
    for (size_t i = 0; i < POOLS; i++) OK(weir_pool_trim(load->pools[i], 0));
    return heap_bytes();
}

static void stress(bool has_graphs, bool synchronises) {
    setenv("WEIR_GPU_LIMIT", "112MiB", 1);
    workload load = {.limits = {80 * MiB, 64 * MiB}, .has_graphs = has_graphs};
    load.synchronises = synchronises;
    load.seed = setting("SEED", 1), load.calls_per_thread = CALLS_PER_ROUND / THREADS;
    load.context = use_gpu(0);
    /* One request in trouble waits for a while, and one gives up at once. */
    load.pools[0] = new_pool_on("cuda:0", "limit=80MiB,wait=0.0002");
    load.pools[1] = new_pool_with("limit=64MiB,wait=0");
    OK(weir_profiler_create("cuda:0", "memory=1MiB", &load.profiler));
    OK(weir_profiler_start(load.profiler));

    const uint64_t calls = setting("CALLS", CALLS_PER_ROUND), seconds = setting("DURATION", 0);
    const time_t began = time(NULL);
    size_t warm_heap = 0;
    for (unsigned round = 1; load.calls < calls || time(NULL) < began + (time_t)seconds; round++) {
        extend_timeout(2);
        run_threads(THREADS, run_worker, &load);
        empty_mailbox();
        CU(sim.release_all());
        check_at_rest(&load);
        if (round % WARM_ROUNDS != 0) continue;
        const size_t heap = heap_at_rest(&load);
        if (round == WARM_ROUNDS) warm_heap = heap;
        printf("%5ld s %10" PRIu64 " calls, heap %zu KiB, resident %zu KiB\n",
               (long)(time(NULL) - began), load.calls, heap / KiB, resident_bytes() / KiB);
        fflush(stdout);
        CHECK_LE(heap, warm_heap + MiB);
    }
    CHECK(load.allocs > load.ooms && (load.graphs > 0) == has_graphs);
    report_count("calls", load.calls);
    report_count("blocks", load.allocs);
    report_count("refusals", load.ooms);
    report_count("graphs", load.graphs);

    heap_at_rest(&load);
    for (size_t i = 0; i < POOLS; i++) {
        use_briefly(load.pools[i], load.limits[i], NULL);
        DESTROY(load.pools[i]);
    }
    OK(weir_profiler_destroy(load.profiler));
}

/* The first pool is mapped, and the second is of the test's backend. */
SIM_POOL_TEST(with_graphs, WITH_DRIVER) {
    stress(true, false);
}

SIM_POOL_TEST(with_both_rules_and_frees_on_any_stream, ON_GPU) {
    stress(false, true);
}

SIM_POOL_TEST(with_both_rules_and_announced_captures, WITH_DRIVER) {
    stress(true, true);
}
