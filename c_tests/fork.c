/* Forked children: host pools go on, and the driver is never called. */
#include <unistd.h>

#include "support.h"

static weir_pool *pool;
static void *block;
static int forks_done;
static pid_t parent;

/* Registered before Weir's own handler, this runs after it. */
static void check_no_call_was_made(void) {
    if (getpid() != parent) CHECK_EQ(sim.forked_calls(), 0);
}

static void watch_children(void) {
    parent = getpid();
    atexit(check_no_call_was_made);
}

static void use_inherited_gpu_pool(void *stream) {
    void *another = &another;
    size_t bytes;
    weir_pool *fresh;
    FAILS(weir_pool_alloc(pool, 256, NULL, &another), UNAVAILABLE, "fork");
    CHECK(!another);
    FAILS(weir_pool_trim(pool, 0), UNAVAILABLE, "fork");
    FAILS(weir_pool_set_limit(pool, 0), UNAVAILABLE, "fork");
    FAILS(weir_pool_available(pool, &bytes), UNAVAILABLE, "fork");
    FAILS(weir_pool_record_stream(pool, block, stream), UNAVAILABLE, "fork");
    FAILS(weir_pool_attach_stream(pool, stream), UNAVAILABLE, "fork");
    FAILS(weir_pool_create(backend->device, NULL, &fresh), UNAVAILABLE, "fork");
    FAILS(weir_pool_create("cuda", NULL, &fresh), UNAVAILABLE, "fork");
    uint32_t count = 0;
    weir_gpu_count(&count);
    CHECK_EQ(count, 0);
    give(pool, block, stream);
    DESTROY(pool);
}

static void destroy_with_live_blocks(void *unused) {
    (void)unused;
    DESTROY(pool);
}

SIM_POOL_TEST(a_child_can_only_let_go_of_a_gpu_pool, WITH_DRIVER) {
    watch_children();
    pool = new_pool();
    CUstream stream = new_stream(), attached = new_stream();
    OK(weir_pool_attach_stream(pool, attached));
    graph graph = capture_block(pool, MiB, stream, NULL);
    block = take(pool, MiB, stream);
    stamp(block, MiB, 4, stream);
    use_briefly(pool, MiB, attached);
    use_briefly(pool, MiB, new_held_stream());
    run_in_child(use_inherited_gpu_pool, stream);
    run_in_child(destroy_with_live_blocks, NULL);
    check_stamp(block, MiB, 4);
    give(pool, block, stream);
    destroy_graph(graph);
    DESTROY(pool);
}

static void use_host_pool(void *unused) {
    (void)unused;
    weir_pool *fresh = new_pool_on("host", NULL);
    give(fresh, take(fresh, MiB, NULL), NULL);
    CHECK_EQ(device_stats("host").live_blocks, 0);
    DESTROY(fresh);
}

SIM_TEST(a_child_leaves_a_dead_pools_graph_memory_alone) {
    watch_children();
    pool = new_pool();
    graph graph = capture_block(pool, MiB, new_stream(), NULL);
    DESTROY(pool);
    destroy_graph(graph);
    run_in_child(use_host_pool, NULL);
    DESTROY(new_pool());
}

static void use_gpu_for_the_first_time(void *unused) {
    (void)unused;
    weir_pool *fresh = new_pool_on("cuda:0", NULL);
    give(fresh, take(fresh, MiB, NULL), NULL);
    DESTROY(fresh);
}

/* A server that forks its workers before any of them touches CUDA. */
TEST(a_child_forked_before_cuda_started_may_use_it) {
    load_sim();
    use_host_pool(NULL);
    run_in_child(use_gpu_for_the_first_time, NULL);
}

static void *churn(void *unused) {
    uint64_t seed = ADDRESS(&seed);
    OK(weir_tag_set("worker"));
    while (!LOAD(forks_done)) {
        give(pool, take(pool, 1 + random_below(&seed, 8 * MiB), NULL), CU_STREAM_PER_THREAD);
        switch (random_below(&seed, 16)) {
        case 0: OK(weir_pool_trim(pool, 0)); break;
        case 1: DESTROY(new_pool()); break;
        case 2: CHECK_GE(device_stats(backend->device).live_blocks, 1); break;
        case 3: refused(pool, 2 * GiB, NULL); break;
        }
    }
    return unused;
}

