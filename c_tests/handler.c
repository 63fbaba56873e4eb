/* The out-of-memory handler. */
#include "support.h"

typedef struct cache {
    void *blocks[8];
    size_t count;
    int calls;
} cache;

static weir_pool *new_full_pool(cache *cache, weir_oom_handler handler) {
    weir_pool *pool = new_pool_with("limit=%zu", 8 * BLOCK);
    while (cache->count < 8) cache->blocks[cache->count++] = take(pool, BLOCK, NULL);
    OK(weir_pool_on_oom(pool, handler, cache));
    return pool;
}

static void empty_and_destroy(weir_pool *pool, cache *cache) {
    while (cache->count > 0) give(pool, cache->blocks[--cache->count], NULL);
    DESTROY(pool);
}

static bool evict_one(weir_pool *pool, size_t bytes, void *user) {
    cache *cache = user;
    cache->calls++;
    CHECK_EQ(last_oom().requested_bytes, bytes);
    CHECK_EQ(last_oom().allocated_bytes, pool_stats(pool).allocated_bytes);
    if (cache->count == 0) return false;
    give(pool, cache->blocks[--cache->count], NULL);
    return true;
}

POOL_TEST(it_is_called_until_there_is_room, EVERY_BACKEND) {
    cache cache = {0};
    weir_pool *pool = new_full_pool(&cache, evict_one);
    use_briefly(pool, 3 * BLOCK, NULL);
    use_briefly(pool, 3 * BLOCK, NULL);
    CHECK_EQ(cache.calls, 3);
    CHECK_EQ(pool_stats(pool).oom_count, 0);
    CHECK_EQ(device_stats(backend->device).oom_count, 0);

    CHECK_EQ(refused(pool, 9 * BLOCK, NULL).allocated_bytes, 0);
    CHECK_EQ(pool_stats(pool).oom_count, 1);
    empty_and_destroy(pool, &cache);
}

POOL_TEST(a_free_that_only_opens_a_hole_can_rescue_a_request, EVERY_BACKEND) {
    cache cache = {0};
    weir_pool *pool = new_pool_with("limit=%zu", PAGE);
    while (cache.count < 8) cache.blocks[cache.count++] = take(pool, PAGE / 8, NULL);
    OK(weir_pool_on_oom(pool, evict_one, &cache));
    use_briefly(pool, PAGE / 8, NULL);
    CHECK_EQ(cache.calls, 1);
    empty_and_destroy(pool, &cache);
}

static bool do_nothing(weir_pool *pool, size_t bytes, void *user) {
    (void)pool, (void)bytes;
    ((cache *)user)->calls++;
    return true;
}

POOL_TEST(it_is_not_called_again_if_it_made_no_room, EVERY_BACKEND) {
    cache cache = {0};
    void *block;
    weir_pool *pool = new_full_pool(&cache, do_nothing);
    refused(pool, BLOCK, NULL);
    CHECK_EQ(cache.calls, 1);
    FAILS(weir_pool_alloc(pool, SIZE_MAX, NULL, &block), INVALID_ARGUMENT, "");
    OK(weir_pool_on_oom(pool, NULL, NULL));
    refused(pool, BLOCK, NULL);
    CHECK_EQ(cache.calls, 1);
    CHECK_EQ(pool_stats(pool).oom_count, 2);
    empty_and_destroy(pool, &cache);
}

static bool evict_but_decline(weir_pool *pool, size_t bytes, void *user) {
    return !evict_one(pool, bytes, user);
}

POOL_TEST(false_fails_the_request, EVERY_BACKEND) {
    cache cache = {0};
    weir_pool *pool = new_full_pool(&cache, evict_but_decline);
    refused(pool, BLOCK, NULL);
    CHECK_EQ(cache.calls, 1);
    empty_and_destroy(pool, &cache);
}

static bool fail_inside(weir_pool *pool, size_t bytes, void *user) {
    ((cache *)user)->calls++;
    refused(pool, bytes + 12345, NULL);
    FAILS(weir_pool_free(pool, user, NULL), INVALID_ARGUMENT, "");
    return false;
}

POOL_TEST(it_is_not_called_from_within_itself, EVERY_BACKEND) {
    cache cache = {0};
    weir_pool *pool = new_full_pool(&cache, fail_inside);
    refused(pool, BLOCK, NULL);
    CHECK_EQ(cache.calls, 1);
    empty_and_destroy(pool, &cache);
}

static bool raise_the_limit_once(weir_pool *pool, size_t bytes, void *user) {
    (void)bytes;
    ((cache *)user)->calls++;
    char *report;
    OK(weir_pool_report(pool, WEIR_FORMAT_TEXT, &report));
    weir_string_free(report);
    OK(weir_pool_trim(pool, 0));
    DESTROY(new_pool());
    OK(weir_pool_set_limit(pool, last_oom().limit_bytes + last_oom().shortfall_bytes));
    OK(weir_pool_on_oom(pool, NULL, NULL));
    return true;
}

POOL_TEST(it_may_call_weir_and_remove_itself, EVERY_BACKEND) {
    cache cache = {0};
    weir_pool *pool = new_full_pool(&cache, raise_the_limit_once);
    use_briefly(pool, BLOCK, NULL);
    refused(pool, 2 * BLOCK, NULL);
    CHECK_EQ(cache.calls, 1);
    empty_and_destroy(pool, &cache);
}

static bool retag_and_evict(weir_pool *pool, size_t bytes, void *user) {
    OK(weir_tag_set("eviction"));
    OK(weir_tag_set("a tag that is too long for the buffer that held the one before it"));
    return evict_one(pool, bytes, user);
}

