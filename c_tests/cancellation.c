/* pthread_cancel of a thread that is inside Weir takes effect only once it is out again. */
#include "support.h"

static weir_pool *pool;
static weir_profiler *profiler;
static void (*call)(void);
static bool has_returned;

/* A cancellation that is pending acts at the first cancellation point. */
static void *call_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    call();
    has_returned = true;
    pthread_testcancel();
    return unused;
}

static void check_survives(void (*body)(void)) {
    call = body, has_returned = false;
    CHECK(join_thread(start_thread(call_cancelled, NULL)) == PTHREAD_CANCELED);
    CHECK(has_returned);
}

static bool nap(weir_pool *full, size_t bytes, void *user) {
    (void)full, (void)bytes, (void)user;
    sleep_ms(1);
    return false;
}

static void create_and_log(void) {
    pool = new_pool_with("limit=32MiB,wait=0.05");
    OK(weir_pool_log_to(pool, "/dev/null"));
    OK(weir_pool_on_oom(pool, nap, NULL));
}

static void allocate_and_fail(void) {
    give(pool, take(pool, BLOCK, NULL), NULL);
    refused(pool, 2 * BLOCK, NULL);
}

static void destroy(void) {
    DESTROY(pool);
}

POOL_TEST(in_a_log_a_handler_and_a_verdict, EVERY_BACKEND) {
    check_survives(create_and_log);
    check_survives(allocate_and_fail);
    check_survives(destroy);
}

static void wait_in_vain(void) {
    refused(pool, BLOCK, WEIR_STREAM_ANY);
}

SIM_POOL_TEST(in_a_wait_for_the_device, WITH_DRIVER) {
    create_and_log();
    use_briefly(pool, BLOCK, new_held_stream());
    check_survives(wait_in_vain);
    check_survives(destroy);
}

static void time_a_span(void) {
    weir_span span;
    OK(weir_profiler_create("host", "log=on", &profiler));
    OK(weir_profiler_start(profiler));
    OK(weir_profiler_begin(profiler, "step", NULL, &span));
    OK(weir_profiler_end(profiler, span));
    OK(weir_profiler_destroy(profiler));
}

TEST(in_a_span_that_prints) {
    CHECK(freopen("/dev/null", "w", stderr));
    check_survives(time_a_span);
}

static void churn(void) {
    for (int i = 0; i < 200000; i++) give(pool, take(pool, 4096, NULL), NULL);
}

TEST(behind_a_busy_lock) {
    pthread_t threads[8];
    pool = new_pool_on("host", "limit=32MiB");
    call = churn;
    for (size_t i = 0; i < 8; i++) threads[i] = start_thread(call_cancelled, NULL);
    for (size_t i = 0; i < 8; i++) CHECK(join_thread(threads[i]) == PTHREAD_CANCELED);
    CHECK_EQ(pool_stats(pool).free_count, 8 * 200000);
    DESTROY(pool);
}
