/* A C program that is built as nvcc --default-stream per-thread builds it. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1

#include "support.h"

static weir_pool *pool;

static void *use_on_null(void *unused) {
    /* Through a pointer, as a table of an allocator's functions would call it. */
    weir_status (*release)(weir_pool *, void *, weir_stream) = weir_pool_free;
    void *block;
    use_gpu(0);
    OK(weir_pool_alloc(pool, BLOCK, NULL, &block));
    CU(sim.hold(CU_STREAM_PER_THREAD));
    work_on(block, BLOCK, CU_STREAM_PER_THREAD);
    OK(release(pool, block, NULL));
    return unused ? unused : block;
}

SIM_POOL_TEST(null_is_the_threads_own_stream, WITH_DRIVER) {
    pool = new_pool();
    void *first = use_on_null(NULL);
    CHECK(!overlap(first, BLOCK, join_thread(start_thread(use_on_null, NULL)), BLOCK));
    FAILS(weir_pool_attach_stream(pool, NULL), INVALID_ARGUMENT, "cudaStreamPerThread");
    OK(weir_pool_attach_stream(pool, CU_STREAM_LEGACY));
    DESTROY(pool);
}
