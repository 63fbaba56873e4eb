/* kernels=on, against the simulated CUPTI. */
#include <dlfcn.h>
#include <sched.h>
#include <time.h>

#include "profiler.h"
#include "../../sim/cupti/simcupti.h"

#define CONTROLS(X) X(launch) X(hold) X(idle) X(pause_worker) X(fail) X(get_state)

static struct {
#define MEMBER(name) __typeof__(simcupti_##name) *name;
    CONTROLS(MEMBER)
} cupti;

static void *library;

static void cupti_symbol(const char *name, void *function) {
    void *symbol = dlsym(library, name);
    CHECK(symbol != NULL);
    memcpy(function, &symbol, sizeof symbol);
}

static void open_cupti(const char *path) {
    load_sim();
    if (!(library = dlopen(path, RTLD_NOW))) skip("needs the simulated CUPTI");
}

static void bind_controls(void) {
#define BIND(name) cupti_symbol("simcupti_" #name, &cupti.name);
    CONTROLS(BIND)
}

/* Weir then finds it among the libraries that the process has loaded. */
static void load_cupti(void) {
    open_cupti(program_path("simcupti/libcupti.so.13"));
    bind_controls();
}

static void launch(const char *symbol, uint64_t ns) {
    cupti.launch(0, 7, symbol, ns);
}

static void times_kernels_and_leaves_cupti_free(void) {
    weir_profiler *profiler = started("cuda:0", "kernels=on");
    for (uint64_t i = 1; i <= 400; i++) launch("_Z4fillIfEvPT_m", i * US);
    launch("plain_c_kernel", 5 * US);
    launch(NULL, US);
    cupti.launch(1, 7, "on_another_gpu", MS);
    weir_timing fill = timing_of(profiler, "kernel/void fill<float>(float*, unsigned long)");
    CHECK(fill.count == 400 && fill.min_ns == US && fill.max_ns == 400 * US);
    CHECK(fill.total_ns == 80200 * US && fill.self_ns == fill.total_ns);
    CHECK_EQ(timing_of(profiler, "kernel/plain_c_kernel").total_ns, 5 * US);
    CHECK_EQ(merged(profiler, "kernel/").count, 402);

    cupti.hold(true);
    launch("unfinished", US);
    OK(weir_profiler_destroy(profiler));
    simcupti_state state = cupti.get_state();
    CHECK(!state.subscribed && !state.enabled && state.bytes_lent == 0);
    cupti.hold(false);
}

TEST(cupti_13_is_found_on_the_library_path_and_called_after_the_driver) {
    const char *path = getenv("LD_LIBRARY_PATH");
    char longer[8192];
    if (!path || !strstr(path, "simcupti")) {
        snprintf(longer, sizeof longer, "%s:%s", program_path("simcupti"), path ? path : "");
        restart_with("LD_LIBRARY_PATH", longer);
    }
    load_sim();
    weir_profiler *profiler;
    OK(weir_profiler_create("cuda:0", "kernels=on", &profiler));
    OK(weir_profiler_destroy(profiler));
    CHECK((library = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD)) != NULL);
    bind_controls();
    times_kernels_and_leaves_cupti_free();
}

TEST(cupti_12_serves_if_the_process_has_it) {
    open_cupti(program_path("simcupti/libcupti.so.12"));
    bind_controls();
    times_kernels_and_leaves_cupti_free();
    times_kernels_and_leaves_cupti_free();
}

SIM_TEST(a_missing_or_unfit_cupti_is_named) {
    weir_profiler *profiler;
    /* A machine with the toolkit has no way to miss it. */
    if (dlopen("libcupti.so.13", RTLD_NOW) || dlopen("libcupti.so.12", RTLD_NOW)) return;
    FAILS(weir_profiler_create("cuda:0", "kernels=on", &profiler), UNAVAILABLE, "libcupti.so.12");
    CHECK_HAS(weir_last_error(), "LD_LIBRARY_PATH");
    open_cupti(program_path("simcupti/empty/libcupti.so.13"));
    FAILS(weir_profiler_create("cuda:0", "kernels=on", &profiler), UNAVAILABLE, "cuptiSubscribe");
}

