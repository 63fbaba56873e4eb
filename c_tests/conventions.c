/* What holds for every call: versions, the last error, struct sizes, NULL and silence. */
#include <fcntl.h>
#include <unistd.h>

#include "support.h"

TEST(versions) {
    unsigned major, minor, patch;
    char more;
    CHECK_EQ(sscanf(weir_version(), "%u.%u.%u%c", &major, &minor, &patch, &more), 3);
    CHECK_GE(weir_api_version(), WEIR_API_VERSION);
}

TEST(last_error_lasts_until_the_next_failure) {
    weir_pool *pool;
    CHECK_STR(weir_last_error(), "");
    FAILS(weir_pool_create("abacus", NULL, &pool), INVALID_ARGUMENT, "abacus");
    const char *message = weir_last_error();
    DESTROY(new_pool_on("host", NULL));
    CHECK_HAS(message, "abacus");
    CHECK_HAS(weir_last_error(), "abacus");
    FAILS(weir_pool_create("slate", NULL, &pool), INVALID_ARGUMENT, "slate");
    CHECK_LACKS(weir_last_error(), "abacus");
}

TEST(a_layer_on_top_can_set_the_last_error) {
    FAILS(weir_last_error_set(WEIR_ERROR_IO, "from above"), IO, "from above");
    FAILS(weir_last_error_set(WEIR_ERROR_NOT_FOUND, weir_last_error()), NOT_FOUND, "");
    CHECK_STR(weir_last_error(), "from above");
}

static void *fail_in_own_way(void *pool) {
    weir_oom oom;
    CHECK_STR(weir_last_error(), "");
    FAILS(weir_last_oom(&oom, sizeof oom), NOT_FOUND, "");
    refused(pool, 2, NULL);
    return NULL;
}

TEST(errors_and_verdicts_belong_to_their_thread) {
    weir_pool *pool = new_pool_on("host", "limit=0"), *other;
    refused(pool, 1, NULL);
    FAILS(weir_pool_create("abacus", NULL, &other), INVALID_ARGUMENT, "abacus");
    run_threads(2, fail_in_own_way, pool);
    CHECK_HAS(weir_last_error(), "abacus");
    CHECK_EQ(last_oom().requested_bytes, 1);
    DESTROY(pool);
}

static weir_pool *subject;
static void *subject_block;

static weir_status write_struct(int which, void *out, size_t size) {
    switch (which) {
    case 0: return weir_pool_stats(subject, out, size);
    case 1: return weir_pool_tag_stats(subject, "t", out, size);
    case 2: return weir_device_stats("host", out, size);
    case 3: return weir_block_query(subject_block, out, size);
    default: return weir_last_oom(out, size);
    }
}

TEST(structs_are_written_to_the_callers_size) {
    const size_t sizes[] = {sizeof(weir_stats), sizeof(weir_stats), sizeof(weir_stats),
                            sizeof(weir_block), sizeof(weir_oom)};
    subject = new_pool_on("host", "limit=2MiB");
    OK(weir_tag_set("t"));
    subject_block = take(subject, 1000, NULL);
    refused(subject, GiB, NULL);

    for (int which = 0; which < (int)COUNT_OF(sizes); which++) {
        uint64_t whole[32] = {0}, out[32];
        OK(write_struct(which, whole, sizes[which]));
        CHECK(whole[0] != 0);
        for (size_t words = 1; words < COUNT_OF(out); words++) {
            memset(out, 0xff, sizeof out);
            OK(write_struct(which, out, words * sizeof *out));
            for (size_t i = 0; i < COUNT_OF(out); i++)
                CHECK_EQ(out[i], i < words ? whole[i] : UINT64_MAX);
        }
    }
    give(subject, subject_block, NULL);
    DESTROY(subject);
}

#define INVALID(call) FAILS(call, INVALID_ARGUMENT, "")

