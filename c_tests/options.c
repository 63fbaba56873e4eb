/* Pool options and the environment variables. */
#include "harness/formats.h"
#include "support.h"

static uint64_t limit_from(const char *device, const char *options) {
    weir_pool *pool = new_pool_on(device, options);
    uint64_t limit = pool_stats(pool).limit_bytes;
    DESTROY(pool);
    return limit;
}

static void check_refused(const char *device, const char *options, const char *named) {
    weir_pool *pool = (weir_pool *)&pool;
    if (weir_pool_create(device, options, &pool) != WEIR_ERROR_INVALID_ARGUMENT)
        FAIL("\"%s\" is not refused as invalid", options ? options : "");
    CHECK_HAS(weir_last_error(), named);
    check_utf8(weir_last_error());
    CHECK(!pool);
}

TEST(sizes) {
    const struct { const char *options; uint64_t bytes; } cases[] = {
        {NULL, UINT64_MAX},
        {"", UINT64_MAX},
        {"  ", UINT64_MAX},
        {"limit=0", 0},
        {"limit=101", 101},
        {"limit=50B", 50},
        {"limit=4096B", 4096},
        {"limit=3kB", 3000},
        {"limit=3KiB", 3072},
        {"limit=500MB", 500000000},
        {"limit=500MiB", 500 * MiB},
        {"limit=1.5GiB", 1536 * MiB},
        {"limit=4.1GB", 4100000000},
        {"limit=2 GiB", 2 * GiB},
        {"limit=1TiB", 1024 * GiB},
        {"limit=9007199254740993", 9007199254740993},
        {" LIMIT = 2gib , Name = x ", 2 * GiB},
        {"limit=1GiB,limit=2GiB", 2 * GiB},
        {"limit=25%,capacity=8GiB", 2 * GiB},
        {"capacity=8GiB,limit=12.5%", GiB},
        {"capacity=8GiB,limit=100%", 8 * GiB},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t limit = limit_from("virtual", cases[i].options);
        if (limit != cases[i].bytes) FAIL("\"%s\" gives %zu", cases[i].options, (size_t)limit);
    }
}

SIM_TEST(a_share_is_of_the_whole_gpu) {
    CU(sim.set_capacity(0, 10 * GiB));
    CU(sim.set_external_use(0, 3 * GiB));
    CHECK_EQ(limit_from("cuda:0", "limit=80%"), 8 * GiB);
}

TEST(a_bad_size_is_refused_naming_the_key) {
    const char *sizes[] = {"",     "2G",   "0.8",  "1",        "80",     "100",   "101%",  "-1",
                           "-1GiB", "-5%", "GiB",  "%",        "nan",    "infB",  "nan%",  "1,5GiB",
                           "1.2.3GiB", "12 34", "2GiBs", "16777216TiB", "18446744073709551616"};
    const char *keys[] = {"limit", "headroom", "capacity"};
    for (size_t key = 0; key < COUNT_OF(keys); key++)
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            char options[100];
            snprintf(options, sizeof options, "%s=%s", keys[key], sizes[i]);
            check_refused("virtual", options, strchr(sizes[i], ',') ? "" : keys[key]);
        }
}

TEST(a_refusal_says_what_would_do) {
    check_refused("host", "limit=2G", "GiB");
    check_refused("host", "limit=2G", "GB");
    check_refused("host", "limit=80", "80%");
    check_refused("host", "limit=0.8", "%");
    check_refused("host", "limt=1GiB", "limt");
    check_refused("host", "limt=1GiB", "limit");
}

TEST(other_bad_options_are_refused) {
    check_refused("host", "limit", "limit");
    check_refused("host", "=1GiB", "");
    check_refused("host", "name=", "name");
    check_refused("host", "wait=", "wait");
    check_refused("host", "wait=-1", "wait");
    check_refused("host", "wait=soon", "wait");
    check_refused("host", "wait=nan", "wait");
    check_refused("host", "wait=1e400", "wait");
    check_refused("host", "capacity=1GiB", "capacity");
    check_refused("host", "memory=1MiB", "memory");
    check_refused("host", "\xff\xfe=1", "");
    check_refused("host", "limit=1GiB;wait=1", "limit");
}

