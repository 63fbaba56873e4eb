/* What the profiler's tests share. Each helper checks that its calls succeed. */
#ifndef PROFILER_H
#define PROFILER_H

#include <pthread.h>

#include "../harness.h"
#include "../harness/formats.h"

#define US UINT64_C(1000)
#define MS (1000 * US)
#define DAY (86400 * 1000 * MS)

static inline weir_profiler *started(const char *device, const char *options) {
    weir_profiler *profiler;
    OK(weir_profiler_create(device, options, &profiler));
    OK(weir_profiler_start(profiler));
    return profiler;
}

static inline weir_span begin(weir_profiler *profiler, const char *name, weir_stream stream) {
    weir_span span;
    OK(weir_profiler_begin(profiler, name, stream, &span));
    return span;
}

static inline void end(weir_profiler *profiler, weir_span span) {
    OK(weir_profiler_end(profiler, span));
}

static inline void empty_span(weir_profiler *profiler, const char *name, weir_stream stream) {
    end(profiler, begin(profiler, name, stream));
}

/* Simulator only. */
static inline void work(weir_stream stream, uint64_t ns) {
    CU(sim.kernel(stream, NULL, ns, 0, 0));
}

/* Simulator only. Says whether the span is being measured. */
static inline bool span_of(weir_profiler *profiler, const char *name, weir_stream stream,
                           uint64_t ns) {
    weir_span span = begin(profiler, name, stream);
    work(stream, ns);
    end(profiler, span);
    return span != 0;
}

static inline weir_timing timing_of(weir_profiler *profiler, const char *name) {
    weir_timing timing;
    OK(weir_profiler_query(profiler, name, &timing, sizeof timing));
    return timing;
}

static inline weir_timing merged(weir_profiler *profiler, const char *prefix) {
    weir_timing timing;
    OK(weir_profiler_query_prefix(profiler, prefix, &timing, sizeof timing));
    return timing;
}

static inline bool is_known(weir_profiler *profiler, const char *name) {
    weir_timing timing;
    weir_status status = weir_profiler_query(profiler, name, &timing, sizeof timing);
    CHECK(status == WEIR_OK || status == WEIR_ERROR_NOT_FOUND);
    return status == WEIR_OK;
}

/* Checked to be valid in its format. Each result stays valid until the next. */
static inline const char *report_of(weir_profiler *profiler, weir_format format) {
    static char *text;
    weir_string_free(text);
    OK(weir_profiler_report(profiler, format, &text));
    check_utf8(text);
    if (format == WEIR_FORMAT_JSON || format == WEIR_FORMAT_CHROME_TRACE) check_json(text);
    if (format == WEIR_FORMAT_PROMETHEUS) check_prometheus(text);
    return text;
}

/* When the first slice of that name begins in a trace. */
static inline uint64_t slice_begin_ns(const char *trace, const char *name) {
    char key[128];
    unsigned long long micros, nanos;
    snprintf(key, sizeof key, "\"name\":\"%s\",\"cat\"", name);
    CHECK_HAS(trace, key);
    CHECK_EQ(sscanf(strstr(strstr(trace, key), "\"ts\""), "\"ts\":%llu.%llu", &micros, &nanos), 2);
    return micros * US + nanos;
}

static inline const char *numbered(const char *stem, size_t number) {
    static __thread char name[64];
    snprintf(name, sizeof name, "%s%zu", stem, number);
    return name;
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

static inline void join(pthread_t thread) {
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

typedef struct open_span {
    weir_profiler *profiler;
    weir_span span;
} open_span;

static inline void *end_open_span(void *open) {
    end(((open_span *)open)->profiler, ((open_span *)open)->span);
    return NULL;
}

static inline void end_on_another_thread(weir_profiler *profiler, weir_span span) {
    open_span open = {profiler, span};
    join(start_thread(end_open_span, &open));
}

#endif
