/* Reports and log=on. Real consumers read them in consumers/test_consumers.py. */
#include <fcntl.h>
#include <unistd.h>

#include "profiler.h"

static weir_profiler *with_a_step_timed(void) {
    weir_profiler *profiler = started("cuda:0", NULL);
    weir_span step = begin(profiler, "step", NULL);
    span_of(profiler, "small", NULL, 500);
    span_of(profiler, "large", NULL, 3 * MS);
    work(NULL, MS - 500);
    end(profiler, step);
    return profiler;
}

SIM_TEST(the_table_is_sorted_by_time_with_shares_and_units) {
    weir_profiler *profiler = with_a_step_timed();
    CHECK_STR(report_of(profiler, WEIR_FORMAT_TEXT),
              "Spans on cuda:0: 3 measured, 0 dropped, 4.00 ms in all\n"
              " share    total       self  count      min     mean      p50      p99      max"
              "  dropped  name\n"
              "100.0%  4.00 ms  999.50 us      1  4.00 ms  4.00 ms  4.00 ms  4.00 ms  4.00 ms"
              "        0  step\n"
              " 75.0%  3.00 ms    3.00 ms      1  3.00 ms  3.00 ms  3.00 ms  3.00 ms  3.00 ms"
              "        0  large\n"
              "  0.0%   500 ns     500 ns      1   500 ns   500 ns   500 ns   500 ns   500 ns"
              "        0  small\n");
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(json_and_metrics_carry_the_figures) {
    weir_profiler *profiler = with_a_step_timed();
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_JSON), "\"self_ns\": 999500");
    const char *metrics = report_of(profiler, WEIR_FORMAT_PROMETHEUS);
    CHECK_EQ(check_prometheus(metrics), 3 * 9);
    CHECK_HAS(metrics, "seconds_sum{device=\"cuda:0\",kind=\"span\",name=\"large\"} 0.003\n");
    CHECK_HAS(metrics, "seconds_total{device=\"cuda:0\",kind=\"span\",name=\"step\"} 0.0009995");
    OK(weir_profiler_destroy(profiler));
}

TEST(reports_of_nothing_and_of_drops_alone_are_valid) {
    weir_profiler *profiler = started("host", "memory=1MiB");
    for (weir_format format = 0; format <= WEIR_FORMAT_CHROME_TRACE; format++)
        CHECK_LACKS(report_of(profiler, format), "(other)");
    for (int i = 0; i <= 544; i++) begin(profiler, "leak", NULL);
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_TEXT), "0 measured, 68 dropped");
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_JSON), "\"dropped\": 68");
    CHECK_HAS(report_of(profiler, WEIR_FORMAT_PROMETHEUS), "quantile=\"0.5\"} NaN\n");
    OK(weir_profiler_destroy(profiler));
}