TEST(a_null_pool_is_refused) {
    int64_t shape = 1;
    void *block = &block;
    char *text = (char *)&text;
    size_t bytes;
    weir_stats stats;
    FAILS(weir_pool_alloc(NULL, 1, NULL, &block), INVALID_ARGUMENT, "pool");
    CHECK(!block);
    block = &block;
    INVALID(weir_pool_alloc_tensor(NULL, "t", WEIR_INT8, &shape, 1, NULL, &block));
    CHECK(!block);
    INVALID(weir_pool_free(NULL, &bytes, NULL));
    INVALID(weir_pool_retain(NULL, &bytes));
    INVALID(weir_pool_record_stream(NULL, &bytes, NULL));
    INVALID(weir_pool_attach_stream(NULL, NULL));
    INVALID(weir_pool_detach_stream(NULL, NULL));
    INVALID(weir_pool_trim(NULL, 0));
    INVALID(weir_pool_set_limit(NULL, 0));
    INVALID(weir_pool_available(NULL, &bytes));
    INVALID(weir_pool_stats(NULL, &stats, sizeof stats));
    INVALID(weir_pool_tag_stats(NULL, "t", &stats, sizeof stats));
    INVALID(weir_pool_reset_peaks(NULL));
    INVALID(weir_pool_on_oom(NULL, NULL, NULL));
    INVALID(weir_pool_log_to(NULL, NULL));
    INVALID(weir_pool_report(NULL, WEIR_FORMAT_TEXT, &text));
    CHECK(!text);
    DESTROY(NULL);
    weir_string_free(NULL);
}

TEST(a_null_name_or_result_is_refused) {
    weir_pool *pool = new_pool_on("host", NULL), *other = pool;
    void *block = take(pool, 1, NULL);
    int64_t shape = 1;
    weir_stats stats;
    FAILS(weir_pool_create(NULL, NULL, &other), INVALID_ARGUMENT, "device");
    CHECK(!other);
    INVALID(weir_pool_create("host", NULL, NULL));
    INVALID(weir_gpu_count(NULL));
    INVALID(weir_tensor_bytes(WEIR_INT8, &shape, 1, NULL));
    INVALID(weir_pool_alloc(pool, 1, NULL, NULL));
    INVALID(weir_pool_alloc_tensor(pool, "t", WEIR_INT8, &shape, 1, NULL, NULL));
    INVALID(weir_pool_available(pool, NULL));
    INVALID(weir_block_query(block, NULL, sizeof(weir_block)));
    INVALID(weir_pool_stats(pool, NULL, sizeof stats));
    INVALID(weir_pool_tag_stats(pool, NULL, &stats, sizeof stats));
    INVALID(weir_pool_report(pool, WEIR_FORMAT_TEXT, NULL));
    INVALID(weir_device_stats("host", NULL, sizeof stats));
    INVALID(weir_device_stats(NULL, &stats, sizeof stats));
    INVALID(weir_device_reset_peaks(NULL));
    INVALID(weir_device_account(NULL, 1, 1));
    CHECK_EQ(pool_stats(pool).alloc_count, 1);
    refused(pool, (size_t)1 << 60, NULL);
    INVALID(weir_last_oom(NULL, sizeof(weir_oom)));
    give(pool, block, NULL);
    DESTROY(pool);
}

TEST(strings_are_copied) {
    char device[] = "host", options[] = "name=ledger,limit=2MiB", tag[] = "weights";
    weir_pool *pool = new_pool_on(device, options);
    OK(weir_tag_set(tag));
    memset(device, 'x', sizeof device);
    memset(options, 'x', sizeof options);
    memset(tag, 'x', sizeof tag);
    void *block = take(pool, MiB, NULL);
    refused(pool, 4 * MiB, NULL);
    CHECK_HAS(weir_last_error(), "ledger");
    CHECK_HAS(weir_last_error(), "weights");
    give(pool, block, NULL);
    DESTROY(pool);
}

POOL_TEST(nothing_is_printed, EVERY_BACKEND) {
    int output = open(scratch_path("output"), O_WRONLY | O_CREAT, 0600);
    int saved_stdout = dup(STDOUT_FILENO), saved_stderr = dup(STDERR_FILENO);
    weir_pool *pool = new_pool_with("limit=8MiB"), *other;
    void *block, *too_large;
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    weir_pool_create(backend->device, "limt=1G", &other);
    weir_pool_alloc(pool, MiB, NULL, &block);
    weir_pool_alloc(pool, GiB, NULL, &too_large);
    weir_pool_log_to(pool, "/dev/full");
    weir_pool_destroy(pool);
    weir_pool_free(pool, block, NULL);
    weir_pool_free(pool, block, NULL);
    weir_pool_destroy(pool);
    dup2(saved_stdout, STDOUT_FILENO);
    dup2(saved_stderr, STDERR_FILENO);
    char *printed = read_file(scratch_path("output"));
    CHECK_STR(printed, "");
    free(printed);
}
