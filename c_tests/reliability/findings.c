/* The smallest form of each fault that the seeded sequences and the fuzzers have found. */
#include "../support.h"

SIM_POOL_TEST(the_shortfall_leaves_out_what_the_request_would_wait_for, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=64MiB");
    void *live = take(pool, 32 * MiB, NULL);
    use_briefly(pool, 32 * MiB, new_held_stream());
    CHECK_EQ(refused(pool, 34 * MiB, NULL).shortfall_bytes, 2 * MiB);
    give(pool, live, NULL);
    DESTROY(pool);
}

POOL_TEST(frees_on_any_stream_are_available, WITH_DRIVER) {
    weir_pool *pool = new_pool_with("limit=32MiB");
    use_briefly(pool, 32 * MiB, NULL);
    OK(weir_pool_available(pool, &(size_t){0}));
    void *live = take(pool, 2 * MiB, NULL);
    give(pool, take(pool, 30 * MiB, NULL), WEIR_STREAM_ANY);
    size_t available;
    OK(weir_pool_available(pool, &available));
    CHECK_EQ(available, 30 * MiB);
    give(pool, live, NULL);
    DESTROY(pool);
}
