/* Tags and their statistics. */
#include <malloc.h>

#include "support.h"

static weir_stats tag_stats(const weir_pool *pool, const char *tag) {
    weir_stats stats;
    OK(weir_pool_tag_stats(pool, tag, &stats, sizeof stats));
    return stats;
}

static void *take_as(weir_pool *pool, const char *tag, size_t bytes) {
    OK(weir_tag_set(tag));
    return take(pool, bytes, NULL);
}

static void *set_own_tag(void *unused) {
    CHECK_STR(weir_tag_get(), "");
    OK(weir_tag_set("worker"));
    return unused;
}

TEST(each_thread_has_its_own_tag) {
    CHECK_STR(weir_tag_get(), "");
    OK(weir_tag_set("model/kv"));
    const char *tag = weir_tag_get();
    run_threads(2, set_own_tag, NULL);
    CHECK_STR(tag, "model/kv");
    OK(weir_tag_set(weir_tag_get()));
    CHECK_STR(weir_tag_get(), "model/kv");
    OK(weir_tag_set("\xff raw"));
    CHECK_STR(weir_tag_get(), "\xff raw");
    OK(weir_tag_set(NULL));
    CHECK_STR(weir_tag_get(), "");
}

POOL_TEST(a_block_stays_charged_to_its_tag, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=8MiB"), *other = new_pool();
    void *untagged = take(pool, 1, NULL), *a = take_as(pool, "a", 100), *inherited, *named;
    void *elsewhere = take(other, 7, NULL);
    int64_t shape = 10;
    OK(weir_pool_alloc_tensor(pool, NULL, WEIR_INT16, &shape, 1, NULL, &inherited));
    OK(weir_pool_alloc_tensor(pool, "b", WEIR_INT32, &shape, 1, NULL, &named));
    CHECK_STR(weir_tag_get(), "a");
    refused(pool, GiB, NULL);
    OK(weir_tag_set("b"));
    give(pool, a, NULL);

    weir_stats stats = tag_stats(pool, "a");
    weir_stats expected = {.allocated_bytes = 20, .peak_allocated_bytes = 120, .live_blocks = 1,
                           .alloc_count = 2, .free_count = 1, .oom_count = 1};
    CHECK(memcmp(&stats, &expected, sizeof stats) == 0);
    CHECK_EQ(tag_stats(pool, "b").allocated_bytes, 40);
    CHECK_EQ(tag_stats(other, "a").allocated_bytes, 7);
    FAILS(weir_pool_tag_stats(other, "b", &stats, sizeof stats), NOT_FOUND, "b");

    OK(weir_pool_reset_peaks(pool));
    CHECK_EQ(tag_stats(pool, "a").peak_allocated_bytes, 20);
    give(pool, untagged, NULL);
    give(pool, inherited, NULL);
    give(pool, named, NULL);
    give(other, elsewhere, NULL);
    CHECK_EQ(tag_stats(pool, "b").peak_allocated_bytes, 40);
    DESTROY(pool);
    DESTROY(other);
}

TEST(a_tag_includes_those_below_it_with_a_true_peak) {
    weir_pool *pool = new_pool_on("virtual", NULL);
    weir_stats stats;
    give(pool, take_as(pool, "model/kv/0", 500), NULL);
    give(pool, take_as(pool, "model/weights", 400), NULL);
    CHECK_EQ(tag_stats(pool, "model").peak_allocated_bytes, 500);
    void *blocks[] = {take_as(pool, "model/kv/1", 300), take_as(pool, "model/weights", 300),
                      take_as(pool, "model", 1), take_as(pool, "models", 5000)};
    CHECK_EQ(tag_stats(pool, "model").allocated_bytes, 601);
    CHECK_EQ(tag_stats(pool, "model").peak_allocated_bytes, 601);
    CHECK_EQ(tag_stats(pool, "model").alloc_count, 5);
    CHECK_EQ(tag_stats(pool, "model/kv").allocated_bytes, 300);
    FAILS(weir_pool_tag_stats(pool, "mod", &stats, sizeof stats), NOT_FOUND, "mod");
    FAILS(weir_pool_tag_stats(pool, "kv", &stats, sizeof stats), NOT_FOUND, "kv");
    FAILS(weir_pool_tag_stats(pool, "Model", &stats, sizeof stats), NOT_FOUND, "Model");
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}

