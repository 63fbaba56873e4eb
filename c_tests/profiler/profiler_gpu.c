/* Device time, against the known durations of the simulator's kernels. */
#include <semaphore.h>

#include "profiler.h"

SIM_TEST(figures_match_the_kernels_durations) {
    CUstream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, new_stream()};
    weir_profiler *profiler = started("cuda:0", NULL);
    for (uint64_t i = 1; i <= 1000; i++) {
        span_of(profiler, "ramp", streams[i % 4], i * US + 1);
        work(streams[i % 4], 5 * MS);
    }
    weir_timing timing = timing_of(profiler, "ramp");
    CHECK(timing.count == 1000 && timing.dropped == 0);
    CHECK_EQ(timing.total_ns, 500500 * US + 1000);
    CHECK_EQ(timing.self_ns, timing.total_ns);
    CHECK(timing.min_ns == 1001 && timing.max_ns == 1000001 && timing.mean_ns == 500501);
    CHECK_IN(timing.p50_ns, 500 * 970, 500 * 1030);
    CHECK_IN(timing.p90_ns, 900 * 970, 900 * 1030);
    CHECK_IN(timing.p99_ns, 990 * 970, timing.max_ns);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(a_prefix_merges_the_spans_and_not_the_figures) {
    weir_profiler *profiler = started("cuda", NULL);
    for (int i = 0; i < 98; i++) span_of(profiler, "op/fast", NULL, 100);
    for (int i = 0; i < 2; i++) span_of(profiler, "op/slow", NULL, 8 * MS);
    span_of(profiler, "unrelated", NULL, 1);
    weir_timing timing = merged(profiler, "op/");
    CHECK(timing.count == 100 && timing.min_ns == 100 && timing.max_ns == 8 * MS);
    CHECK_EQ(timing.mean_ns, 160098);
    CHECK_IN(timing.p90_ns, 100, 103);
    CHECK_IN(timing.p99_ns, 7760 * US, 8 * MS);
    OK(weir_profiler_destroy(profiler));
}

