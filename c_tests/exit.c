/* Frees and destroys as threads and the process end. See also cpp/static_destructor.cpp. */
#include "support.h"

static weir_pool *pool;
static void *blocks[3];
static CUstream stream;

static void fill_pool(void) {
    pool = new_pool();
    stream = new_stream();
    CUstream attached = new_stream();
    OK(weir_pool_attach_stream(pool, attached));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(pool, BLOCK, stream);
    OK(weir_pool_record_stream(pool, blocks[0], attached));
    use_briefly(pool, BLOCK, attached);
    use_briefly(pool, BLOCK, new_held_stream());
    allow_leaks();
}

static void clean_up(void) {
    give(pool, blocks[0], stream);
    give(pool, blocks[1], NULL);
    give(pool, blocks[2], WEIR_STREAM_ANY);
    FAILS(weir_pool_free(pool, blocks[0], NULL), INVALID_ARGUMENT, "");
    DESTROY(pool);
    CHECK_EQ(sim.violations(), 0);
}

/* The simulator then ends the process with status 99 at any call after its own exit handler. */
static void start_driver_that_shuts_down(void) {
    setenv("SIMCUDA_TEARDOWN", "1", 1);
    need_sim();
}

/* Handlers run in reverse, so one that is registered before the driver starts runs after it stops.
 * The stand-in setup keeps the harness from starting the driver first. */
static void start_no_driver(void) {}
#define EXIT_TEST(name) DECLARE_TEST(name, WITH_DRIVER, start_no_driver)

EXIT_TEST(after_the_driver_has_shut_down) {
    atexit(clean_up);
    start_driver_that_shuts_down();
    fill_pool();
}

EXIT_TEST(after_a_driver_that_started_later_than_weir) {
    DESTROY(new_pool_on("host", NULL));
    atexit(clean_up);
    start_driver_that_shuts_down();
    fill_pool();
}

EXIT_TEST(between_weirs_handler_and_the_drivers) {
    start_driver_that_shuts_down();
    atexit(clean_up);
    fill_pool();
}

EXIT_TEST(before_weirs_handler) {
    start_driver_that_shuts_down();
    fill_pool();
    atexit(clean_up);
}

static void *clean_up_in_thread(void *unused) {
    clean_up();
    return unused;
}

static void join_a_worker(void) {
    run_threads(1, clean_up_in_thread, NULL);
}

EXIT_TEST(from_a_thread_that_an_exit_handler_joins) {
    atexit(join_a_worker);
    start_driver_that_shuts_down();
    fill_pool();
}

static void try_everything(void) {
    void *block;
    size_t bytes;
    char *text;
    weir_stats stats;
    weir_pool *fresh;
    uint32_t count;
    CHECK(weir_pool_alloc(pool, GiB, stream, &block) != WEIR_OK);
    CHECK(weir_pool_create("cuda", NULL, &fresh) != WEIR_OK);
    weir_gpu_count(&count);
    weir_pool_trim(pool, 0);
    weir_pool_available(pool, &bytes);
    weir_pool_attach_stream(pool, stream);
    weir_device_stats("cuda", &stats, sizeof stats);
    CHECK_EQ(pool_stats(pool).live_blocks, COUNT_OF(blocks));
    OK(weir_pool_report(pool, WEIR_FORMAT_TEXT, &text));
    weir_string_free(text);
    clean_up();
}

EXIT_TEST(no_call_reaches_a_driver_that_has_shut_down) {
    atexit(try_everything);
    start_driver_that_shuts_down();
    fill_pool();
}

EXIT_TEST(pools_and_graphs_may_simply_be_left) {
    start_driver_that_shuts_down();
    fill_pool();
    capture_block(pool, MiB, stream, NULL);
}

static void use_host_pool_at_exit(void) {
    OK(weir_tag_set("late"));
    give(pool, take(pool, BLOCK, NULL), NULL);
    refused(pool, GiB, NULL);
    DESTROY(pool);
}

TEST(host_pools_work_to_the_end) {
    atexit(use_host_pool_at_exit);
    pool = new_pool_on("host", "limit=64MiB");
    OK(weir_tag_set("early"));
    refused(pool, GiB, NULL);
}

static pthread_key_t key;
static int cleanups;

/* Key destructors run after the thread's Rust and C++ thread-locals are gone. */
static void free_as_thread_ends(void *block) {
    void *too_large;
    give(pool, block, CU_STREAM_PER_THREAD);
    CHECK_EQ(weir_pool_free(pool, &too_large, NULL), WEIR_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(weir_pool_alloc(pool, GiB, NULL, &too_large), WEIR_ERROR_OUT_OF_MEMORY);
    CHECK(weir_last_error() && weir_tag_get());
    OK(weir_tag_set("late"));
    give(pool, take(pool, 256, NULL), NULL);
    DESTROY(new_pool());
    INCREMENT(cleanups);
}

static void *leave_a_block_to_the_key(void *unused) {
    OK(weir_tag_set("worker"));
    refused(pool, GiB, NULL);
    pthread_setspecific(key, take(pool, MiB, CU_STREAM_PER_THREAD));
    return unused;
}

POOL_TEST(from_an_exiting_thread, EVERY_BACKEND) {
    pool = new_pool_with("limit=64MiB");
    CHECK_EQ(pthread_key_create(&key, free_as_thread_ends), 0);
    run_threads(8, leave_a_block_to_the_key, NULL);
    CHECK_EQ(cleanups, 8);
    DESTROY(pool);
}