GPU_TEST(bad_gpu_options_are_refused) {
    check_refused("cuda:0", "backend=fast", "mapped");
    check_refused("cuda:0", "backend=", "backend");
    check_refused("cuda:0", "peers=maybe", "peers");
    check_refused("cuda:0", "capacity=1GiB", "capacity");
    DESTROY(new_pool_on("cuda:0", " Backend = PLAIN , PEERS = Off , headroom = 5% "));
}

TEST(options_can_be_checked_without_the_driver) {
    load_sim();
    OK(weir_pool_check_options("cuda:9", "limit=80%,backend=plain"));
    FAILS(weir_pool_check_options("cuda", "limit=2G"), INVALID_ARGUMENT, "limit");
    FAILS(weir_pool_check_options("abacus", NULL), INVALID_ARGUMENT, "abacus");
    setenv("WEIR_GPU_LIMIT", "80", 1);
    FAILS(weir_pool_check_options("cuda", NULL), INVALID_ARGUMENT, "WEIR_GPU_LIMIT");
    CHECK_EQ(sim_stats().calls.total, 0);
}

TEST(a_size_can_be_read_as_the_options_do) {
    weir_pool *pool = new_pool_on("virtual", "capacity=8GiB,limit=1GiB");
    size_t bytes;
    OK(weir_pool_parse_size(pool, " 50 % ", &bytes));
    CHECK_EQ(bytes, 4 * GiB);
    FAILS(weir_pool_parse_size(pool, "2G", &bytes), INVALID_ARGUMENT, "GiB");
    FAILS(weir_pool_parse_size(pool, NULL, &bytes), INVALID_ARGUMENT, "");
    DESTROY(pool);
}

POOL_TEST(every_pool_takes_a_name_and_a_wait, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("name=KV Cache,wait=0.5,limit=0");
    refused(pool, 1, NULL);
    CHECK_HAS(weir_last_error(), "KV Cache");
    DESTROY(pool);
}

GPU_TEST(the_environment_gives_defaults_to_cuda_pools_only) {
    setenv("WEIR_POOL_OPTIONS", "limit=1GiB,backend=plain", 1);
    CHECK_EQ(limit_from("cuda:0", NULL), GiB);
    CHECK_EQ(limit_from("cuda:0", "name=other"), GiB);
    CHECK_EQ(limit_from("cuda:0", "limit=2GiB"), 2 * GiB);
    CHECK_EQ(limit_from("pinned:0", NULL), UINT64_MAX);
    CHECK_EQ(limit_from("host", NULL), UINT64_MAX);
    CHECK_EQ(limit_from("virtual", NULL), UINT64_MAX);
}

GPU_TEST(bad_default_options_name_their_variable) {
    setenv("WEIR_POOL_OPTIONS", "limit=2G", 1);
    check_refused("cuda:0", NULL, "WEIR_POOL_OPTIONS");
    check_refused("cuda:0", "limit=1GiB", "WEIR_POOL_OPTIONS");
    DESTROY(new_pool_on("host", NULL));
}

GPU_TEST(a_bad_gpu_limit_names_its_variable) {
    setenv("WEIR_GPU_LIMIT", "80", 1);
    check_refused("cuda:0", NULL, "WEIR_GPU_LIMIT");
    check_refused("cuda:0", "limit=1GiB", "WEIR_GPU_LIMIT");
}

GPU_TEST(empty_variables_count_as_unset) {
    setenv("WEIR_POOL_OPTIONS", "", 1);
    setenv("WEIR_GPU_LIMIT", "", 1);
    setenv("WEIR_LOG_DIR", "", 1);
    CHECK_EQ(limit_from("cuda:0", NULL), UINT64_MAX);
    CHECK_EQ(device_stats("cuda:0").limit_bytes, UINT64_MAX);
}