/* pytorch#130730 */
SIM_TEST(nested_spans_are_not_counted_twice) {
    weir_profiler *profiler = started("cuda:0", NULL);
    weir_span outer = begin(profiler, "outer", NULL);
    span_of(profiler, "a", CU_STREAM_LEGACY, 2 * MS);
    span_of(profiler, "b", NULL, 3 * MS);
    end(profiler, outer);
    CHECK_EQ(timing_of(profiler, "outer").total_ns, 5 * MS);
    CHECK_EQ(timing_of(profiler, "outer").self_ns, 0);
    CHECK_EQ(merged(profiler, "").self_ns, 5 * MS);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(self_time_leaves_out_the_union_of_inner_spans_on_its_stream) {
    CUstream stream = new_stream(), other = new_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    weir_span outer = begin(profiler, "outer", stream);
    work(stream, 1 * US);
    weir_span a = begin(profiler, "a", stream);
    work(stream, 2 * US);
    weir_span b = begin(profiler, "b", stream);
    work(stream, 4 * US);
    end(profiler, a);
    work(stream, 8 * US);
    end(profiler, b);
    weir_span straddling = begin(profiler, "straddling", stream);
    work(stream, 16 * US);
    span_of(profiler, "elsewhere", other, 32 * US);
    end(profiler, outer);
    work(stream, 64 * US);
    end(profiler, straddling);
    CHECK_EQ(timing_of(profiler, "outer").self_ns, 17 * US);
    CHECK_EQ(timing_of(profiler, "a").self_ns, 6 * US);
    CHECK_EQ(timing_of(profiler, "b").self_ns, 12 * US);
    CHECK_EQ(merged(profiler, "").self_ns, (17 + 6 + 12 + 80 + 32) * US);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(times_stay_exact_after_days) {
    CUstream one = new_stream(), two = new_stream();
    CUevent handover;
    CU(cu.EventCreate(&handover, 0));
    weir_profiler *profiler = started("cuda:0", NULL);
    span_of(profiler, "start", one, 10);
    span_of(profiler, "start", two, 7777);
    CHECK_EQ(timing_of(profiler, "start").count, 2);
    work(one, 30 * DAY + 12345);
    weir_span outer = begin(profiler, "outer", one);
    span_of(profiler, "first", one, 1001);
    span_of(profiler, "second", one, 2002);
    end(profiler, outer);
    CU(cu.EventRecord(handover, one));
    CU(cu.StreamWaitEvent(two, handover, 0));
    work(two, 123456789); /* more than a step of an f32 by now */
    span_of(profiler, "third", two, 3003);

    CHECK_EQ(timing_of(profiler, "outer").total_ns, 3003);
    CHECK_EQ(timing_of(profiler, "outer").self_ns, 0);
    CHECK_EQ(timing_of(profiler, "third").total_ns, 3003);
    const char *trace = report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    uint64_t first = slice_begin_ns(trace, "first");
    CHECK_IN(first, 30 * DAY - 500 * MS, 30 * DAY + 500 * MS);
    CHECK_EQ(slice_begin_ns(trace, "second") - first, 1001);
    CHECK_IN(slice_begin_ns(trace, "third") - first, 123459792 - 10, 123459792 + 10);
    OK(weir_profiler_destroy(profiler));
    CU(cu.EventDestroy(handover));
}

SIM_TEST(a_span_costs_two_records_and_a_few_other_calls) {
    enum { SPANS = 20000 };
    CUstream streams[] = {NULL, new_stream()};
    weir_profiler *profiler = started("cuda:0", NULL);
    for (size_t s = 0; s < COUNT_OF(streams); s++) {
        CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
        for (int i = 0; i < SPANS; i++) span_of(profiler, "a", streams[s], US);
        simcuda_stats stats = sim_stats();
        CHECK_EQ(stats.calls.event_record, 2 * SPANS);
        CHECK_LE(stats.calls.total, 19 * SPANS / 2);
        CHECK_EQ(stats.calls.sync, 0);
        CHECK_LE(stats.live_events, 300);
    }
    OK(weir_profiler_stop(profiler));
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    span_of(profiler, "a", NULL, US);
    CHECK_EQ(sim_stats().calls.total, 0);
    CHECK_EQ(timing_of(profiler, "a").total_ns, 2 * SPANS * US);
    OK(weir_profiler_destroy(profiler));
}

static uint64_t queue_spans(weir_profiler *profiler, const char *name, CUstream stream, int spans) {
    uint64_t measured = 0;
    for (int i = 0; i < spans; i++) measured += span_of(profiler, name, stream, US);
    return measured;
}

SIM_TEST(a_stalled_stream_makes_nobody_wait_and_costs_others_no_spans) {
    CUstream stalled = new_held_stream(), deep = new_held_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    uint64_t measured = queue_spans(profiler, "stalled", stalled, 30000);
    CHECK_IN(measured, 8192, 29999);
    CHECK_EQ(queue_spans(profiler, "deep", deep, 8192), 8192);
    CHECK_EQ(queue_spans(profiler, "free", new_stream(), 10000), 10000);
    CHECK_EQ(sim_stats().calls.sync, 0);

    CU(sim.release(stalled));
    CHECK_EQ(queue_spans(profiler, "resumed", stalled, 100), 100);
    weir_timing timing = timing_of(profiler, "stalled");
    CHECK(timing.count == measured && timing.dropped == 30000 - measured);
    CHECK_EQ(timing.total_ns, measured * US);
    CHECK_EQ(timing_of(profiler, "deep").count, 8192);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(many_stalled_streams_leave_room_for_one_that_runs) {
    weir_profiler *profiler = started("cuda:0", "memory=1MiB");
    for (int i = 0; i < 40; i++) queue_spans(profiler, "stalled", new_held_stream(), 600);
    CHECK_EQ(queue_spans(profiler, "free", new_stream(), 3000), 3000);
    OK(weir_profiler_destroy(profiler));
    CHECK_EQ(sim_stats().calls.sync, 0);
}

SIM_TEST(finished_spans_of_streams_that_fell_silent_make_way) {
    weir_profiler *profiler = started("cuda:0", "memory=1MiB");
    for (int i = 0; i < 12; i++) span_of(profiler, "idle", new_stream(), US);
    for (int i = 0; i < 30; i++) {
        CUstream stream = new_held_stream();
        CHECK_EQ(queue_spans(profiler, "burst", stream, 512), 512);
        CU(sim.release(stream));
    }
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(a_hundred_streams_in_turn_cost_a_few_calls_a_span) {
    static CUstream streams[100];
    for (size_t i = 0; i < COUNT_OF(streams); i++) streams[i] = new_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    for (size_t i = 0; i < 50000; i++) span_of(profiler, "a", streams[i % 100], US);
    CHECK_EQ(timing_of(profiler, "a").total_ns, 50000 * US);
    CHECK_LE(sim_stats().calls.total, 10 * 50000);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(short_lived_streams_share_a_handle_but_not_a_track_and_leave_nothing) {
    weir_profiler *profiler = started("cuda:0", "memory=1MiB");
    for (uint64_t i = 0; i < 5000; i++) {
        CUstream stream = new_stream();
        CHECK(span_of(profiler, "brief", stream, US));
        work(stream, i);
        destroy_stream(stream);
    }
    CHECK_LE(sim_stats().live_events, 400);
    CHECK_EQ(timing_of(profiler, "brief").self_ns, 5000 * US);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(a_clear_waits_for_nothing_and_forgets_what_is_in_flight) {
    CUstream stream = new_held_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    queue_spans(profiler, "old", stream, 100);
    OK(weir_profiler_clear(profiler));
    CHECK(!is_known(profiler, "old"));
    CHECK_EQ(sim_stats().calls.sync, 0);
    span_of(profiler, "new", stream, 7 * US);
    CHECK_EQ(merged(profiler, "").total_ns, 7 * US);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(a_query_does_not_wait_for_a_span_that_has_not_ended) {
    CUstream stream = new_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    span_of(profiler, "done", stream, US);
    CU(sim.hold(stream));
    weir_span open = begin(profiler, "open", stream);
    work(stream, 2 * US);
    CHECK_EQ(merged(profiler, "").count, 1);
    CHECK_EQ(sim_stats().calls.sync_blocked, 0);
    end(profiler, open);
    CHECK_EQ(timing_of(profiler, "open").total_ns, 2 * US);
    OK(weir_profiler_destroy(profiler));
}

static void wait_at_gate(void *gate) {
    while (sem_wait(gate) != 0) {}
}

static void *query_gated(void *profiler) {
    is_known(profiler, "gated");
    return NULL;
}

SIM_TEST(a_waiting_query_holds_up_no_other_thread) {
    CUstream gated = new_stream(), other = new_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    sem_t gate;
    sem_init(&gate, 0, 0);
    CU(cu.LaunchHostFunc(gated, wait_at_gate, &gate));
    span_of(profiler, "gated", gated, US);
    pthread_t querying = start_thread(query_gated, profiler);
    while (sim_stats().calls.sync_blocked == 0) sleep_ms(1);

    CHECK(span_of(profiler, "gated", gated, US));
    OK(weir_profiler_clear(profiler));
    CHECK_EQ(queue_spans(profiler, "other", other, 1000), 1000);
    CHECK_EQ(merged(profiler, "").count, 1000);
    sem_post(&gate);
    join(querying);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(another_thread_may_end_a_span_but_not_on_the_per_thread_stream) {
    weir_profiler *profiler = started("cuda:0", NULL);
    weir_span outer = begin(profiler, "outer", CU_STREAM_PER_THREAD);
    weir_span lost = begin(profiler, "lost", CU_STREAM_PER_THREAD);
    span_of(profiler, "inner", CU_STREAM_PER_THREAD, 3 * US);
    work(CU_STREAM_PER_THREAD, US);
    end_on_another_thread(profiler, lost);
    end(profiler, outer);
    weir_span shared = begin(profiler, "shared", NULL);
    work(NULL, 5 * US);
    end_on_another_thread(profiler, shared);

    weir_timing timing = timing_of(profiler, "lost");
    CHECK(timing.count == 0 && timing.dropped == 1);
    CHECK_EQ(timing_of(profiler, "outer").self_ns, US);
    CHECK_EQ(timing_of(profiler, "shared").total_ns, 5 * US);
    OK(weir_profiler_destroy(profiler));
}

TEST(timing_one_gpu_leaves_the_other_and_the_threads_context_alone) {
    load_sim();
    weir_profiler *profiler = started("cuda:1", NULL);
    CUcontext current;
    empty_span(profiler, "a", NULL);
    CHECK_EQ(timing_of(profiler, "a").count, 1);
    CU(cu.CtxGetCurrent(&current));
    CHECK(current == NULL && sim.contexts(0) == 0);

    CUcontext first = use_gpu(0);
    weir_span span = begin(profiler, "b", NULL);
    work(NULL, MS);
    end(profiler, span);
    CHECK_EQ(timing_of(profiler, "b").total_ns, 0);
    FAILS(weir_profiler_begin(profiler, "c", new_stream(), &span), INVALID_ARGUMENT, "GPU 0");
    CHECK(!is_known(profiler, "c"));
    CU(cu.CtxGetCurrent(&current));
    CHECK(current == first);
    OK(weir_profiler_destroy(profiler));
    FAILS(weir_profiler_create("cuda:9", NULL, &profiler), UNAVAILABLE, "GPU 9");
}