TEST(any_bytes_stay_text_and_stay_distinct) {
    static const char *const names[] = {
        "", "a\"b", "a\\\"b", "two\nlines", "two\\nlines", "\r\t\x1b[31m", "\xff", "\xfe", "\\xff",
        "\xef\xbf\xbd", "\xc3", "\xc3\xa9", "\"} 1\nevil{a=\"", "%s%n", "\xed\xa0\x80", "ends\\",
    };
    weir_profiler *profiler = started("host", NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++) empty_span(profiler, names[i], NULL);
    const char *table = report_of(profiler, WEIR_FORMAT_TEXT);
    CHECK_EQ(count_occurrences(table, "\n"), 2 + COUNT_OF(names));
    CHECK_LACKS(table, "\x1b");
    CHECK_EQ(check_prometheus(report_of(profiler, WEIR_FORMAT_PROMETHEUS)), 9 * COUNT_OF(names));
    for (int i = 0; i < 2; i++) {
        const char *json = report_of(profiler, i ? WEIR_FORMAT_JSON : WEIR_FORMAT_CHROME_TRACE);
        CHECK_EQ(count_occurrences(json, "\"two\\nlines\""), 1);
        CHECK_EQ(count_occurrences(json, "\"\\\\xff\""), 1);
        CHECK_EQ(count_occurrences(json, "\"\xc3\xa9\""), 1);
    }
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(the_trace_has_a_track_for_each_stream_and_a_lane_for_overlap) {
    CUstream one = new_stream(), two = new_stream();
    weir_profiler *profiler = with_a_step_timed();
    span_of(profiler, "one", one, US);
    weir_span a = begin(profiler, "a", two);
    work(two, US);
    weir_span b = begin(profiler, "b", two);
    work(two, US);
    end(profiler, a);
    work(two, US);
    end(profiler, b);
    const char *trace = report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    CHECK_EQ(count_occurrences(trace, "\"ph\":\"X\""), 6);
    CHECK_EQ(count_occurrences(trace, "thread_name"), 4);
    CHECK_EQ(count_occurrences(trace, "overlapping"), 1);
    CHECK_HAS(trace, "default stream");
    CHECK_HAS(trace, "\"large\",\"cat\":\"span\",\"ts\":0.500,\"dur\":3000.000");
    OK(weir_profiler_destroy(profiler));
}

TEST(the_trace_keeps_the_most_recent_spans) {
    weir_profiler *profiler = started("host", "memory=1MiB");
    empty_span(profiler, "oldest", NULL);
    for (int i = 0; i < 5000; i++) empty_span(profiler, "middle", NULL);
    empty_span(profiler, "newest", NULL);
    const char *trace = report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    CHECK_LACKS(trace, "oldest");
    CHECK_HAS(trace, "newest");
    CHECK_EQ(count_occurrences(trace, "\"ph\":\"X\""), 1024);
    OK(weir_profiler_clear(profiler));
    CHECK_LACKS(report_of(profiler, WEIR_FORMAT_CHROME_TRACE), "\"ph\":\"X\"");
    OK(weir_profiler_destroy(profiler));
}

SIM_TEST(memory_counters_lie_on_the_spans_time_line) {
    weir_profiler *profiler = started("cuda:0", NULL);
    span_of(profiler, "idle", NULL, 5 * US);
    weir_span span = begin(profiler, "grow", NULL);
    OK(weir_device_account("cuda:0", 1000, 4096));
    OK(weir_device_account("cuda:1", 77, 77));
    work(NULL, 2 * US);
    end(profiler, span);
    const char *trace = report_of(profiler, WEIR_FORMAT_CHROME_TRACE);
    CHECK_HAS(trace, "\"ts\":0.000,\"args\":{\"allocated_bytes\":0,\"reserved_bytes\":0}");
    CHECK_HAS(trace, "\"ts\":7.000,\"args\":{\"allocated_bytes\":1000,\"reserved_bytes\":4096}");
    OK(weir_profiler_destroy(profiler));
}

POOL_TEST(log_on_prints_one_line_after_each_span, MAPPED | HOST) {
    weir_profiler *logging = started(backend->device, "log=on");
    weir_profiler *quiet = started(backend->device, NULL);
    OK(weir_device_account(backend->device, 3 * MiB, 4 * MiB));
    const char *path = scratch_path("stderr");
    int original = dup(STDERR_FILENO);
    CHECK_EQ(dup2(open(path, O_WRONLY | O_CREAT, 0600), STDERR_FILENO), STDERR_FILENO);
    weir_span span = begin(logging, "conv\n2d", NULL);
    OK(weir_device_account(backend->device, -2 * (int64_t)MiB, 0));
    end(logging, span);
    empty_span(quiet, "quiet", NULL);
    OK(weir_profiler_stop(logging));
    empty_span(logging, "stopped", NULL);
    CHECK_EQ(dup2(original, STDERR_FILENO), STDERR_FILENO);

    char *log = read_file(path);
    CHECK_HAS(log, " allocated 1048576 (1.00 MiB), reserved 4194304 (4.00 MiB), peak allocated "
                   "3145728 (3.00 MiB), peak reserved 4194304 (4.00 MiB) after conv\\x0a2d\n");
    CHECK_EQ(count_occurrences(log, "\n"), 1);
    free(log);
    OK(weir_profiler_destroy(logging));
    OK(weir_profiler_destroy(quiet));
}