POOL_TEST(a_request_keeps_its_tag_while_the_handler_sets_another, HOST) {
    cache cache = {0};
    weir_stats stats;
    weir_pool *pool = new_full_pool(&cache, retag_and_evict);
    OK(weir_tag_set("original"));
    use_briefly(pool, BLOCK, NULL);
    OK(weir_pool_tag_stats(pool, "original", &stats, sizeof stats));
    CHECK_EQ(stats.peak_allocated_bytes, BLOCK);
    empty_and_destroy(pool, &cache);
}

static bool destroy_own_pool(weir_pool *pool, size_t bytes, void *user) {
    (void)bytes, (void)user;
    FAILS(weir_pool_destroy(pool), WRONG_STATE, "handler");
    return true;
}

POOL_TEST(it_cannot_destroy_the_pool_under_its_request, HOST) {
    weir_pool *pool = new_one_block_pool();
    OK(weir_pool_on_oom(pool, destroy_own_pool, NULL));
    refused(pool, GiB, NULL);
    DESTROY(pool);
}

static bool check_thread_is_as_it_was(weir_pool *pool, size_t bytes, void *context) {
    (void)pool, (void)bytes;
    CUcontext current;
    int mode = CAPTURE_GLOBAL;
    CU(cu.CtxGetCurrent(&current));
    CU(cu.ThreadExchangeStreamCaptureMode(&mode));
    CHECK(current == context);
    CHECK_EQ(mode, CAPTURE_GLOBAL);
    CU(sim.set_external_use(0, 0));
    return true;
}

SIM_POOL_TEST(it_runs_in_the_callers_context_and_may_free_foreign_memory, ON_GPU) {
    weir_pool *pool = new_pool_on_card(BLOCK, "");
    CU(sim.set_external_use(0, BLOCK));
    OK(weir_pool_on_oom(pool, check_thread_is_as_it_was, use_gpu(1)));
    give(pool, take(pool, BLOCK, NULL), NULL);
    DESTROY(pool);
}

static int entered, may_leave, left, removed;

static bool linger(weir_pool *pool, size_t bytes, void *user) {
    (void)pool, (void)bytes, (void)user;
    INCREMENT(entered);
    AWAIT(LOAD(may_leave));
    INCREMENT(left);
    return false;
}

static void *run_out(void *pool) {
    refused(pool, GiB, NULL);
    return NULL;
}

static void *remove_handler(void *pool) {
    OK(weir_pool_on_oom(pool, NULL, NULL));
    CHECK_EQ(LOAD(left), 2);
    INCREMENT(removed);
    return NULL;
}

POOL_TEST(removal_waits_for_threads_that_are_running_it, MAPPED | HOST) {
    weir_pool *pool = new_one_block_pool();
    OK(weir_pool_on_oom(pool, linger, NULL));
    pthread_t threads[3] = {start_thread(run_out, pool), start_thread(run_out, pool)};
    AWAIT(LOAD(entered) == 2);
    threads[2] = start_thread(remove_handler, pool);
    sleep_ms(30);
    use_briefly(pool, BLOCK, NULL);
    CHECK_EQ(LOAD(removed), 0);
    INCREMENT(may_leave);
    for (size_t i = 0; i < COUNT_OF(threads); i++) join_thread(threads[i]);
    DESTROY(pool);
}

static bool meet_and_remove_itself(weir_pool *pool, size_t bytes, void *user) {
    (void)bytes, (void)user;
    INCREMENT(entered);
    AWAIT(LOAD(entered) == 2);
    OK(weir_pool_on_oom(pool, NULL, NULL));
    return false;
}

POOL_TEST(two_threads_may_remove_it_from_within, HOST) {
    weir_pool *pool = new_one_block_pool();
    OK(weir_pool_on_oom(pool, meet_and_remove_itself, NULL));
    run_threads(2, run_out, pool);
    DESTROY(pool);
}

typedef struct crumbs {
    void *blocks[40000];
    size_t count, evicted;
} crumbs;

static bool evict_a_crumb(weir_pool *pool, size_t bytes, void *user) {
    crumbs *all = user;
    (void)bytes;
    return all->evicted < all->count && !weir_pool_free(pool, all->blocks[all->evicted++], NULL);
}

POOL_TEST(it_is_called_again_while_it_frees_less_than_a_page, EVERY_BACKEND) {
    static crumbs all;
    weir_pool *pool = new_pool_with("limit=16MiB");
    while (!weir_pool_alloc(pool, 512, NULL, &all.blocks[all.count])) all.count++;
    OK(weir_pool_on_oom(pool, evict_a_crumb, &all));
    give(pool, take(pool, 4 * MiB, NULL), NULL);
    CHECK_IN(all.evicted, 4 * MiB / 512, 4 * MiB / 512 * 65 / 64 + 1);
    while (evict_a_crumb(pool, 0, &all)) {}
    DESTROY(pool);
}

static bool churn(weir_pool *pool, size_t bytes, void *calls) {
    (void)bytes, ++*(int *)calls;
    give(pool, take(pool, KiB, NULL), NULL);
    return true;
}

POOL_TEST(freeing_what_it_took_itself_is_no_progress, HOST) {
    int calls = 0;
    weir_pool *pool = new_pool_with("limit=16MiB");
    OK(weir_pool_on_oom(pool, churn, &calls));
    refused(pool, 32 * MiB, NULL);
    CHECK_EQ(calls, 1);
    DESTROY(pool);
}
