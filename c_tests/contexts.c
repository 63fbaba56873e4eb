/* Contexts that end before Weir does. cuda.h makes any later use of their events undefined, and
 * the simulator counts it as a violation. */
#include "support.h"

/* Unlike a primary context it cannot be retained, so its owner may destroy it at any time. */
SIM_POOL_TEST(after_a_trim_nothing_is_left_in_a_created_context, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    void *live = take(pool, MiB, NULL);
    for (int round = 0; round < 2; round++) {
        CUcontext created;
        CUstream stream;
        CU(cu.CtxCreate(&created, 0, 0));
        CU(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        give(pool, take(pool, BLOCK, stream), stream);
        OK(weir_pool_trim(pool, 0));
        CU(cu.CtxDestroy(created));
        use_briefly(pool, BLOCK, NULL);
    }
    give(pool, live, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(a_pool_goes_on_after_another_gpu_is_reset, PINNED) {
    weir_pool *pool = new_one_block_pool();
    for (int round = 0; round < 3; round++) {
        CUstream stream;
        use_gpu(1);
        CU(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        use_briefly(pool, BLOCK, stream);
        CU(cu.CtxSynchronize());
        CU(cu.DevicePrimaryCtxReset(1));
    }
    use_gpu(0);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

/* cudaDeviceReset at the end of main, and then a destructor built for per-thread streams. */
SIM_POOL_TEST(a_block_can_be_freed_on_any_stream_after_a_reset, WITH_DRIVER) {
    weir_pool *pool = new_pool();
    void *block = take(pool, BLOCK, NULL);
    use_briefly(pool, BLOCK, CU_STREAM_PER_THREAD);
    OK(weir_pool_trim(pool, 0));
    CU(cu.DevicePrimaryCtxReset(0));
    use_gpu(0);
    give(pool, block, CU_STREAM_PER_THREAD);
    DESTROY(pool);
    allow_leaks();
}

static void time_a_kernel(weir_profiler *profiler) {
    weir_span span;
    OK(weir_profiler_begin(profiler, "step", NULL, &span));
    CU(sim.kernel(NULL, "step", 1000, 0, 0));
    OK(weir_profiler_end(profiler, span));
}

SIM_TEST(a_profiler_reports_what_it_had_read_before_a_reset) {
    for (int restarted = 0; restarted < 2; restarted++) {
        weir_profiler *profiler;
        weir_timing timing;
        use_gpu(0);
        OK(weir_profiler_create("cuda:0", NULL, &profiler));
        OK(weir_profiler_start(profiler));
        time_a_kernel(profiler);
        OK(weir_profiler_query(profiler, "step", &timing, sizeof timing));
        time_a_kernel(profiler);
        CU(cu.DevicePrimaryCtxReset(0));
        if (restarted) use_gpu(0);
        OK(weir_profiler_query(profiler, "step", &timing, sizeof timing));
        CHECK_EQ(timing.count, 1);
        CHECK_EQ(timing.dropped, 1);
        OK(weir_profiler_destroy(profiler));
    }
}

/* These two errors speak of the thread's context, which Weir's own can stand in for. */
SIM_POOL_TEST(a_stream_call_that_wants_a_context_is_given_the_pools, WITH_DRIVER) {
    const char *calls[] = {"cuStreamIsCapturing", "cuStreamGetId", "cuEventRecord"};
    const int errors[] = {CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_CONTEXT_IS_DESTROYED};
    weir_pool *pool = new_one_block_pool();
    CUstream stream = new_stream();
    CU(cu.CtxSetCurrent(NULL));
    for (size_t call = 0; call < COUNT_OF(calls); call++)
        for (size_t error = 0; error < COUNT_OF(errors); error++) {
            CU(sim.fail(calls[call], 1, errors[error], SIMCUDA_FAIL_ONCE));
            give(pool, take(pool, MiB, stream), stream);
            CHECK_HAS(sim.last_failed(), calls[call]);
        }
    use_gpu(0);
    DESTROY(pool);
}

/* ---- What NULL and WEIR_STREAM_ANY mean in another context than the pool's ----
 * Plain memory belongs to the primary context, so a created one cannot use it. */

static CUcontext enter_created_context(void) {
    CUcontext created;
    CU(cu.CtxCreate(&created, 0, 0));
    return created;
}

static void *enter_green_context(void) {
    int (*create)(void **, void *, int, unsigned), (*convert)(CUcontext *, void *);
    void *green;
    CUcontext context;
    driver_symbol("cuGreenCtxCreate", &create);
    driver_symbol("cuCtxFromGreenCtx", &convert);
    CU(create(&green, NULL, 0, 1));
    CU(convert(&context, green));
    CU(cu.CtxSetCurrent(context));
    return green;
}

static void destroy_green_context(void *green) {
    int (*destroy)(void *);
    driver_symbol("cuGreenCtxDestroy", &destroy);
    use_gpu(0);
    CU(destroy(green));
}

/* In the thread's context. The race detector judges what another stream is then given. */
static void free_under_held_work(weir_pool *pool, weir_stream named) {
    CUstream work = named, other;
    if (named == WEIR_STREAM_ANY) CU(cu.StreamCreate(&work, CU_STREAM_NON_BLOCKING));
    void *block = take(pool, BLOCK, named), *next;
    CU(sim.hold(work));
    work_on(block, BLOCK, work);
    give(pool, block, named);
    CU(cu.StreamCreate(&other, CU_STREAM_NON_BLOCKING));
    if (weir_pool_alloc(pool, BLOCK, other, &next)) CHECK_EQ(last_oom().pending_bytes, BLOCK);
    else work_on(next, BLOCK, other), give(pool, next, other);
    CU(sim.release_all());
    CU(cu.StreamDestroy(other));
    if (named == WEIR_STREAM_ANY) CU(cu.StreamDestroy(work));
}

static void use_every_default(weir_pool *pool) {
    const weir_stream named[] = {NULL, CU_STREAM_PER_THREAD, WEIR_STREAM_ANY, NULL};
    for (size_t i = 0; i < COUNT_OF(named); i++) free_under_held_work(pool, named[i]);
}

SIM_POOL_TEST(defaults_mean_a_created_contexts_which_may_then_be_destroyed, MAPPED | PINNED) {
    const char *rules[] = {"any", "stream"};
    for (int i = 0; i < 4; i++) {
        CUcontext created = i % 2 ? enter_created_context() : NULL;
        weir_pool *pool = new_pool_with("limit=%zu,wait=0,reuse=%s", BLOCK, rules[i / 2]);
        if (!created) {
            give(pool, take(pool, BLOCK, NULL), NULL);
            give(pool, take(pool, BLOCK, NULL), NULL);
            created = enter_created_context();
        }
        use_every_default(pool);
        give(pool, take(pool, BLOCK, NULL), NULL);
        CU(cu.CtxDestroy(created));
        use_every_default(pool);
        DESTROY(pool);
    }
}

SIM_POOL_TEST(defaults_mean_a_green_contexts_which_may_then_be_destroyed, WITH_DRIVER) {
    weir_pool *pool = new_one_block_pool();
    void *green = enter_green_context();
    use_every_default(pool);
    use_briefly(pool, BLOCK, NULL);
    destroy_green_context(green);
    use_briefly(pool, BLOCK, NULL);
    DESTROY(pool);
}

SIM_POOL_TEST(a_green_context_that_takes_no_event_is_covered_by_the_device, ON_GPU) {
    weir_pool *pool = new_one_block_pool();
    void *green = enter_green_context();
    CU(sim.fail("cuEventRecord", 1, CUDA_ERROR_INVALID_HANDLE, SIMCUDA_FAIL_ALWAYS));
    free_under_held_work(pool, NULL);
    CU(sim.fail(NULL, 0, 0, 0));
    destroy_green_context(green);
    DESTROY(pool);
}

static void *use_null_in_own_context(void *pool) {
    CUcontext created = enter_created_context();
    use_briefly(pool, BLOCK, NULL);
    CU(cu.CtxDestroy(created));
    return NULL;
}

static void *use_null_in_primary_context(void *pool) {
    use_gpu(0);
    return use_briefly(pool, BLOCK, NULL);
}

/* The second thread gets the stack, and so the pointer, of one that was in the primary context. */
SIM_POOL_TEST(a_thread_with_its_own_context_does_not_share_null_in_a_warm_pool, MAPPED) {
    weir_pool *pool = new_pool();
    use_briefly(pool, BLOCK, NULL);
    CU(sim.hold(NULL));
    run_threads(1, use_null_in_primary_context, pool);
    run_threads(1, use_null_in_own_context, pool);
    DESTROY(pool);
}

SIM_POOL_TEST(null_still_covers_the_pools_own_context, MAPPED | PINNED) {
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        weir_pool *pool = new_one_block_pool();
        void *block = take(pool, BLOCK, NULL);
        CU(sim.hold(NULL));
        work_on(block, BLOCK, NULL);
        if (is_recorded) OK(weir_pool_record_stream(pool, block, NULL));
        CUcontext created = enter_created_context();
        give(pool, block, is_recorded ? CU_STREAM_PER_THREAD : NULL);
        if (!weir_pool_alloc(pool, BLOCK, NULL, &block)) {
            work_on(block, BLOCK, NULL);
            give(pool, block, NULL);
        }
        CU(cu.CtxDestroy(created));
        DESTROY(pool);
    }
}

SIM_POOL_TEST(defaults_mean_the_gpu_that_uses_pinned_memory, PINNED) {
    weir_pool *pool = new_one_block_pool();
    use_gpu(1);
    use_every_default(pool);
    /* WEIR_STREAM_ANY covers a GPU that no call has come from. */
    weir_pool *unaware = (use_gpu(0), new_one_block_pool());
    void *block = take(unaware, BLOCK, NULL);
    use_gpu(1);
    work_on(block, BLOCK, new_held_stream());
    use_gpu(0);
    give(unaware, block, WEIR_STREAM_ANY);
    use_briefly(unaware, BLOCK, NULL);
    DESTROY(unaware);
    DESTROY(pool);
}

SIM_TEST(a_profiler_refuses_the_default_stream_of_another_context) {
    weir_profiler *profiler;
    weir_span span;
    OK(weir_profiler_create("cuda:0", NULL, &profiler));
    OK(weir_profiler_start(profiler));
    CUcontext created = enter_created_context();
    FAILS(weir_profiler_begin(profiler, "step", NULL, &span), INVALID_ARGUMENT, "primary");
    CU(cu.CtxDestroy(created));
    void *green = enter_green_context();
    FAILS(weir_profiler_begin(profiler, "step", NULL, &span), INVALID_ARGUMENT, "primary");
    destroy_green_context(green);
    OK(weir_profiler_destroy(profiler));
}

/* ---- Pools that are still there after a reset ---- */

SIM_POOL_TEST(an_old_pool_refuses_requests_and_gives_way_to_a_new_one, WITH_DRIVER) {
    setenv("WEIR_GPU_LIMIT", "32MiB", 1);
    weir_pool *old = new_pool();
    weir_profiler *profiler;
    weir_span span;
    void *block;
    CUstream attached, plain;
    CU(cu.StreamCreate(&attached, 1));
    CU(cu.StreamCreate(&plain, 1));
    OK(weir_pool_attach_stream(old, attached));
    OK(weir_profiler_create("cuda:0", NULL, &profiler));
    OK(weir_profiler_start(profiler));
    time_a_kernel(profiler);
    void *blocks[] = {take(old, 8 * MiB, NULL), take(old, 8 * MiB, NULL), take(old, 8 * MiB, NULL)};
    give(old, blocks[0], NULL), give(old, blocks[1], attached), give(old, blocks[2], plain);
    CU(cu.DevicePrimaryCtxReset(0));
    use_gpu(0);

    weir_pool *fresh = new_pool();
    use_briefly(fresh, BLOCK, NULL);
    FAILS(weir_pool_alloc(old, MiB, NULL, &block), DRIVER, "was reset");
    FAILS(weir_profiler_begin(profiler, "step", NULL, &span), DRIVER, "was reset");
    OK(weir_profiler_destroy(profiler));
    DESTROY(old);
    DESTROY(fresh);
}
