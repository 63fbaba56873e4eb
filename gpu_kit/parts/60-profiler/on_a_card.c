/* The profiler against real kernels of known length, and against the real CUPTI. */
#include <time.h>

#include "../../../c_tests/profiler/profiler.h"

#define KERNEL "kernel/spin(unsigned long)"
/* Some cards' clocks tick only once in a microsecond, and a launch takes a few. */
#define SLACK (50 * US)

static int (*launch_kernel)(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned,
                            unsigned, unsigned shared_bytes, CUstream, void **arguments, void **);
static void *kernel;

static void spin(CUstream stream, uint64_t ns) {
    void *arguments[] = {&ns};
    CU(launch_kernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

static CUstream warm_stream(void) {
    int (*load)(void **module, const void *image), (*find)(void **, void *module, const char *);
    driver_symbol("cuModuleLoadData", &load);
    driver_symbol("cuModuleGetFunction", &find);
    driver_symbol("cuLaunchKernel", &launch_kernel);
    void *module;
    char *ptx = read_file(program_path("spin.ptx"));
    CU(load(&module, ptx));
    free(ptx);
    CU(find(&kernel, module, "_Z4spinm"));
    CUstream stream = new_stream();
    spin(stream, 10 * MS);
    CU(cu.StreamSynchronize(stream));
    return stream;
}

static void spin_in_span(weir_profiler *profiler, CUstream stream, uint64_t ns) {
    weir_span span = begin(profiler, "span", stream);
    spin(stream, ns);
    end(profiler, span);
}

static weir_profiler *tracing_kernels(void) {
    weir_profiler *profiler;
    if (weir_profiler_create("cuda:0", "kernels=on", &profiler) == WEIR_ERROR_UNAVAILABLE)
        skip(weir_last_error());
    if (!profiler) FAIL("%s", weir_last_error());
    OK(weir_profiler_start(profiler));
    return profiler;
}

static void show(weir_profiler *profiler) {
    puts(report_of(profiler, WEIR_FORMAT_TEXT));
    fflush(stdout);
}

GPU_TEST(spans_match_kernels_of_known_length) {
    CUstream stream = warm_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    for (int i = 0; i < 300; i++) spin_in_span(profiler, stream, MS);
    show(profiler);
    weir_timing timing = timing_of(profiler, "span");
    CHECK(timing.count == 300 && timing.dropped == 0);
    CHECK_IN(timing.min_ns, MS - SLACK, MS + SLACK);
    OK(weir_profiler_destroy(profiler));
}

GPU_TEST(kernels_are_timed_without_spans_or_a_synchronisation) {
    CUstream stream = warm_stream();
    for (int round = 0; round < 2; round++) { /* CUPTI is left, and taken again */
        weir_profiler *profiler = tracing_kernels();
        for (int i = 0; i < 20; i++) spin(stream, 5 * MS);
        OK(weir_profiler_clear(profiler));
        for (int i = 0; i < 200; i++) spin(stream, MS);
        OK(weir_profiler_stop(profiler));
        spin(stream, 5 * MS);
        show(profiler);
        weir_timing timing = timing_of(profiler, KERNEL);
        CHECK(timing.count == 200 && timing.dropped == 0);
        CHECK_IN(timing.min_ns, MS - SLACK, MS + SLACK);
        OK(weir_profiler_destroy(profiler));
    }
}

GPU_TEST(a_kernel_lies_within_its_span_in_the_trace) {
    CUstream stream = warm_stream();
    weir_profiler *profiler = tracing_kernels();
    spin_in_span(profiler, stream, 5 * MS);
    const char *trace = report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    int64_t lead_ns = (int64_t)(slice_begin_ns(trace, KERNEL) - slice_begin_ns(trace, "span"));
    int64_t room_ns = (int64_t)(timing_of(profiler, "span").total_ns - 5 * MS);
    printf("the kernel starts %lld ns into its span\n", (long long)lead_ns);
    fflush(stdout);
    /* The simulated driver and CUPTI keep separate clocks. */
    if (!on_sim()) CHECK(lead_ns > -(int64_t)SLACK && lead_ns < room_ns + (int64_t)SLACK);
    OK(weir_profiler_destroy(profiler));
}

GPU_TEST(a_query_in_a_capture_leaves_it_valid_and_replays_are_timed) {
    CUstream stream = warm_stream();
    weir_profiler *profiler = tracing_kernels();
    CUgraph graph;
    CUgraphExec executable;
    spin_in_span(profiler, stream, MS);
    CU(cu.StreamBeginCapture(stream, CAPTURE_GLOBAL));
    spin_in_span(profiler, stream, MS);
    report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    CU(cu.StreamEndCapture(stream, &graph));
    CU(cu.GraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 10; i++) CU(cu.GraphLaunch(executable, stream));
    CU(cu.StreamSynchronize(stream));
    show(profiler);
    CHECK_EQ(timing_of(profiler, "span").dropped, 1);
    /* The simulated CUPTI does not see replays. */
    CHECK_EQ(timing_of(profiler, KERNEL).count, on_sim() ? 1 : 11);
    CU(cu.GraphExecDestroy(executable));
    CU(cu.GraphDestroy(graph));
    OK(weir_profiler_destroy(profiler));
}

enum { FLOOD = 100000 };

static void flood(const char *what, weir_profiler *spans, CUstream stream) {
    struct timespec start, finish;
    size_t before = resident_bytes();
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < FLOOD; i++) {
        if (spans) spin_in_span(spans, stream, 0);
        else spin(stream, 0);
    }
    CU(cu.StreamSynchronize(stream));
    clock_gettime(CLOCK_MONOTONIC, &finish);
    double ns = (double)(finish.tv_sec - start.tv_sec) * 1e9;
    ns += (double)(finish.tv_nsec - start.tv_nsec);
    printf("an empty kernel %-14s %6.2f us; resident memory grew by %.1f MiB\n", what,
           ns / FLOOD / 1e3, ((double)resident_bytes() - (double)before) / MiB);
}

GPU_TEST(a_flood_of_launches_is_counted_and_its_cost_printed) {
    CUstream stream = warm_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    flood("alone:", NULL, stream);
    flood("in a span:", profiler, stream);
    CHECK_EQ(timing_of(profiler, "span").count, FLOOD);
    OK(weir_profiler_destroy(profiler));

    profiler = tracing_kernels();
    flood("kernels=on:", NULL, stream);
    show(profiler);
    weir_timing all = merged(profiler, "kernel/");
    CHECK_EQ(all.count + all.dropped, FLOOD);
    OK(weir_profiler_destroy(profiler));
    flood("afterwards:", NULL, stream);
}
