/* What the profiler costs in memory and time: `make bench-profiler`. GPU spans run on the
 * simulated driver. Each case has a process of its own, and prints its figure beside its target. */
#include <time.h>

#include "../../c_tests/profiler/profiler.h"

static void print(const char *what, double figure, const char *unit, const char *relation,
                  double target) {
    bool holds = *relation == '<' ? figure <= target : figure >= target;
    printf("%-58s %9.3f %-5s (%s= %g)\n", what, figure, unit, relation, target);
    fflush(stdout);
    if (!holds) FAIL("the target is missed");
}

/* ---- Memory ---- */

static double resident_mib(void) {
    return (double)resident_bytes() / MiB;
}

static void stays_flat(const char *what, const char *device, CUstream stream, uint64_t spans) {
    enum { WARM_UP = 1000 };
    extend_timeout(20);
    weir_profiler *profiler = started(device, NULL);
    double before = 0;
    for (uint64_t i = 0; i < spans; i++) {
        if (i == WARM_UP) before = resident_mib();
        if (stream) span_of(profiler, "launch", stream, US);
        else empty_span(profiler, "launch", NULL);
    }
    weir_timing timing = timing_of(profiler, "launch");
    CHECK(timing.count == spans && timing.dropped == 0);
    if (stream) CHECK_EQ(timing.total_ns, spans * US);
    print(what, resident_mib() - before, "MiB", "<", 1);
    OK(weir_profiler_destroy(profiler));
}

TEST(host_spans) {
    stays_flat("growth over 100 million host spans", "host", NULL, 100000000);
}

SIM_TEST(gpu_spans) {
    stays_flat("growth over 10 million GPU spans", "cuda:0", new_stream(), 10000000);
    simcuda_calls calls = sim_stats().calls;
    print("event records in a GPU span", (double)calls.event_record / 1e7, "", "<", 2);
    print("other driver calls", (double)(calls.total - calls.event_record) / 1e7, "", "<", 8);
}

/* `memory=` leaves out the driver's memory. This finds how much that is, by doubling its events. */
static double drivers_events_mib(void) {
    double before = resident_mib();
    CUevent event;
    for (uint64_t left = sim_stats().live_events; left > 0; left--) CU(cu.EventCreate(&event, 0));
    allow_leaks();
    return resident_mib() - before;
}

static void stays_within(const char *what, const char *device, CUstream stream, int mib) {
    enum { SPANS = 1000000 };
    char options[32], title[80], name[1025];
    snprintf(options, sizeof options, "memory=%dMiB", mib);
    snprintf(title, sizeof title, "%s, %s", what, options);
    memset(name, 'x', sizeof name - 1);
    name[sizeof name - 1] = 0;
    extend_timeout(20);

    weir_profiler *profiler = started(device, "memory=1MiB"); /* brings in the library's code */
    empty_span(profiler, name, NULL);
    merged(profiler, "");
    double before = resident_mib();
    weir_profiler *measured = started(device, options);
    for (size_t i = 0; i < SPANS; i++) {
        memcpy(name, numbered("", 1000000 + i), 7);
        empty_span(measured, name, stream);
    }
    weir_timing timing = merged(measured, "");
    CHECK_EQ(timing.count + timing.dropped, SPANS);
    CHECK_EQ(timing.dropped > 0, stream != NULL);
    double growth = resident_mib() - before;
    print(title, growth - (stream ? drivers_events_mib() : 0), "MiB", "<", mib);
    OK(weir_profiler_destroy(measured));
    OK(weir_profiler_destroy(profiler));
}

TEST(names) {
    stays_within("a million names of 1 KiB", "host", NULL, 16);
}

TEST(names_in_little_memory) {
    stays_within("a million names of 1 KiB", "host", NULL, 1);
}

SIM_TEST(stalled) {
    stays_within("the same on a stalled stream", "cuda:0", new_held_stream(), 16);
}

SIM_TEST(stalled_in_little_memory) {
    stays_within("the same on a stalled stream", "cuda:0", new_held_stream(), 1);
}

/* ---- Time: the best of several rounds, in the thread's own CPU time ---- */

enum { ROUNDS = 15, REPEATS = 400000 };

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double two_clock_calls_ns(void) {
    struct timespec now;
    double start = cpu_ns();
    for (int i = 0; i < REPEATS; i++) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        clock_gettime(CLOCK_MONOTONIC, &now);
    }
    return (cpu_ns() - start) / REPEATS;
}

static double span_ns(weir_profiler *profiler) {
    static const char *const names[] = {"forward/attention", "forward/mlp", "backward", "update"};
    weir_span span;
    weir_status failed = WEIR_OK;
    double start = cpu_ns();
    for (int i = 0; i < REPEATS; i++) {
        failed |= weir_profiler_begin(profiler, names[i % 4], NULL, &span);
        failed |= weir_profiler_end(profiler, span);
    }
    CHECK(!failed);
    return (cpu_ns() - start) / REPEATS;
}

static double least(double a, double b) {
    return a < b ? a : b;
}

TEST(host_span_time) {
    weir_profiler *running = started("host", NULL), *stopped;
    OK(weir_profiler_create("host", NULL, &stopped));
    double bare = 1e9, on = 1e9, off = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        bare = least(bare, two_clock_calls_ns());
        on = least(on, span_ns(running));
        off = least(off, span_ns(stopped));
    }
    printf("two clock_gettime calls %.1f ns, a span %.1f ns, stopped %.1f ns\n", bare, on, off);
    print("a host span / two clock_gettime calls", on / bare, "", "<", 2);
    print("the same when stopped", off / bare, "", "<", 0.2);
}

/* CPU time would hide a thread that sleeps on a lock, so threads are compared in wall time. */
static pthread_barrier_t together;

static void *time_spans(void *profiler) {
    pthread_barrier_wait(&together);
    span_ns(profiler);
    return NULL;
}

static double wall_seconds_of(weir_profiler *profiler, unsigned threads) {
    struct timespec start, finish;
    pthread_t workers[2];
    pthread_barrier_init(&together, NULL, threads);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (unsigned i = 0; i < threads; i++) workers[i] = start_thread(time_spans, profiler);
    for (unsigned i = 0; i < threads; i++) join(workers[i]);
    clock_gettime(CLOCK_MONOTONIC, &finish);
    pthread_barrier_destroy(&together);
    return (double)(finish.tv_sec - start.tv_sec) + (double)(finish.tv_nsec - start.tv_nsec) / 1e9;
}

TEST(two_threads) {
    weir_profiler *profiler = started("host", NULL);
    double alone = 1e9, beside_another = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        alone = least(alone, wall_seconds_of(profiler, 1));
        beside_another = least(beside_another, wall_seconds_of(profiler, 2));
    }
    CHECK_EQ(merged(profiler, "").count, 3 * ROUNDS * REPEATS);
    print("a thread's speed beside another / alone", alone / beside_another, "", ">", 0.5);
}
