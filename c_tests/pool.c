/* Blocks: taking, freeing, finding and trimming them. */
#include <sys/resource.h>
#include <unistd.h>

#include "support.h"

POOL_TEST(blocks_are_aligned_apart_and_keep_their_bytes, EVERY_BACKEND) {
    const size_t sizes[] = {1, 255, 256, 257, 4095, MiB, PAGE - 1, PAGE, PAGE + 1, 3, 21 * MiB + 5};
    void *blocks[COUNT_OF(sizes)];
    weir_pool *pool = new_pool();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = take(pool, sizes[i], NULL);
        stamp(blocks[i], sizes[i], (unsigned char)i, NULL);
        for (size_t j = 0; j < i; j++) CHECK(!overlap(blocks[i], sizes[i], blocks[j], sizes[j]));
    }
    check_books();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_stamp(blocks[i], sizes[i], (unsigned char)i);
        give(pool, blocks[i], NULL);
    }
    DESTROY(pool);
}

POOL_TEST(nothing_is_null_and_costs_nothing, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("limit=0");
    void *block = &block;
    OK(weir_pool_alloc(pool, 0, NULL, &block));
    CHECK(!block);
    give(pool, NULL, NULL);
    weir_stats stats = pool_stats(pool);
    CHECK_EQ(stats.alloc_count + stats.free_count + stats.live_blocks + stats.reserved_bytes, 0);
    DESTROY(pool);
}

POOL_TEST(small_blocks_share_pages, EVERY_BACKEND) {
    static void *blocks[8192];
    weir_pool *pool = new_pool_with("limit=4MiB");
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(pool, 300, NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    use_briefly(pool, 4 * MiB, NULL);
    DESTROY(pool);
}

POOL_TEST(the_best_fitting_hole_is_used, PAGED) {
    const size_t holes[] = {300 * KiB, 100 * KiB + 1024, 100 * KiB + 512, 200 * KiB};
    void *freed[COUNT_OF(holes)], *walls[COUNT_OF(holes)];
    weir_pool *pool = new_pool();
    for (size_t i = 0; i < COUNT_OF(holes); i++) {
        freed[i] = take(pool, holes[i], NULL);
        walls[i] = take(pool, 100 * KiB, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(holes); i++) give(pool, freed[i], NULL);
    CHECK(overlap(use_briefly(pool, 100 * KiB, NULL), 1, freed[2], holes[2]));
    for (size_t i = 0; i < COUNT_OF(holes); i++) give(pool, walls[i], NULL);
    DESTROY(pool);
}

static void check_not_a_block_of(weir_pool *pool, void *pointer) {
    weir_stats before = pool_stats(pool);
    char address[32];
    snprintf(address, sizeof address, "%llx", ADDRESS(pointer));
    FAILS(weir_pool_free(pool, pointer, NULL), INVALID_ARGUMENT, address);
    FAILS(weir_pool_retain(pool, pointer), INVALID_ARGUMENT, address);
    FAILS(weir_pool_record_stream(pool, pointer, NULL), INVALID_ARGUMENT, address);
    weir_stats after = pool_stats(pool);
    CHECK(memcmp(&before, &after, sizeof before) == 0);
}

POOL_TEST(only_live_blocks_of_the_pool_are_accepted, EVERY_BACKEND) {
    weir_pool *pool = new_pool(), *other = new_pool();
    char *live = take(pool, MiB, NULL), *foreign = take(other, MiB, NULL);
    char *freed = use_briefly(pool, MiB, NULL);
    void *strangers[] = {freed, live + 1, live + 256, live + MiB - 1, &pool, (void *)256,
                         (void *)(UINTPTR_MAX - 255)};
    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        weir_block found;
        check_not_a_block_of(pool, strangers[i]);
        FAILS(weir_block_query(strangers[i], &found, sizeof found), NOT_FOUND, "");
    }
    check_not_a_block_of(pool, foreign);
    give(pool, live, NULL);
    give(other, foreign, NULL);
    DESTROY(pool);
    DESTROY(other);
}

GPU_TEST(a_block_is_traced_to_its_pool) {
    const char *devices[] = {"cuda:0", "cuda:0", "pinned:0", "host", "host", "virtual", "virtual"};
    weir_pool *pools[COUNT_OF(devices)];
    void *blocks[COUNT_OF(devices)];
    weir_block found;
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        pools[i] = new_pool_on(devices[i], i == 1 ? "backend=plain" : NULL);
        blocks[i] = take(pools[i], 1000 + i, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        OK(weir_block_query(blocks[i], &found, sizeof found));
        CHECK(found.pool == pools[i]);
        CHECK_EQ(found.bytes, 1000 + i);
        give(found.pool, blocks[i], NULL);
        DESTROY(pools[i]);
        FAILS(weir_block_query(blocks[i], &found, sizeof found), NOT_FOUND, "");
    }
    FAILS(weir_block_query(NULL, &found, sizeof found), NOT_FOUND, "");
}

POOL_TEST(huge_requests_fail_cleanly, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    void *block = &block;
    FAILS(weir_pool_alloc(pool, (size_t)PTRDIFF_MAX + 1, NULL, &block), INVALID_ARGUMENT, "");
    CHECK(!block);
    CHECK_EQ(pool_stats(pool).oom_count, 0);
    refused(pool, PTRDIFF_MAX, NULL);
    refused(pool, (size_t)1 << 50, NULL);
    CHECK_EQ(pool_stats(pool).oom_count, 2);
    use_briefly(pool, MiB, NULL);
    DESTROY(pool);
}

POOL_TEST(destroy_names_live_blocks_and_changes_nothing, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    OK(weir_tag_set("forgotten"));
    void *block = take(pool, MiB, NULL);
    stamp(block, MiB, 9, NULL);
    use_briefly(pool, 16 * MiB, NULL);
    weir_stats before = pool_stats(pool);
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "forgotten");
    weir_stats after = pool_stats(pool);
    CHECK(memcmp(&before, &after, sizeof before) == 0);
    check_stamp(block, MiB, 9);
    use_briefly(pool, 64 * MiB, NULL);
    give(pool, block, NULL);
    DESTROY(pool);
}