TEST(cupti_is_not_called_when_the_driver_does_not_start) {
    weir_profiler *profiler;
    setenv("SIMCUDA_DEVICES", "0", 1);
    load_cupti();
    FAILS(weir_profiler_create("cuda:0", "kernels=on", &profiler), UNAVAILABLE, "GPU");
}

SIM_TEST(another_tool_that_holds_cupti_is_named_and_left_alone) {
    int (*subscribe)(void **, void (*)(void), void *), (*unsubscribe)(void *);
    void *other_tool;
    weir_profiler *profiler;
    load_cupti();
    cupti_symbol("cuptiSubscribe", &subscribe);
    cupti_symbol("cuptiUnsubscribe", &unsubscribe);
    CU(subscribe(&other_tool, NULL, NULL));
    FAILS(weir_profiler_create("cuda:0", "kernels=on", &profiler), UNAVAILABLE, "another tool");
    CU(unsubscribe(other_tool));
    times_kernels_and_leaves_cupti_free();
}

SIM_TEST(a_failing_cupti_is_reported_by_call_and_nothing_is_lost) {
    weir_profiler *profiler;
    weir_timing timing;
    load_cupti();
    cupti.fail("cuptiActivityRegisterCallbacks", 999);
    FAILS(weir_profiler_create("cuda:0", "kernels=on", &profiler), DRIVER, "RegisterCallbacks");
    OK(weir_profiler_create("cuda:0", "kernels=on", &profiler));
    cupti.fail("cuptiActivityEnable", 35);
    FAILS(weir_profiler_start(profiler), DRIVER, "INSUFFICIENT_PRIVILEGES");
    CHECK_EQ(begin(profiler, "still stopped", NULL), 0);
    OK(weir_profiler_start(profiler));
    launch("k", US);
    cupti.fail("cuptiActivityFlushAll", 999);
    FAILS(weir_profiler_query(profiler, "kernel/k", &timing, sizeof timing), DRIVER, "FlushAll");
    cupti.fail("cuptiActivityDisable", 999);
    FAILS(weir_profiler_stop(profiler), DRIVER, "cuptiActivityDisable");
    launch("k", US);
    CHECK_EQ(timing_of(profiler, "kernel/k").count, 2);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(kernels_and_spans_are_kept_apart) {
    load_cupti();
    weir_profiler *profiler = started("cuda:0", "kernels=on");
    span_of(profiler, "step", NULL, 5 * MS);
    span_of(profiler, "kernel/k", NULL, 1 * MS);
    launch("k", 3 * MS);
    CHECK_EQ(merged(profiler, "").self_ns, 6 * MS);
    CHECK_EQ(merged(profiler, "kernel").total_ns, 1 * MS);
    CHECK_EQ(merged(profiler, "kernel/").total_ns, 4 * MS);
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_TEXT), "Kernels on cuda:0: 1 measured");
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_PROMETHEUS), "\"kernel\",name=\"kernel/k\"} 0.003\n");
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_JSON), "\"total_ns\": 3000000");
    OK(weir_profiler_destroy(profiler));
}

/* A new stream of the simulated driver is at time 0, so that is CUPTI's present. */
SIM_TEST(the_trace_has_kernels_and_spans_on_one_time_line) {
    load_cupti();
    CUstream stream = new_stream();
    weir_profiler *profiler = started("cuda:0", "kernels=on");
    launch("k", 2 * US);
    cupti.idle(10 * US);
    CHECK_EQ(slice_begin_ns(report_of(profiler, WEIR_FORMAT_CHROME_TRACE), "kernel/k"), 0);
    work(stream, 30 * US);
    span_of(profiler, "span", stream, US);
    const char *trace = report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    CHECK_HAS(trace, "kernels of stream (7)");
    CHECK_EQ(slice_begin_ns(trace, "span") - slice_begin_ns(trace, "kernel/k"), 42 * US);
    OK(weir_profiler_destroy(profiler));
}

