/* The profiler in other people's processes: captures, a failing driver, fork and exit. */
#include "profiler.h"

static void end_valid_capture(CUstream stream) {
    CUgraph graph;
    CU(cu.StreamEndCapture(stream, &graph));
    CU(cu.GraphDestroy(graph));
}

GPU_TEST(spans_that_touch_a_capture_are_dropped_and_leave_it_valid) {
    CUstream stream;
    CU(cu.StreamCreate(&stream, CU_STREAM_DEFAULT));
    weir_profiler *profiler = started("cuda:0", NULL);
    weir_span around = begin(profiler, "around", stream);
    weir_span into = begin(profiler, "dropped", stream), legacy = begin(profiler, "dropped", NULL);
    CU(cu.StreamBeginCapture(stream, CAPTURE_GLOBAL));
    CHECK_EQ(begin(profiler, "dropped", stream), 0);
    CHECK_EQ(begin(profiler, "dropped", NULL), 0);
    end(profiler, into);
    end(profiler, legacy);
    end_valid_capture(stream);
    end(profiler, around);
    weir_timing timing = timing_of(profiler, "dropped");
    CHECK(timing.count == 0 && timing.dropped == 4);
    CHECK_EQ(timing_of(profiler, "around").count, 1);
    OK(weir_profiler_destroy(profiler));
    CU(cu.StreamDestroy(stream));
}

static void *use_everything(void *stream) {
    weir_profiler *profiler = started("cuda:0", NULL);
    for (int i = 0; i < 500; i++) empty_span(profiler, "a", stream);
    CHECK_EQ(timing_of(profiler, "a").count, 500);
    empty_span(profiler, "a", stream);
    report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    OK(weir_profiler_clear(profiler));
    empty_span(profiler, "a", stream);
    OK(weir_profiler_destroy(profiler));
    return NULL;
}

GPU_TEST(profiling_beside_a_capture_leaves_it_valid) {
    CUstream capturing = new_stream(), beside = new_stream();
    weir_profiler *earlier = started("cuda:0", NULL);
    empty_span(earlier, "before", capturing);
    CU(cu.StreamBeginCapture(capturing, CAPTURE_GLOBAL));
    use_everything(beside);
    join(start_thread(use_everything, beside));
    CHECK_EQ(timing_of(earlier, "before").count, 1);
    int mode = CAPTURE_GLOBAL;
    CU(cu.ThreadExchangeStreamCaptureMode(&mode));
    CHECK_EQ(mode, CAPTURE_GLOBAL);
    end_valid_capture(capturing);
    OK(weir_profiler_destroy(earlier));
}

static bool survives(weir_status status) {
    if (status == WEIR_OK) return true;
    CHECK_EQ(status, WEIR_ERROR_DRIVER);
    CHECK_HAS(weir_last_error(), "failed with");
    return false;
}

/* Says whether the driver's `nth` call was reached. */
static bool run_with_fault(CUstream stream, uint64_t nth, int mode) {
    enum { SPANS = 70 }; /* enough that a begin reads the earlier ones */
    weir_profiler *profiler = started("cuda:0", "memory=1MiB");
    weir_timing timing;
    CU(sim.fail("*", nth, CUDA_ERROR_UNKNOWN, mode));
    uint64_t measured = 0;
    for (int i = 0; i < SPANS; i++) {
        weir_span span;
        bool begun = survives(weir_profiler_begin(profiler, "a", stream, &span));
        CHECK_EQ(span != 0, begun);
        work(stream, US);
        bool ended = survives(weir_profiler_end(profiler, span));
        if (!ended && i % 2) end(profiler, span); /* a failed call may be repeated */
        measured += begun && ended;
    }
    survives(weir_profiler_query(profiler, "a", &timing, sizeof timing));
    bool reached = *sim.last_failed();
    CU(sim.fail(NULL, 0, 0, 0));
    int usual_mode = CAPTURE_GLOBAL; /* which a driver that fails for good cannot be put back in */
    CU(cu.ThreadExchangeStreamCaptureMode(&usual_mode));

    CHECK(span_of(profiler, "a", stream, US));
    timing = timing_of(profiler, "a");
    CHECK_EQ(timing.count, measured + 1);
    CHECK_EQ(timing.dropped, SPANS - measured);
    CHECK_EQ(timing.self_ns, timing.count * US);
    OK(weir_profiler_destroy(profiler));
    CHECK_EQ(sim_stats().live_events, 0);
    return reached;
}

SIM_TEST(whichever_driver_call_fails_every_span_is_measured_or_counted_as_dropped) {
    CUstream stream = new_stream();
    uint64_t nth = 1;
    while (run_with_fault(stream, nth, SIMCUDA_FAIL_ONCE)) {
        run_with_fault(stream, nth, SIMCUDA_FAIL_ALWAYS);
        nth++;
    }
    CHECK_GE(nth, 600);
}

