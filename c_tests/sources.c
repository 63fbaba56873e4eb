/* Which line holds the memory, and one scrape for the process. */
#include "harness/formats.h"
#include "support.h"

static void *blocks[4096];
static size_t count;
static int hoarding_line;

__attribute__((noinline)) static weir_status hoard(weir_pool *pool, size_t bytes) {
    hoarding_line = __LINE__ + 1;
    const weir_status status = weir_pool_alloc(pool, bytes, NULL, &blocks[count]);
    count += status == WEIR_OK;
    return status;
}

static void finish(weir_pool *pool) {
    while (count > 0) give(pool, blocks[--count], NULL);
    DESTROY(pool);
}

static const char *hoarder(void) {
    static char text[64];
    snprintf(text, sizeof text, "hoard (sources.c:%d) called by test_", hoarding_line);
    return text;
}

POOL_TEST(the_verdict_and_the_reports_name_the_line, EVERY_BACKEND) {
    for (size_t bytes = 64 * KiB; bytes <= 4 * MiB; bytes *= 64) {
        weir_pool *pool = new_pool_with("limit=64MiB");
        char expected[128], *text;
        while (hoard(pool, bytes) == WEIR_OK) continue;
        snprintf(expected, sizeof expected, "untagged 64.00 MiB (%zu blocks", count);
        CHECK_HAS(weir_last_error(), expected);
        CHECK_EQ(count_occurrences(weir_last_error(), hoarder()), 2);
        for (weir_format format = 0; format <= WEIR_FORMAT_TORCH_SNAPSHOT; format += 1 + 2 * format) {
            OK(weir_pool_report(pool, format, &text));
            CHECK_HAS(text, hoarder());
            weir_string_free(text);
        }
        finish(pool);
    }
}

static size_t looks;

static size_t find(char *text, size_t size) {
    looks++;
    return (size_t)snprintf(text, size, "step (job.py:7)%*s", (int)size, "");
}

TEST(the_option_says_how_many_are_looked_at) {
    const char *coverages[] = {"off", "some", "all"};
    const size_t least[] = {0, 1, 4000}, most[] = {0, 40, 4000};
    OK(weir_set_source_finder(find));
    for (int i = 0; i < 3; i++) {
        char options[64];
        snprintf(options, sizeof options, "limit=8MiB,sources=%s", coverages[i]);
        weir_pool *pool = new_pool_on("virtual", options);
        for (looks = 0; count < 4000;) OK(hoard(pool, 1000));
        CHECK_IN(looks, least[i], most[i]);
        refused(pool, GiB, NULL);
        CHECK_EQ(strstr(weir_last_error(), "from step (job.py:7)") != NULL, i > 0);
        finish(pool);
    }
    FAILS(weir_pool_check_options("host", "sources=many"), INVALID_ARGUMENT, "all");
}

SIM_TEST(a_scrape_has_every_pool_and_profiler_and_waits_for_nothing) {
    weir_pool *pools[] = {new_pool_with("name=twin"), new_pool_with("name=twin"), new_pool_on("host", "limit=8MiB")};
    weir_profiler *profilers[2];
    CUstream free_running = new_stream(), held = new_held_stream();
    char *text;
    OK(weir_tag_set("kv"));
    for (int i = 0; i < 3; i++) give(pools[i], take(pools[i], 512, held), held);
    for (int i = 0; i < 2; i++) {
        weir_span span;
        OK(weir_profiler_create("cuda:0", NULL, &profilers[i]));
        OK(weir_profiler_start(profilers[i]));
        OK(weir_profiler_begin(profilers[i], "step", i ? held : free_running, &span));
        CU(sim.kernel(i ? held : free_running, "work", 1000, 0, 0));
        OK(weir_profiler_end(profilers[i], span));
    }
    CU(sim.reset_stats(0));
    OK(weir_metrics(&text));
    check_nobody_waited();
    check_prometheus(text);
    CHECK_EQ(count_occurrences(text, "weir_pool_allocs_total{"), 3);
    CHECK_HAS(text, "_count{device=\"cuda:0\",id=\"0\",kind=\"span\",name=\"step\"} 1");
    CHECK_LACKS(text, "_count{device=\"cuda:0\",id=\"1\",kind=\"span\",name=\"step\"} 1");
    weir_string_free(text);
    CU(sim.release_all());
    for (int i = 0; i < 2; i++) OK(weir_profiler_destroy(profilers[i]));
    for (int i = 0; i < 3; i++) DESTROY(pools[i]);
    OK(weir_metrics(&text));
    CHECK_STR(text, "");
    weir_string_free(text);
    FAILS(weir_metrics(NULL), INVALID_ARGUMENT, "text");
}
