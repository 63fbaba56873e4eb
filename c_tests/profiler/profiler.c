/* What holds on either clock: states, names, handles, limits and bad input. */
#include <malloc.h>

#include "profiler.h"

#define ON_EITHER_CLOCK(name) POOL_TEST(name, MAPPED | HOST)

static weir_profiler *started_here(const char *options) {
    return started(backend->device, options);
}

ON_EITHER_CLOCK(a_span_counts_if_it_began_while_running) {
    weir_profiler *profiler;
    OK(weir_profiler_create(backend->device, NULL, &profiler));
    weir_span before = begin(profiler, "before", NULL);
    CHECK_EQ(before, 0);
    OK(weir_profiler_start(profiler));
    OK(weir_profiler_start(profiler));
    end(profiler, before);
    weir_span during = begin(profiler, "during", NULL);
    CHECK(during != 0);
    OK(weir_profiler_stop(profiler));
    end(profiler, during);
    empty_span(profiler, "during", NULL);

    CHECK(!is_known(profiler, "before"));
    CHECK_EQ(timing_of(profiler, "during").count, 1);
    CHECK_EQ(merged(profiler, "").dropped, 0);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(a_clear_forgets_results_and_open_spans_but_not_that_it_runs) {
    weir_profiler *profiler = started_here(NULL);
    weir_timing timing;
    empty_span(profiler, "old", NULL);
    weir_span open = begin(profiler, "open", NULL);
    OK(weir_profiler_clear(profiler));
    FAILS(weir_profiler_query_prefix(profiler, "", &timing, sizeof timing), NOT_FOUND, "cleared");

    weir_span fresh = begin(profiler, "fresh", NULL);
    end(profiler, open);
    FAILS(weir_profiler_end(profiler, open), INVALID_ARGUMENT, "once");
    end(profiler, fresh);
    CHECK(!is_known(profiler, "old") && !is_known(profiler, "open"));
    CHECK_EQ(merged(profiler, "").count, 1);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(a_span_is_ended_once_and_on_its_own_profiler) {
    weir_profiler *profiler = started_here(NULL), *other = started_here(NULL);
    weir_span first = begin(profiler, "a", NULL), foreign = begin(other, "a", NULL);
    FAILS(weir_profiler_end(profiler, foreign), INVALID_ARGUMENT, "this profiler's");
    end_on_another_thread(profiler, first);
    FAILS(weir_profiler_end(profiler, first), INVALID_ARGUMENT, "once");
    CHECK_EQ(timing_of(profiler, "a").count, 1);

    weir_span second = begin(profiler, "a", NULL); /* in the first one's place */
    const weir_span wrong[] = {first, 1, 12345, UINT64_MAX, second ^ (1 << 21), second + 1};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(weir_profiler_end(profiler, wrong[i]), INVALID_ARGUMENT, "not open");
    end(profiler, second);
    CHECK_EQ(timing_of(profiler, "a").count, 2);
    OK(weir_profiler_destroy(profiler));
    OK(weir_profiler_destroy(other));
}

/* taichi#5643 */
ON_EITHER_CLOCK(names_are_matched_literally_and_whole) {
    static const char *const names[] = {"fill", "fill_const", "f<a*>(int)", "", "Fill"};
    weir_profiler *profiler = started_here(NULL);
    weir_timing timing;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        for (size_t repeat = 0; repeat <= i; repeat++) empty_span(profiler, names[i], NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK_EQ(timing_of(profiler, names[i]).count, i + 1);
    FAILS(weir_profiler_query(profiler, "f.*", &timing, sizeof timing), NOT_FOUND, "f.*");
    FAILS(weir_profiler_query_prefix(profiler, "f.", &timing, sizeof timing), NOT_FOUND, "f.");
    CHECK(!is_known(profiler, "fil") && !is_known(profiler, "(other)"));
    CHECK_EQ(merged(profiler, "fill").count, 3);
    CHECK_EQ(merged(profiler, "").count, 15);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(a_name_is_copied) {
    weir_profiler *profiler = started_here(NULL);
    char name[] = "one";
    weir_span span = begin(profiler, name, NULL);
    strcpy(name, "two");
    end(profiler, span);
    empty_span(profiler, name, NULL);
    CHECK_EQ(timing_of(profiler, "one").count, 1);
    CHECK_EQ(timing_of(profiler, "two").count, 1);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(long_names_are_cut_without_merging) {
    enum { LENGTH = 5000 };
    static char a[LENGTH + 1], b[LENGTH + 1];
    memset(a, 'x', LENGTH);
    memset(b, 'x', LENGTH);
    b[LENGTH - 1] = 'y';
    weir_profiler *profiler = started_here(NULL);
    empty_span(profiler, a, NULL);
    empty_span(profiler, b, NULL);
    empty_span(profiler, b, NULL);
    CHECK_EQ(timing_of(profiler, a).count, 1);
    CHECK_EQ(merged(profiler, b).count, 2);
    CHECK_EQ(count_occurrences(report_of(profiler, WEIR_FORMAT_TEXT), "x~"), 2);
    const size_t prefixes[] = {LENGTH - 1, 1024, 1010, 100};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        a[prefixes[i]] = 0;
        CHECK(!is_known(profiler, a));
        CHECK_EQ(merged(profiler, a).count, 3);
    }
    b[1024] = 0;
    empty_span(profiler, b, NULL);
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_JSON), b);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(names_past_the_limit_go_to_other_until_a_clear) {
    weir_profiler *profiler = started_here(NULL);
    for (int round = 0; round < 2; round++) {
        const char *stem = round ? "second/" : "first/";
        for (size_t i = 0; i < 3000; i++) empty_span(profiler, numbered(stem, i), NULL);
        empty_span(profiler, numbered(stem, 0), NULL);
        CHECK_EQ(timing_of(profiler, numbered(stem, 0)).count, 2);
        CHECK_EQ(timing_of(profiler, numbered(stem, 999)).count, 1);
        CHECK(!is_known(profiler, numbered(stem, 2999)));
        CHECK_EQ(merged(profiler, stem).count + timing_of(profiler, "(other)").count, 3001);
        CHECK_EQ(merged(profiler, "").count, 3001);
        OK(weir_profiler_clear(profiler));
    }
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(the_default_holds_8192_open_spans_and_counts_the_rest_as_dropped) {
    static weir_span spans[30000];
    weir_profiler *profiler = started_here(NULL);
    for (size_t open = 8192; open <= COUNT_OF(spans); open += COUNT_OF(spans) - 8192) {
        OK(weir_profiler_clear(profiler));
        for (size_t i = 0; i < open; i++) spans[i] = begin(profiler, "deep", NULL);
        for (size_t i = open; i-- > 0;) end(profiler, spans[i]);
        CHECK_EQ(timing_of(profiler, "deep").dropped > 0, open > 8192);
    }
    weir_timing timing = timing_of(profiler, "deep");
    CHECK_IN(timing.count, 8704 * 7 / 8, 8704);
    CHECK_EQ(timing.count + timing.dropped, COUNT_OF(spans));
    CHECK_EQ(timing.self_ns, timing.max_ns);
    CHECK(begin(profiler, "again", NULL) != 0);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(spans_that_never_end_blind_nothing_and_spare_a_long_one) {
    weir_profiler *profiler = started_here("memory=1MiB");
    weir_span epoch = begin(profiler, "epoch", NULL), first = begin(profiler, "step", NULL);
    for (int i = 0; i < 20000; i++) {
        weir_span step = begin(profiler, "step", NULL);
        if (i % 4) end(profiler, step);
    }
    end(profiler, first);
    end(profiler, epoch);
    weir_timing steps = timing_of(profiler, "step"), whole = timing_of(profiler, "epoch");
    CHECK_EQ(steps.count, 15000);
    CHECK_IN(steps.dropped, 5000 - 544, 5000);
    CHECK_EQ(whole.count, 1);
    CHECK_EQ(whole.self_ns, whole.total_ns - steps.total_ns);
    OK(weir_profiler_destroy(profiler));
}

static pthread_barrier_t all_have_leaked;

static void *leak_and_then_measure(void *profiler) {
    for (int i = 0; i < 2000; i++) begin(profiler, "leak", NULL);
    pthread_barrier_wait(&all_have_leaked);
    empty_span(profiler, "late", NULL);
    return NULL;
}

TEST(other_threads_spans_that_never_end_leave_a_thread_room) {
    weir_profiler *profiler = started("host", "memory=1MiB");
    pthread_barrier_init(&all_have_leaked, NULL, 6);
    pthread_t threads[6];
    for (size_t i = 0; i < 6; i++) threads[i] = start_thread(leak_and_then_measure, profiler);
    for (size_t i = 0; i < 6; i++) join(threads[i]);
    CHECK_EQ(timing_of(profiler, "late").count, 6);
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(spans_that_never_end_on_streams_that_are_gone_blind_nothing) {
    weir_profiler *profiler = started("cuda:0", "memory=1MiB");
    for (int i = 0; i < 3000; i++) {
        CUstream stream = new_stream();
        empty_span(profiler, "request", stream);
        begin(profiler, "leak", stream);
        destroy_stream(stream);
    }
    CHECK_EQ(timing_of(profiler, "request").count, 3000);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(a_clear_takes_back_the_room_of_spans_never_ended) {
    weir_profiler *profiler = started_here("memory=1MiB");
    weir_span first = begin(profiler, "leak", NULL);
    for (int i = 0; i < 544; i++) begin(profiler, "leak", NULL);
    weir_timing timing = timing_of(profiler, "leak");
    CHECK(timing.count == 0 && timing.dropped == 68 && timing.min_ns == 0 && timing.p99_ns == 0);
    OK(weir_profiler_clear(profiler));
    for (int i = 0; i < 500; i++) CHECK(begin(profiler, "new", NULL) != 0);
    end(profiler, first);
    CHECK(!is_known(profiler, "new") && !is_known(profiler, "leak"));
    OK(weir_profiler_destroy(profiler));
}

enum { THREADS = 24, SPANS_EACH = 500 };

static void *time_nested_spans(void *profiler) {
    for (size_t i = 0; i < SPANS_EACH; i++) {
        weir_span outer = begin(profiler, "outer", NULL);
        empty_span(profiler, numbered("inner/", i % 7), NULL);
        end(profiler, outer);
    }
    return NULL;
}

ON_EITHER_CLOCK(counts_are_exact_whatever_threads_do) {
    weir_profiler *profiler = started_here("memory=64MiB");
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(time_nested_spans, profiler);
    for (weir_format format = 0; format <= WEIR_FORMAT_CHROME_TRACE; format++)
        report_of(profiler, format);
    for (int i = 0; i < THREADS; i++) join(threads[i]);
    weir_timing outer = timing_of(profiler, "outer"), all = merged(profiler, "");
    CHECK_EQ(outer.count, THREADS * SPANS_EACH);
    CHECK_EQ(all.count, 2 * THREADS * SPANS_EACH);
    if (backend->id == HOST) CHECK_EQ(all.self_ns, outer.total_ns);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(clearing_and_stopping_under_other_threads_fails_no_call) {
    weir_profiler *profiler = started_here("memory=1MiB");
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = start_thread(time_nested_spans, profiler);
    for (int i = 0; i < 200; i++) {
        OK(i % 3 ? weir_profiler_start(profiler) : weir_profiler_stop(profiler));
        OK(weir_profiler_clear(profiler));
        is_known(profiler, "outer");
    }
    for (int i = 0; i < 4; i++) join(threads[i]);
    OK(weir_profiler_clear(profiler));
    time_nested_spans(profiler);
    CHECK_EQ(timing_of(profiler, "outer").count + timing_of(profiler, "outer").dropped, SPANS_EACH);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(a_struct_of_another_size_gets_what_it_has_room_for) {
    weir_profiler *profiler = started_here(NULL);
    uint64_t words[12];
    empty_span(profiler, "a", NULL);
    memset(words, 0xff, sizeof words);
    OK(weir_profiler_query(profiler, "a", (weir_timing *)words, 16));
    CHECK(words[0] == 1 && words[1] == 0 && words[2] == UINT64_MAX);
    OK(weir_profiler_query_prefix(profiler, "a", (weir_timing *)words, sizeof words));
    CHECK(words[10] == 0 && words[11] == 0);
    OK(weir_profiler_destroy(profiler));
}

ON_EITHER_CLOCK(bad_arguments_are_refused_running_or_not) {
    weir_profiler *profiler = started_here(NULL);
    weir_timing timing;
    for (int round = 0; round < 2; round++) {
        weir_span span = 7;
        FAILS(weir_profiler_begin(NULL, "a", NULL, &span), INVALID_ARGUMENT, "profiler");
        CHECK_EQ(span, 0);
        FAILS(weir_profiler_begin(profiler, NULL, NULL, &span), INVALID_ARGUMENT, "name");
        FAILS(weir_profiler_begin(profiler, "a", NULL, NULL), INVALID_ARGUMENT, "span");
        FAILS(weir_profiler_begin(profiler, "a", WEIR_STREAM_ANY, &span), INVALID_ARGUMENT, "ANY");
        OK(weir_profiler_stop(profiler));
    }
    CHECK(!is_known(profiler, "a"));
    FAILS(weir_profiler_end(NULL, 0), INVALID_ARGUMENT, "profiler");
    FAILS(weir_profiler_start(NULL), INVALID_ARGUMENT, "profiler");
    FAILS(weir_profiler_stop(NULL), INVALID_ARGUMENT, "profiler");
    FAILS(weir_profiler_clear(NULL), INVALID_ARGUMENT, "profiler");
    FAILS(weir_profiler_query(profiler, NULL, &timing, sizeof timing), INVALID_ARGUMENT, "name");
    FAILS(weir_profiler_query(profiler, "a", NULL, sizeof timing), INVALID_ARGUMENT, "timing");
    FAILS(weir_profiler_query_prefix(profiler, NULL, &timing, 8), INVALID_ARGUMENT, "prefix");
    FAILS(weir_profiler_report(profiler, WEIR_FORMAT_TEXT, NULL), INVALID_ARGUMENT, "text");
    char *text = (char *)&timing;
    FAILS(weir_profiler_report(profiler, WEIR_FORMAT_TORCH_SNAPSHOT, &text), INVALID_ARGUMENT,
          "WEIR_FORMAT_CHROME_TRACE");
    CHECK(text == NULL);
    FAILS(weir_profiler_report(profiler, 99, &text), INVALID_ARGUMENT, "99");
    OK(weir_profiler_destroy(profiler));
    OK(weir_profiler_destroy(NULL));
}

TEST(bad_devices_and_options_are_refused_by_name) {
    static const char *const refused[][3] = {
        {NULL, NULL, "device"},          {"pinned", NULL, "\"host\""},
        {"virtual", NULL, "\"host\""},   {"gpu", NULL, "\"gpu\""},
        {"host", "memroy=1", "memroy"},  {"host", "limit=1GiB", "limit"},
        {"host", "memory=2G", "memory"}, {"host", "memory=0", "1MiB"},
        {"host", "memory=64KiB", "1MiB"}, {"host", "log=maybe", "log"},
        {"host", "kernels=on", "kernels"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        weir_profiler *profiler = (weir_profiler *)&i;
        FAILS(weir_profiler_create(refused[i][0], refused[i][1], &profiler), INVALID_ARGUMENT,
              refused[i][2]);
        CHECK(profiler == NULL);
    }
    FAILS(weir_profiler_create("host", NULL, NULL), INVALID_ARGUMENT, "profiler");
    OK(weir_profiler_destroy(started(" Host ", " MEMORY = 1 MiB , Log=0, kernels=false")));
    OK(weir_profiler_destroy(started("host", "memory=0,memory=1.5MiB")));
    OK(weir_profiler_destroy(started("host", "memory=1%")));
}

TEST(the_environment_gives_defaults) {
    weir_profiler *profiler;
    setenv("WEIR_PROFILER_OPTIONS", "memory=lots", 1);
    FAILS(weir_profiler_create("host", NULL, &profiler), INVALID_ARGUMENT, "WEIR_PROFILER_OPTIONS");
    setenv("WEIR_PROFILER_OPTIONS", "memory=1MiB,kernels=on", 1);
    for (int overridden = 0; overridden < 2; overridden++) {
        profiler = started("host", overridden ? "memory=16MiB" : NULL);
        for (size_t i = 0; i < 200; i++) empty_span(profiler, numbered("n", i), NULL);
        CHECK_EQ(is_known(profiler, "(other)"), !overridden);
        OK(weir_profiler_destroy(profiler));
    }
}

TEST(host_spans_are_wall_time_and_nest_by_thread) {
    weir_profiler *profiler = started("host", NULL);
    weir_span outer = begin(profiler, "main/outer", (weir_stream)0x1234);
    weir_span inner = begin(profiler, "main/inner", NULL);
    sleep_ms(3);
    end_on_another_thread(profiler, inner);
    join(start_thread(time_nested_spans, profiler));
    end(profiler, outer);
    weir_timing in = timing_of(profiler, "main/inner"), out = timing_of(profiler, "main/outer");
    CHECK_GE(in.total_ns, 3 * MS);
    CHECK_EQ(out.self_ns, out.total_ns - in.total_ns);
    OK(weir_profiler_destroy(profiler));
}

static pthread_barrier_t all_have_had_a_turn;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *open_many_in_turn(void *profiler) {
    static weir_span spans[8192];
    pthread_mutex_lock(&turn);
    for (size_t i = 0; i < COUNT_OF(spans); i++) spans[i] = begin(profiler, "burst", NULL);
    for (size_t i = COUNT_OF(spans); i-- > 0;) end(profiler, spans[i]);
    pthread_mutex_unlock(&turn);
    pthread_barrier_wait(&all_have_had_a_turn);
    return NULL;
}

TEST(room_that_one_thread_needed_once_serves_the_next) {
    weir_profiler *profiler = started("host", NULL);
    pthread_t threads[6];
    pthread_barrier_init(&all_have_had_a_turn, NULL, COUNT_OF(threads));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(open_many_in_turn, profiler);
    for (size_t i = 0; i < COUNT_OF(threads); i++) join(threads[i]);
    CHECK_EQ(timing_of(profiler, "burst").count, COUNT_OF(threads) * 8192);
    OK(weir_profiler_destroy(profiler));
}

enum { HOARDERS = 16 };
static pthread_barrier_t phase;
static weir_profiler *hoarded;

/* mallinfo counts the freed chunks that glibc keeps for a thread as in use. A full cache is of one
 * size, so it drops out of a difference. */
static void fill_thread_cache(void) {
    for (size_t bytes = 24; bytes <= 1032; bytes += 16) {
        void *volatile chunks[7];
        for (size_t i = 0; i < COUNT_OF(chunks); i++) chunks[i] = malloc(bytes);
        for (size_t i = 0; i < COUNT_OF(chunks); i++) free(chunks[i]);
    }
}

/* Every name at full length, and as many spans as there is room for, overlapping. */
static void *hoard(void *unused) {
    char name[1025] = {0};
    weir_span spans[2000];
    memset(name, 'x', sizeof name - 1);
    FAILS(weir_profiler_start(NULL), INVALID_ARGUMENT, ""); /* makes the thread's own storage */
    fill_thread_cache();
    pthread_barrier_wait(&phase);
    pthread_barrier_wait(&phase);
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        memcpy(name, numbered("", 1000 + i), 4);
        empty_span(hoarded, name, NULL);
        weir_span overlapped = begin(hoarded, name, NULL);
        spans[i] = begin(hoarded, name, NULL);
        end(hoarded, overlapped);
    }
    fill_thread_cache();
    pthread_barrier_wait(&phase);
    pthread_barrier_wait(&phase);
    for (size_t i = COUNT_OF(spans); i-- > 0;) end(hoarded, spans[i]);
    return unused;
}

static size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

TEST(with_every_table_full_at_once_the_heap_stays_within_the_budget) {
    pthread_t threads[HOARDERS];
    pthread_barrier_init(&phase, NULL, HOARDERS + 1);
    for (size_t mib = 1; mib <= 16; mib *= 16) {
        for (int i = 0; i < HOARDERS; i++) threads[i] = start_thread(hoard, NULL);
        pthread_barrier_wait(&phase);
        size_t before = heap_bytes();
        hoarded = started("host", numbered("memory=", mib * MiB));
        pthread_barrier_wait(&phase);
        pthread_barrier_wait(&phase);
        CHECK_LE(heap_bytes() - before, mib * MiB);
        pthread_barrier_wait(&phase);
        for (int i = 0; i < HOARDERS; i++) join(threads[i]);
        CHECK(merged(hoarded, "").dropped > 0 && is_known(hoarded, "(other)"));
        OK(weir_profiler_destroy(hoarded));
    }
}
