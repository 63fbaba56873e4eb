/* A pool's reports, and the system's. */
#include "harness/formats.h"
#include "support.h"

static const weir_format FORMATS[] = {WEIR_FORMAT_TEXT, WEIR_FORMAT_JSON, WEIR_FORMAT_PROMETHEUS,
                                      WEIR_FORMAT_TORCH_SNAPSHOT};

static char *valid_report(const weir_pool *pool, weir_format format) {
    char *text;
    OK(weir_pool_report(pool, format, &text));
    CHECK(*text);
    if (format == WEIR_FORMAT_TEXT) check_utf8(text);
    else if (format == WEIR_FORMAT_PROMETHEUS) CHECK_GE(check_prometheus(text), 4);
    else check_json(text);
    return text;
}

/* The sum of the numbers under this key, anywhere in the JSON text. */
static uint64_t sum_of(const char *json, const char *key) {
    char quoted[64];
    snprintf(quoted, sizeof quoted, "\"%s\":", key);
    uint64_t sum = 0;
    while ((json = strstr(json, quoted))) sum += strtoull(json += strlen(quoted), NULL, 10);
    return sum;
}

POOL_TEST(every_format_shows_the_pool_and_its_tags, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("name=trainer");
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        weir_string_free(valid_report(pool, FORMATS[i]));

    int64_t shape[] = {1001, 1003};
    void *weights, *untagged = take(pool, 555, NULL);
    OK(weir_pool_alloc_tensor(pool, "model/weights", WEIR_FLOAT16, shape, 2, NULL, &weights));
    use_briefly(pool, 5 * MiB, some_stream());
    weir_stats before = pool_stats(pool);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        char *text = valid_report(pool, FORMATS[i]);
        CHECK_HAS(text, "weights");
        if (FORMATS[i] != WEIR_FORMAT_TORCH_SNAPSHOT) CHECK_HAS(text, "trainer");
        if (FORMATS[i] == WEIR_FORMAT_TEXT || FORMATS[i] == WEIR_FORMAT_JSON) {
            CHECK_HAS(text, "float16");
            CHECK_HAS(text, "1003");
        }
        if (FORMATS[i] == WEIR_FORMAT_JSON || FORMATS[i] == WEIR_FORMAT_PROMETHEUS) {
            CHECK_HAS(text, "2008006"); /* the tag */
            CHECK_HAS(text, "2008561"); /* allocated */
            CHECK_HAS(text, "7251441"); /* the peak */
        }
        weir_string_free(text);
    }
    weir_stats after = pool_stats(pool);
    CHECK(memcmp(&before, &after, sizeof before) == 0);
    give(pool, weights, NULL);
    give(pool, untagged, NULL);
    DESTROY(pool);
}

/* PyTorch's viewer finds a block's address by adding up the sizes before it. */
POOL_TEST(a_snapshots_blocks_tile_its_segments, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=128MiB");
    void *blocks[40] = {0};
    uint64_t seed = 9;
    for (int step = 1; step <= 400; step++) {
        void **block = &blocks[random_below(&seed, COUNT_OF(blocks))];
        give(pool, *block, NULL);
        weir_pool_alloc(pool, 1 + random_below(&seed, step % 3 ? 9999 : 20 * MiB), NULL, block);
        if (step % 40 != 0) continue;
        if (step % 80 == 0) OK(weir_pool_trim(pool, 0));
        char *text = valid_report(pool, WEIR_FORMAT_TORCH_SNAPSHOT);
        weir_stats stats = pool_stats(pool);
        CHECK_HAS(text, "\"device_traces\"");
        CHECK_EQ(count_occurrences(text, "\"active_allocated\""), stats.live_blocks);
        CHECK_EQ(sum_of(text, "total_size"), stats.reserved_bytes);
        uint64_t in_segments = sum_of(strstr(text, "\"segments\""), "size");
        CHECK_EQ(in_segments, stats.reserved_bytes);
        CHECK_EQ(sum_of(text, "size") - in_segments, stats.allocated_bytes); /* the trace */
        weir_string_free(text);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}

/* Each tag has a Prometheus series, and none may repeat: so the tags stay distinct. */
TEST(any_bytes_make_a_valid_report) {
    const char *tags[] = {"\xff", "\xfe", "\\xff", "\xef\xbf\xbd", "\xc3", "\"}", "\\", "\\\\",
                          "a\nb", "a\\nb", "a\rb", "\x01", "\x1b[2J", "\xed\xa0\x80", "(other)",
                          "(untagged)", "</script>", "%s%n", "gr\xc3\xb6\xc3\x9f" "e", NULL};
    weir_pool *pool = new_pool_on("virtual", "name=\"\\\xff{}");
    void *blocks[COUNT_OF(tags)];
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        OK(weir_tag_set(tags[i]));
        blocks[i] = take(pool, 1000 + i, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        char *text = valid_report(pool, FORMATS[i]);
        CHECK_HAS(text, "gr\xc3\xb6\xc3\x9f" "e");
        for (size_t tag = 0; FORMATS[i] == WEIR_FORMAT_PROMETHEUS && tags[tag]; tag++) {
            char own_series[32];
            snprintf(own_series, sizeof own_series, "} %zu\n", 1000 + tag);
            CHECK_HAS(text, own_series);
        }
        if (FORMATS[i] == WEIR_FORMAT_TEXT) {
            CHECK(!strpbrk(text, "\x01\x1b\r"));
            CHECK_HAS(text, " \\xfe\n");
            CHECK_HAS(text, " \\\\xff\n");
        }
        weir_string_free(text);
    }
    for (size_t i = 0; i < COUNT_OF(tags); i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}

TEST(other_formats_are_refused) {
    const weir_format formats[] = {WEIR_FORMAT_CHROME_TRACE, 5, UINT32_MAX};
    weir_pool *pool = new_pool_on("host", NULL);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        char *text = (char *)&text;
        FAILS(weir_pool_report(pool, formats[i], &text), INVALID_ARGUMENT, "");
        CHECK(!text);
    }
    DESTROY(pool);
}

SIM_POOL_TEST(a_report_waits_for_nothing, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    graph graph = capture_block(pool, BLOCK, new_stream(), NULL);
    use_briefly(pool, BLOCK, new_held_stream());
    CU(sim.reset_stats(SIMCUDA_ALL_DEVICES));
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        weir_string_free(valid_report(pool, FORMATS[i]));
    check_nobody_waited();
    destroy_graph(graph);
    DESTROY(pool);
}

TEST(the_system_report_shows_what_is_wrong_and_makes_no_context) {
    setenv("WEIR_POOL_OPTIONS", "limt=\"\xff", 1);
    load_sim();
    char *text;
    for (weir_format format = WEIR_FORMAT_TEXT; format <= WEIR_FORMAT_JSON; format++) {
        OK(weir_system_report(format, &text));
        if (format == WEIR_FORMAT_JSON) check_json(text);
        else check_utf8(text);
        CHECK_HAS(text, "limt");
        CHECK_HAS(text, format == WEIR_FORMAT_JSON ? "85899345920" : "80.00 GiB");
        weir_string_free(text);
    }
    FAILS(weir_system_report(WEIR_FORMAT_CHROME_TRACE, &text), INVALID_ARGUMENT, "");
    CHECK_EQ(sim.contexts(SIMCUDA_ALL_DEVICES), 0);
}