TEST(a_new_pool_does_not_inherit_an_old_ones_tags) {
    OK(weir_tag_set("kept"));
    for (size_t i = 1; i < 5; i++) {
        weir_pool *pool = new_pool_on("virtual", NULL);
        give(pool, take(pool, i, NULL), NULL);
        CHECK_EQ(tag_stats(pool, "kept").alloc_count, 1);
        DESTROY(pool);
    }
}

TEST(a_long_tag_comes_back_whole) {
    char tag[5000] = {0};
    memset(tag, 'x', sizeof tag - 1);
    OK(weir_tag_set(tag));
    OK(weir_tag_set(weir_tag_get()));
    CHECK_STR(weir_tag_get(), tag);
    OK(weir_tag_set(weir_tag_get() + 4990));
    CHECK_STR(weir_tag_get(), tag + 4990);
}

TEST(long_and_odd_tags_stay_apart) {
    char long_tags[2][5000] = {{0}}, deep[5000] = {0};
    for (size_t i = 0; i < 2; i++) {
        memset(long_tags[i], 'x', 4998);
        long_tags[i][4998] = (char)('a' + i);
    }
    for (size_t i = 0; i < 4999; i++) deep[i] = i % 2 ? '/' : 'd';
    const char *tags[] = {long_tags[0], long_tags[1], deep, "\xff", "\xfe", "/", "a//b", "c/"};
    weir_pool *pool = new_pool_on("virtual", NULL);
    for (size_t i = 0; i < COUNT_OF(tags); i++) give(pool, take_as(pool, tags[i], 1 + i), NULL);
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        CHECK_EQ(tag_stats(pool, tags[i]).peak_allocated_bytes, 1 + i);
        CHECK_EQ(tag_stats(pool, tags[i]).alloc_count, 1);
    }
    DESTROY(pool);
}

static void use_numbered_tags(weir_pool *pool, int from, int to) {
    for (int i = from; i < to; i++) {
        char tag[32];
        int64_t shape[] = {1 + i % 1000, 1 + i / 1000};
        void *block;
        snprintf(tag, sizeof tag, "request-%d", i);
        OK(weir_tag_set(tag));
        OK(weir_pool_alloc_tensor(pool, NULL, WEIR_INT8, shape, 2, NULL, &block));
        give(pool, block, NULL);
    }
}

TEST(past_the_bound_the_tags_that_were_idle_longest_retire) {
    weir_pool *pool = new_pool_on("virtual", NULL);
    weir_stats stats;
    void *weights = take_as(pool, "model/weights", 1000);
    use_numbered_tags(pool, 0, 20000);
    size_t in_use = mallinfo2().uordblks;
    for (int i = 20000; i < 100000; i += 1000) {
        use_numbered_tags(pool, i, i + 1000);
        give(pool, take_as(pool, "scratch", 1), NULL);
    }
    CHECK_LE(mallinfo2().uordblks, in_use + 64 * KiB);
    CHECK_EQ(tag_stats(pool, "request-99999").alloc_count, 1);
    CHECK_EQ(tag_stats(pool, "scratch").alloc_count, 80);
    CHECK_EQ(tag_stats(pool, "model").allocated_bytes, 1000);
    FAILS(weir_pool_tag_stats(pool, "request-7", &stats, sizeof stats), NOT_FOUND, "request-7");
    FAILS(weir_pool_tag_stats(pool, "(other)", &stats, sizeof stats), NOT_FOUND, "");
    give(pool, weights, NULL);
    DESTROY(pool);
}

TEST(live_tags_past_the_bound_are_other_and_still_count_for_their_parent) {
    static void *blocks[5000];
    weir_pool *pool = new_pool_on("virtual", NULL);
    for (int i = 0; i < 5000; i++) {
        char tag[32];
        snprintf(tag, sizeof tag, "chat/%d", i);
        blocks[i] = take_as(pool, tag, 1);
    }
    CHECK_EQ(tag_stats(pool, "chat").allocated_bytes, 5000);
    CHECK_EQ(tag_stats(pool, "(other)").allocated_bytes, 5000 - 4095);
    for (int i = 0; i < 5000; i++) give(pool, blocks[i], NULL);
    give(pool, take_as(pool, "late/kv", 1000), NULL);
    CHECK_EQ(tag_stats(pool, "late/kv").peak_allocated_bytes, 1000);
    CHECK_EQ(tag_stats(pool, "chat").alloc_count, 5000);
    DESTROY(pool);
}