static void fork_amid_churn(void (*child)(void *)) {
    pool = new_pool_with("limit=1GiB");
    block = take(pool, MiB, NULL);
    stamp(block, MiB, 1, NULL);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++) threads[i] = start_thread(churn, NULL);
    for (int i = 0; i < 60; i++) run_in_child(child, NULL);
    INCREMENT(forks_done);
    for (size_t i = 0; i < COUNT_OF(threads); i++) join_thread(threads[i]);
    check_stamp(block, MiB, 1);
    give(pool, block, NULL);
    DESTROY(pool);
}

static void free_inherited_block(void *unused) {
    give(pool, block, NULL);
    DESTROY(pool);
    use_host_pool(unused);
}

SIM_POOL_TEST(speculators_889_a_child_frees_an_inherited_block, WITH_DRIVER) {
    watch_children();
    fork_amid_churn(free_inherited_block);
}

static void *contend_in_child(void *unused) {
    for (int i = 0; i < 200; i++) give(pool, take(pool, MiB, NULL), NULL);
    return unused;
}

/* The parent's other threads each leave at most one block behind. The rest must be usable. */
static void go_on_with_host_pool(void *unused) {
    check_stamp(block, MiB, 1);
    stamp(block, MiB, 2, NULL);
    give(pool, block, NULL);
    run_threads(2, contend_in_child, unused);
    weir_stats stats = pool_stats(pool);
    CHECK_EQ(stats.alloc_count - stats.free_count, stats.live_blocks);
    CHECK_LE(stats.live_blocks, 3);
    void *large = take(pool, 960 * MiB, NULL);
    stamp(large, 40 * MiB, 3, NULL);
    give(pool, large, NULL);
    OK(weir_pool_trim(pool, 0));
    CHECK_LE(reserved(pool), 3 * (8 * MiB + PAGE));
    DESTROY(new_pool());
}

POOL_TEST(host_pools_go_on_in_the_child, HOST | VIRTUAL) {
    fork_amid_churn(go_on_with_host_pool);
}

/* Between them these calls take each of the process-wide locks, and hold none for long. */
static void touch_shared_state(void *unused) {
    (void)unused;
    weir_block found;
    weir_pool *fresh = new_pool();
    CHECK_EQ(pool_stats(fresh).live_blocks, 0);
    OK(weir_block_query(block, &found, sizeof found));
    OK(weir_device_account("host", 0, 0));
    CHECK_EQ(device_stats("host").live_blocks, 1);
    DESTROY(fresh);
}

static void *keep_touching_shared_state(void *unused) {
    while (!LOAD(forks_done)) {
        touch_shared_state(unused);
        for (int i = 0; i < 100; i++) CHECK_EQ(pool_stats(pool).live_blocks, 1);
    }
    return unused;
}

POOL_TEST(no_lock_stays_held_in_the_child, HOST) {
    pool = new_pool();
    block = take(pool, MiB, NULL);
    pthread_t thread = start_thread(keep_touching_shared_state, NULL);
    for (int i = 0; i < 300; i++) run_in_child(touch_shared_state, NULL);
    INCREMENT(forks_done);
    join_thread(thread);
    give(pool, block, NULL);
    DESTROY(pool);
}

static int handlers_entered;

static bool wait_for_fork(weir_pool *failing, size_t bytes, void *user) {
    (void)failing, (void)bytes, (void)user;
    INCREMENT(handlers_entered);
    AWAIT(LOAD(forks_done));
    return false;
}

static void *run_out(void *unused) {
    refused(pool, GiB, NULL);
    return unused;
}

static void remove_handler(void *unused) {
    (void)unused;
    OK(weir_pool_on_oom(pool, NULL, NULL));
    DESTROY(pool);
}

POOL_TEST(a_child_does_not_wait_for_a_handler_of_its_parent, HOST) {
    pool = new_one_block_pool();
    OK(weir_pool_on_oom(pool, wait_for_fork, NULL));
    pthread_t thread = start_thread(run_out, NULL);
    AWAIT(LOAD(handlers_entered));
    run_in_child(remove_handler, NULL);
    INCREMENT(forks_done);
    join_thread(thread);
    DESTROY(pool);
}