static void *release_kernels_soon(void *unused) {
    sleep_ms(5);
    cupti.hold(false);
    return unused;
}

SIM_TEST(a_kernel_counts_if_it_was_launched_while_running_and_since_the_clear) {
    weir_profiler *profiler;
    load_cupti();
    OK(weir_profiler_create("cuda:0", "kernels=on", &profiler));
    launch("before_start", US);
    OK(weir_profiler_start(profiler));
    cupti.hold(true);
    launch("warm_up", US);
    pthread_t releasing = start_thread(release_kernels_soon, NULL);
    OK(weir_profiler_clear(profiler));
    join(releasing);

    cupti.hold(true);
    launch("measured", US);
    OK(weir_profiler_stop(profiler));
    launch("after_stop", US);
    releasing = start_thread(release_kernels_soon, NULL);
    CHECK_EQ(timing_of(profiler, "kernel/measured").count, 1);
    CHECK_EQ(merged(profiler, "kernel/").count, 1);
    join(releasing);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(a_kernel_that_never_ends_holds_up_nothing_for_long) {
    load_cupti();
    weir_profiler *profiler = started("cuda:0", "kernels=on");
    launch("withheld", US);
    cupti.hold(true);
    launch("endless", US);
    OK(weir_profiler_clear(profiler));
    for (int i = 0; i < 1000; i++) CHECK(!is_known(profiler, "kernel/endless"));
    cupti.hold(false);
    CHECK(is_known(profiler, "kernel/endless") && !is_known(profiler, "kernel/withheld"));
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(profilers_share_cupti_and_each_sees_its_own_gpu_and_time) {
    load_cupti();
    weir_profiler *always = started("cuda:0", "kernels=on");
    weir_profiler *second = started("cuda:1", "kernels=on");
    launch("k", 1);
    weir_profiler *sometimes = started("cuda:0", "kernels=on");
    for (int i = 0; i < 3; i++) {
        launch("k", 10);
        OK(weir_profiler_stop(sometimes));
        launch("k", 100);
        cupti.launch(1, 7, "k", 1000);
        OK(weir_profiler_start(sometimes));
    }
    CHECK_EQ(timing_of(sometimes, "kernel/k").total_ns, 30);
    CHECK_EQ(timing_of(second, "kernel/k").total_ns, 3000);
    OK(weir_profiler_destroy(second));
    OK(weir_profiler_stop(always));
    OK(weir_profiler_stop(sometimes));
    CHECK(!cupti.get_state().enabled);
    OK(weir_profiler_start(always));
    launch("k", 10000);
    CHECK_EQ(timing_of(sometimes, "kernel/k").total_ns, 30);
    OK(weir_profiler_destroy(sometimes));
    CHECK_EQ(timing_of(always, "kernel/k").total_ns, 10331);
    OK(weir_profiler_destroy(always));
}

SIM_TEST(kernels_without_a_buffer_or_without_times_are_counted_as_dropped) {
    load_cupti();
    weir_profiler *profiler = started("cuda:0", "kernels=on,memory=1MiB");
    launch("timeless", SIMCUPTI_NO_TIMES);
    cupti.pause_worker(true);
    for (int i = 0; i < 100000; i++) launch("k", US);
    CHECK_IN(cupti.get_state().bytes_lent, 1, MiB / 8);
    weir_timing timeless = timing_of(profiler, "kernel/timeless");
    weir_timing k = timing_of(profiler, "kernel/k");
    CHECK(timeless.count == 0 && timeless.dropped == 1);
    CHECK_GE(k.count, 300);
    CHECK_EQ(k.count + timing_of(profiler, "kernel/(other)").dropped, 100000);

    /* With its thread at work, buffers go round without a query. */
    OK(weir_profiler_clear(profiler));
    cupti.pause_worker(false);
    for (int i = 0; i < 5000; i++) {
        while (cupti.get_state().bytes_lent > 32 * KiB) sleep_ms(1);
        launch("k", US);
    }
    k = merged(profiler, "kernel/");
    CHECK(k.count == 5000 && k.dropped == 0);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(a_flood_of_kernel_names_leaves_room_for_spans) {
    static char symbols[300][16];
    load_cupti();
    weir_profiler *profiler = started("cuda:0", "kernels=on,memory=1MiB");
    for (size_t i = 0; i < COUNT_OF(symbols); i++)
        launch(strcpy(symbols[i], numbered("k", i)), US);
    CHECK_EQ(merged(profiler, "kernel/").count, COUNT_OF(symbols));
    CHECK_GE(timing_of(profiler, "kernel/(other)").count, 200);
    span_of(profiler, "mine", NULL, US);
    CHECK(is_known(profiler, "mine"));
    CHECK_EQ(merged(profiler, "").count, 1);
    OK(weir_profiler_destroy(profiler));
}

static weir_profiler *tracing;

static void destroy_inherited(void *unused) {
    (void)unused;
    FAILS(weir_profiler_stop(tracing), UNAVAILABLE, "fork");
    OK(weir_profiler_destroy(tracing));
}

SIM_TEST(a_forked_child_never_calls_cupti) {
    load_cupti();
    tracing = started("cuda:0", "kernels=on");
    launch("k", US);
    run_in_child(destroy_inherited, NULL);
    CHECK_EQ(timing_of(tracing, "kernel/k").count, 1);
    OK(weir_profiler_destroy(tracing));
}

static void report_after_cupti_has_gone(void) {
    OK(weir_profiler_stop(tracing));
    CHECK_HAS(report_of(tracing, WEIR_FORMAT_CHROME_TRACE), "kernel/k");
    OK(weir_profiler_destroy(tracing));
}

static void exit_while_tracing(void *unused) {
    uint32_t gpus;
    (void)unused;
    OK(weir_gpu_count(&gpus));
    atexit(report_after_cupti_has_gone); /* runs after CUPTI's handler, but before the driver's */
    tracing = started("cuda:0", "kernels=on");
    empty_span(tracing, "span", NULL);
    launch("k", US);
}

TEST(an_exit_handler_can_report_and_destroy_after_cupti_has_shut_down) {
    load_cupti();
    run_in_child(exit_while_tracing, NULL);
}

/* ---- Real versions, and real neighbours ---- */

SIM_TEST(a_cupti_that_needs_a_buffer_always_gets_one_and_tracing_pauses) {
    setenv("SIMCUPTI_VERSION", "26", 1);
    load_cupti();
    weir_profiler *profiler = started("cuda:0", "kernels=on,memory=1MiB");
    cupti.hold(true);
    while (cupti.get_state().enabled) launch("flood", US), sched_yield();
    const uint64_t lent = cupti.get_state().bytes_lent;
    for (int i = 0; i < 100000; i++) launch("flood", US);
    CHECK_EQ(cupti.get_state().bytes_lent, lent);
    cupti.hold(false);
    while (!cupti.get_state().enabled) sched_yield();
    launch("after", US);
    CHECK_EQ(timing_of(profiler, "kernel/after").total_ns, US);
    CHECK(merged(profiler, "kernel/").dropped > 0);
    char *report;
    OK(weir_system_report(WEIR_FORMAT_TEXT, &report));
    CHECK_HAS(report, "CUPTI before 12.9");
    weir_string_free(report);
    OK(weir_profiler_destroy(profiler));
}

static uint64_t ticks_at_3_ghz(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 3 * ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
}

static void lend_a_buffer(uint8_t **buffer, size_t *bytes, size_t *records) {
    static uint64_t words[4096];
    *buffer = (uint8_t *)words, *bytes = sizeof words, *records = 0;
}

static void ignore_a_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t a, size_t b) {
    (void)context, (void)stream, (void)buffer, (void)a, (void)b;
}

/* The calls that PyTorch's profiler makes. It never subscribes. */
static void switch_torch_profiler(bool on) {
    int (*set_clock)(uint64_t (*)(void)), (*enable)(int), (*flush)(uint32_t);
    int (*set_callbacks)(__typeof__(lend_a_buffer) *, __typeof__(ignore_a_buffer) *);
    cupti_symbol("cuptiActivityRegisterTimestampCallback", &set_clock);
    cupti_symbol("cuptiActivityRegisterCallbacks", &set_callbacks);
    cupti_symbol(on ? "cuptiActivityEnable" : "cuptiActivityDisable", &enable);
    cupti_symbol("cuptiActivityFlushAll", &flush);
    if (on) CHECK(!set_clock(ticks_at_3_ghz) && !set_callbacks(lend_a_buffer, ignore_a_buffer));
    CHECK(!enable(5) && !enable(10) && (on || !flush(1)));
}

SIM_TEST(kernel_times_are_right_before_and_after_pytorchs_profiler) {
    load_cupti();
    switch_torch_profiler(true), switch_torch_profiler(false);
    weir_profiler *profiler = started("cuda:0", "kernels=on");
    for (uint64_t round = 1; round <= 3; round++) {
        launch("k", MS);
        OK(weir_profiler_stop(profiler));
        switch_torch_profiler(true);
        launch("theirs", MS);
        CHECK_EQ(merged(profiler, "kernel/").total_ns, round * MS);
        switch_torch_profiler(false);
        OK(weir_profiler_start(profiler));
    }
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(a_profiler_that_pytorchs_has_ousted_says_so_and_leaves_it_alone) {
    load_cupti();
    weir_profiler *profiler = started("cuda:0", "kernels=on,memory=1MiB");
    weir_timing timing;
    for (int round = 0; round < 10; round++) { /* Each takes one of its three buffers away. */
        launch("lost", MS);
        switch_torch_profiler(true);
        FAILS(weir_profiler_query(profiler, "kernel/lost", &timing, sizeof timing), UNAVAILABLE,
              "torch.profiler");
        OK(weir_profiler_stop(profiler));
        CHECK(cupti.get_state().enabled);
        switch_torch_profiler(false);
        OK(weir_profiler_start(profiler));
    }
    launch("k", MS);
    CHECK_EQ(timing_of(profiler, "kernel/k").total_ns, MS);
    switch_torch_profiler(true);
    OK(weir_profiler_destroy(profiler));
    CHECK(cupti.get_state().enabled);
}

SIM_TEST(starting_in_the_warm_up_of_pytorchs_profiler_is_found_out) {
    load_cupti();
    switch_torch_profiler(true);
    weir_profiler *profiler = started("cuda:0", "kernels=on");
    launch("k", MS);
    switch_torch_profiler(false);
    launch("k", MS);
    weir_timing timing;
    FAILS(weir_profiler_query(profiler, "kernel/k", &timing, sizeof timing), UNAVAILABLE, "missing");
    OK(weir_profiler_clear(profiler));
    OK(weir_profiler_start(profiler));
    launch("k", MS);
    CHECK_EQ(timing_of(profiler, "kernel/k").count, 1);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(kernels_that_were_still_queued_at_a_stop_are_not_lost_in_silence) {
    load_cupti();
    weir_profiler *profiler = started("cuda:0", "kernels=on");
    cupti.hold(true);
    launch("k", MS);
    OK(weir_profiler_stop(profiler));
    switch_torch_profiler(true);
    cupti.hold(false);
    switch_torch_profiler(false);
    weir_timing timing;
    FAILS(weir_profiler_query(profiler, "kernel/k", &timing, sizeof timing), UNAVAILABLE, "missing");
    OK(weir_profiler_destroy(profiler));
}