TEST(the_message_about_live_blocks_stays_short) {
    static void *blocks[10000];
    weir_pool *pool = new_pool_on("virtual", NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(pool, 1 + i, NULL);
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "10000");
    CHECK_LE(strlen(weir_last_error()), 2000);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}

POOL_TEST(trim_keeps_what_it_is_told_to, EVERY_BACKEND) {
    void *blocks[16];
    weir_pool *pool = new_pool_with("limit=1GiB");
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(pool, BLOCK, NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    uint64_t held = reserved(pool);
    CHECK_GE(held, 16 * BLOCK);
    OK(weir_pool_trim(pool, SIZE_MAX));
    OK(weir_pool_trim(pool, held));
    CHECK_EQ(reserved(pool), held);
    OK(weir_pool_trim(pool, 256 * MiB + 1));
    CHECK_IN(reserved(pool), backend_is(PAGED) ? 256 * MiB : 128 * MiB, 256 * MiB);
    check_books();
    OK(weir_pool_trim(pool, 0));
    CHECK_EQ(reserved(pool), 0);
    check_books();
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

POOL_TEST(trim_gives_host_memory_back_to_the_system, HOST) {
    weir_pool *pool = new_pool();
    void *block = take(pool, 128 * MiB, NULL);
    memset(block, 1, 128 * MiB);
    size_t resident = resident_bytes();
    give(pool, block, NULL);
    OK(weir_pool_trim(pool, 0));
    CHECK_LE(resident_bytes(), resident - 100 * MiB);
    DESTROY(pool);
}

/* Batch systems set `ulimit -v`, and a pool must not claim all that it leaves. */
POOL_TEST(a_host_pool_lives_within_an_address_limit, HOST) {
    DESTROY(new_pool());
    char *statm = read_file("/proc/self/statm");
    rlim_t most = strtoull(statm, NULL, 10) * (size_t)getpagesize() + GiB;
    free(statm);
    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){most, most}), 0);
    weir_pool *pool = new_pool();
    void *block = take(pool, 200 * MiB, NULL), *plain = malloc(200 * MiB);
    CHECK(plain);
    free(plain);
    refused(pool, 2 * GiB, NULL);
    give(pool, block, NULL);
    DESTROY(pool);
}

POOL_TEST(a_second_destroy_is_refused, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    DESTROY(pool);
    FAILS(weir_pool_destroy(pool), INVALID_ARGUMENT, "destroyed");
}

POOL_TEST(blocks_that_a_gpu_may_use_are_aligned_for_textures, WITH_DRIVER | VIRTUAL) {
    weir_pool *pool = new_pool();
    void *blocks[16];
    for (size_t i = 0; i < 16; i++) blocks[i] = take(pool, i % 3 ? 100 * i : 4 * MiB + 1, NULL);
    for (size_t i = 0; i < 16; i++) CHECK_EQ(ADDRESS(blocks[i]) % 512, 0);
    for (size_t i = 0; i < 16; i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}