SIM_TEST(after_a_kernel_has_crashed_the_error_is_told_and_the_results_remain) {
    weir_profiler *profiler = started("cuda:0", NULL);
    weir_timing timing;
    span_of(profiler, "a", NULL, US);
    CHECK_EQ(timing_of(profiler, "a").count, 1);
    span_of(profiler, "a", NULL, US);
    CU(sim.fail("cuEventSynchronize", 1, CUDA_ERROR_ILLEGAL_ADDRESS, SIMCUDA_FAIL_CONTEXT));
    FAILS(weir_profiler_query(profiler, "a", &timing, sizeof timing), DRIVER, "ILLEGAL_ADDRESS");
    timing = timing_of(profiler, "a");
    CHECK(timing.count == 1 && timing.dropped == 1);
    OK(weir_profiler_destroy(profiler));
    CU(sim.fail(NULL, 0, 0, 0));
    allow_leaks(); /* a dead context destroys no event */
}

static bool finished;
static weir_profiler *on_host, *on_gpu;
static weir_span open_on_host, open_on_gpu;

static void *keep_busy(void *profiler) {
    for (size_t i = 0; !__atomic_load_n(&finished, __ATOMIC_RELAXED); i++) {
        empty_span(profiler, numbered("busy/", i % 100), NULL);
        if (i % 64 == 0) is_known(profiler, "busy/0");
    }
    return NULL;
}

static void carry_on_in_child(void *unused) {
    (void)unused;
    end(on_host, open_on_host);
    CHECK_EQ(timing_of(on_host, "open").count, 1);
    OK(weir_profiler_clear(on_host));
    empty_span(on_host, "child", NULL);
    CHECK_EQ(merged(on_host, "").count, 1);
    OK(weir_profiler_destroy(on_host));
    OK(weir_profiler_destroy(started("host", "memory=1MiB")));

    weir_span span;
    weir_timing timing;
    weir_profiler *another;
    char *text;
    FAILS(weir_profiler_begin(on_gpu, "a", NULL, &span), UNAVAILABLE, "fork");
    FAILS(weir_profiler_end(on_gpu, open_on_gpu), UNAVAILABLE, "fork");
    FAILS(weir_profiler_start(on_gpu), UNAVAILABLE, "fork");
    FAILS(weir_profiler_stop(on_gpu), UNAVAILABLE, "fork");
    FAILS(weir_profiler_clear(on_gpu), UNAVAILABLE, "fork");
    FAILS(weir_profiler_query(on_gpu, "a", &timing, sizeof timing), UNAVAILABLE, "fork");
    FAILS(weir_profiler_report(on_gpu, WEIR_FORMAT_TEXT, &text), UNAVAILABLE, "fork");
    FAILS(weir_profiler_create("cuda:0", NULL, &another), UNAVAILABLE, "fork");
    OK(weir_profiler_destroy(on_gpu));
    CHECK_EQ(sim.forked_calls(), 0);
}

SIM_TEST(a_fork_with_other_threads_inside_leaves_the_child_its_host_profilers) {
    on_host = started("host", NULL);
    on_gpu = started("cuda:0", NULL);
    open_on_host = begin(on_host, "open", NULL);
    open_on_gpu = begin(on_gpu, "open", NULL);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) threads[i] = start_thread(keep_busy, i ? on_host : on_gpu);
    for (int i = 0; i < 20; i++) run_in_child(carry_on_in_child, NULL);
    __atomic_store_n(&finished, true, __ATOMIC_RELAXED);
    for (int i = 0; i < 3; i++) join(threads[i]);
    OK(weir_profiler_destroy(on_host));
    OK(weir_profiler_destroy(on_gpu));
}

static void report_after_the_driver_has_gone(void) {
    weir_span span;
    FAILS(weir_profiler_end(on_gpu, open_on_gpu), UNAVAILABLE, "exiting");
    FAILS(weir_profiler_begin(on_gpu, "a", NULL, &span), UNAVAILABLE, "exiting");
    weir_timing timing = timing_of(on_gpu, "a");
    CHECK(timing.count == 1 && timing.dropped == 3);
    CHECK_HAS(report_of(on_gpu, WEIR_FORMAT_CHROME_TRACE), "\"a\"");
    OK(weir_profiler_destroy(on_gpu));
}

static void exit_with_spans_in_flight(void *unused) {
    (void)unused;
    atexit(report_after_the_driver_has_gone);
    setenv("SIMCUDA_TEARDOWN", "1", 1);
    need_sim();
    on_gpu = started("cuda:0", NULL);
    span_of(on_gpu, "a", NULL, US);
    CHECK_EQ(timing_of(on_gpu, "a").count, 1);
    span_of(on_gpu, "a", NULL, US);
    open_on_gpu = begin(on_gpu, "a", NULL);
}

TEST(an_exit_handler_can_report_and_destroy_after_the_driver_has_shut_down) {
    run_in_child(exit_with_spans_in_flight, NULL);
}

static void time_while_the_thread_exits(void *profiler) {
    empty_span(profiler, "late", NULL);
}

static void *leave_a_destructor(void *key) {
    empty_span(on_host, "early", NULL);
    pthread_setspecific(*(pthread_key_t *)key, on_host);
    return NULL;
}

TEST(an_exiting_thread_can_time_spans) {
    pthread_key_t key;
    CHECK_EQ(pthread_key_create(&key, time_while_the_thread_exits), 0);
    on_host = started("host", "memory=1MiB");
    for (int i = 0; i < 100; i++) join(start_thread(leave_a_destructor, &key));
    CHECK_EQ(timing_of(on_host, "late").count, 100);
    OK(weir_profiler_destroy(on_host));
}
