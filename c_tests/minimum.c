/* min=: memory that nobody takes away. */
#include "support.h"

POOL_TEST(it_is_taken_at_once_serves_requests_and_survives_trims, EVERY_BACKEND) {
    weir_pool *pool = new_pool_with("min=63MiB,limit=256MiB");
    uint64_t seed = 1;
    CHECK_EQ(reserved(pool), 64 * MiB);
    CHECK_EQ(pool_stats(pool).alloc_count, 0);
    use_briefly(pool, 60 * MiB, NULL);
    CHECK_EQ(reserved(pool), 64 * MiB);
    for (int round = 0; round < 50; round++) {
        use_briefly(pool, 1 + random_below(&seed, 256 * MiB), NULL);
        OK(weir_pool_trim(pool, 0));
        CHECK_GE(reserved(pool), 64 * MiB);
        if (backend_is(PAGED)) CHECK_EQ(reserved(pool), 64 * MiB);
    }
    FAILS(weir_pool_set_limit(pool, 32 * MiB), WRONG_STATE, "min=");
    DESTROY(pool);
    CHECK_EQ(device_stats(backend->device).reserved_bytes, 0);
}

SIM_POOL_TEST(no_sibling_gets_it_and_the_verdict_says_so, ON_GPU) {
    weir_pool *greedy = new_pool_on_card(128 * MiB, "headroom=0"), *third;
    use_briefly(greedy, 128 * MiB, NULL);
    weir_pool *sure = new_pool_with("min=48MiB,headroom=0");
    size_t available;
    void *block = take(greedy, 80 * MiB, NULL);
    OK(weir_pool_available(greedy, &available));
    CHECK_EQ(available, 0);
    refused(greedy, PAGE, NULL);
    CHECK_HAS(weir_last_error(), "48.00 MiB is idle but guaranteed to them by min=");
    FAILS(weir_pool_create("cuda:0", "min=2MiB", &third), OUT_OF_MEMORY, "min=");
    FAILS(weir_pool_create("cuda:0", "min=4MiB,limit=2MiB", &third), INVALID_ARGUMENT, "limit");
    use_briefly(sure, 48 * MiB, NULL);
    give(greedy, block, NULL);
    DESTROY(sure);
    use_briefly(greedy, 128 * MiB, NULL);
    DESTROY(greedy);
}

POOL_TEST(only_sleep_takes_it_until_the_wake, PAGED) {
    weir_pool *pool = new_pool_with("min=32MiB,limit=64MiB");
    OK(weir_pool_set_apart(pool, "model"));
    OK(weir_tag_set("model"));
    void *weights = take(pool, 24 * MiB, NULL);
    CHECK_EQ(reserved(pool), 32 * MiB);
    OK(weir_pool_sleep(pool, "model", WEIR_SLEEP_DISCARD));
    CHECK_EQ(reserved(pool), 8 * MiB);
    give(pool, weights, NULL);
    OK(weir_pool_wake(pool, "model"));
    CHECK_EQ(reserved(pool), 32 * MiB);
    DESTROY(pool);
}
