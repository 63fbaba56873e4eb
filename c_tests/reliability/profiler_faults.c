/* The profiler's scenarios for the fault sweep. */
#include <dlfcn.h>

#include "sweep.h"

enum { KERNEL_NS = 5000 };

static weir_profiler *profiler;
/* Every call of begin is measured or dropped, even one that fails. */
static uint64_t begun;
static weir_span unended[8];
static size_t unended_count;

static weir_status begin_counted(CUstream stream, weir_span *span) {
    begun++;
    return weir_profiler_begin(profiler, "span", stream, span);
}

static weir_span begin(CUstream stream) {
    weir_span span;
    if (!STEP(begin_counted(stream, &span))) CHECK_EQ(span, 0);
    return span;
}

static void end(weir_span span) {
    if (STEP(weir_profiler_end(profiler, span))) return;
    CHECK(unended_count < COUNT_OF(unended));
    unended[unended_count++] = span;
}

static void timed_kernel(CUstream stream) {
    weir_span span = begin(stream);
    CU(sim.kernel(stream, "timed", KERNEL_NS, 0, 0));
    end(span);
}

static bool open_profiler(const char *options) {
    begun = 0;
    if (!STEP(weir_profiler_create("cuda:0", options, &profiler))) return false;
    return STEP(weir_profiler_start(profiler));
}

static void check_timing(weir_timing timing) {
    CHECK_EQ(timing.count + timing.dropped, begun);
    CHECK_EQ(timing.total_ns, timing.count * KERNEL_NS);
}

static void query(void) {
    weir_timing timing;
    if (STEP(weir_profiler_query(profiler, "span", &timing, sizeof timing))) check_timing(timing);
}

static void report(weir_format format) {
    char *text;
    if (STEP(weir_profiler_report(profiler, format, &text))) weir_string_free(text);
    else CHECK(!text);
}

/* With the driver healed, no span is lost or counted twice, and a new one is measured. */
static void finish(void) {
    if (!profiler) return;
    while (unended_count > 0) OK(weir_profiler_end(profiler, unended[--unended_count]));
    OK(weir_profiler_start(profiler));
    weir_timing before = {0}, after;
    if (begun > 0) OK(weir_profiler_query(profiler, "span", &before, sizeof before));
    weir_span span;
    OK(begin_counted(NULL, &span));
    CU(sim.kernel(NULL, "timed", KERNEL_NS, 0, 0));
    OK(weir_profiler_end(profiler, span));
    OK(weir_profiler_query(profiler, "span", &after, sizeof after));
    check_timing(after);
    CHECK_EQ(after.count, before.count + 1);
    OK(weir_profiler_destroy(profiler));
    profiler = NULL;
}

static void check_nothing(void) {}

#define SCENARIO(name)                                   \
    static void name(void);                              \
    DECLARE_TEST(name, 0, load_sim) {                    \
        sweep(name, EVERY_FAULT, check_nothing, finish); \
    }                                                    \
    static void name(void)

SCENARIO(spans_on_several_streams) {
    if (!open_profiler("memory=1MiB")) return;
    CUstream stream = stream_on(0, CU_STREAM_NON_BLOCKING);
    CUstream held = stream_on(0, CU_STREAM_NON_BLOCKING);
    CU(sim.hold(held));
    timed_kernel(stream), timed_kernel(held), timed_kernel(NULL);
    weir_span outer = begin(stream);
    timed_kernel(stream);
    end(outer);
    query();
    timed_kernel(CU_STREAM_PER_THREAD);
    report(WEIR_FORMAT_CHROME_TRACE);
}

SCENARIO(a_thread_without_a_context) {
    call_from(NULL);
    if (!open_profiler("memory=1MiB")) return;
    timed_kernel(NULL), timed_kernel(stream_on(0, CU_STREAM_NON_BLOCKING));
    query();
}

SCENARIO(beside_a_capture) {
    if (!open_profiler("memory=1MiB")) return;
    CUstream capturing = stream_on(0, CU_STREAM_NON_BLOCKING);
    timed_kernel(capturing);
    begin_capture(capturing);
    timed_kernel(capturing), timed_kernel(stream_on(0, CU_STREAM_NON_BLOCKING));
    query();
    destroy_graph(end_capture(capturing));
}

SCENARIO(destroyed_with_spans_in_flight) {
    if (!open_profiler("memory=1MiB")) return;
    timed_kernel(NULL);
    (void)begin(stream_on(0, CU_STREAM_NON_BLOCKING));
    CHECK(STEP(weir_profiler_destroy(profiler)));
    profiler = NULL;
    unended_count = 0;
}

SCENARIO(kernels) {
    static void *cupti;
    if (!cupti) CHECK((cupti = dlopen(program_path("../simcupti/libcupti.so.13"), RTLD_NOW)));
    void (*launch)(uint32_t gpu, uint32_t stream, const char *symbol, uint64_t ns);
    *(void **)&launch = dlsym(cupti, "simcupti_launch");
    if (!open_profiler("memory=1MiB,kernels=on")) return;
    launch(0, 7, "scale", KERNEL_NS);
    timed_kernel(NULL);
    report(WEIR_FORMAT_CHROME_TRACE);
    (void)STEP(weir_profiler_stop(profiler));
    query();
}
