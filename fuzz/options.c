/* Fuzzes everything that reads text: options, environment variables, sizes and device names. */
#include <ctype.h>

#include "../c_tests/harness.h"
#include "../c_tests/harness/formats.h"

/* The default card's tables would take most of the time. */
#define SMALL_CARD "capacity=1GiB"

/* Text is accepted, or refused with a message that can be shown. */
static bool is_accepted(weir_status status) {
    if (status == WEIR_OK) return true;
    FAILS(status, INVALID_ARGUMENT, "");
    check_utf8(weir_last_error());
    return false;
}

typedef struct meaning {
    bool is_valid;
    uint64_t limit;
} meaning;

/* Whatever is accepted makes a pool that works. */
static meaning read_options(const char *device, const char *text) {
    char *options;
    CHECK(asprintf(&options, "%s,%s", strcmp(device, "virtual") ? "" : SMALL_CARD, text) > 0);
    weir_pool *pool;
    const bool is_valid = is_accepted(weir_pool_create(device, options, &pool));
    CHECK_EQ(is_accepted(weir_pool_check_options(device, options)), is_valid);
    free(options);
    if (!is_valid) return (meaning){false, 0};

    void *block;
    const weir_status status = weir_pool_alloc(pool, 3 * MiB, NULL, &block);
    if (status != WEIR_OK) FAILS(status, OUT_OF_MEMORY, "Remedy");
    char *report;
    OK(weir_pool_report(pool, WEIR_FORMAT_JSON, &report));
    check_json(report);
    weir_string_free(report);
    const weir_stats stats = pool_stats(pool);
    CHECK_LE(stats.reserved_bytes, stats.limit_bytes);
    give(pool, block, NULL);
    OK(weir_pool_destroy(pool));
    return (meaning){true, stats.limit_bytes};
}

static void check_same(meaning a, meaning b) {
    CHECK_EQ(a.is_valid, b.is_valid);
    CHECK_EQ(a.limit, b.limit);
}

/* Neither spaces around them, nor saying them twice, nor their letter case changes anything. */
static void fuzz_pool_options(const char *device, const char *text) {
    const meaning plain = read_options(device, text);
    char *twice;
    CHECK(asprintf(&twice, " %s , %s ", text, text) > 0);
    for (char *letter = twice; *letter; letter++) *letter = (char)toupper((unsigned char)*letter);
    check_same(read_options(device, twice), plain);
    free(twice);
}

static void fuzz_size(const char *text) {
    if (strchr(text, ',')) return;
    weir_pool *pool;
    OK(weir_pool_create("virtual", SMALL_CARD, &pool));
    size_t bytes = 0;
    const bool is_valid = is_accepted(weir_pool_parse_size(pool, text, &bytes));
    OK(weir_pool_destroy(pool));
    char *option;
    CHECK(asprintf(&option, "limit=%s", text) > 0);
    check_same(read_options("virtual", option), (meaning){is_valid, bytes});
    free(option);
}

static void fuzz_variable(const char *variable, const char *text) {
    setenv(variable, text, 1);
    if (!is_accepted(weir_pool_check_options("cuda:0", NULL)))
        CHECK_HAS(weir_last_error(), variable);
    unsetenv(variable);
}

static void fuzz_profiler_options(const char *text) {
    char *options;
    CHECK(asprintf(&options, "memory=1MiB,%s", text) > 0);
    weir_profiler *profiler;
    if (is_accepted(weir_profiler_create("host", options, &profiler)))
        OK(weir_profiler_destroy(profiler));
    free(options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    fuzz_pool_options("virtual", text);
    fuzz_pool_options("host", text);
    fuzz_size(text);
    fuzz_variable("WEIR_POOL_OPTIONS", text);
    fuzz_variable("WEIR_GPU_LIMIT", text);
    fuzz_profiler_options(text);
    is_accepted(weir_pool_check_options(text, NULL));
    free(text);
    return 0;
}
