#include "pools.h"

#include <pthread.h>
#include <stdatomic.h>

#include "kernels.h"
#include "process.h"
#include "record.h"

/* peers=copy, since cuMemAlloc's memory can be reached from other GPUs. */
static const char *const OPTIONS[POOL_KINDS] = {
    [COUNTING] = "name=counted,backend=counted,reuse=any",
    [SERVING] = "name=pooled,peers=copy,reuse=any",
};

static weir_pool *_Atomic pools[POOL_KINDS][MOST_GPUS];
static pthread_mutex_t creating = PTHREAD_MUTEX_INITIALIZER;

weir_pool *existing_pool(enum pool_kind kind, int gpu) {
    return gpu >= 0 && gpu < MOST_GPUS && !has_inherited_driver() ? pools[kind][gpu] : NULL;
}

static CUresult create(enum pool_kind kind, int gpu) {
    static bool has_complained;
    weir_pool *pool;
    const weir_status status = weir()->pool_create(name_of(gpu).text, OPTIONS[kind], &pool);
    if (status == WEIR_ERROR_UNAVAILABLE) return CUDA_SUCCESS;
    if (status) {
        if (!has_complained) say("refusing memory on GPU %d: %s", gpu, weir()->last_error());
        has_complained = true;
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    /* A limit in $WEIR_POOL_OPTIONS is meant for pools that hold memory. */
    if (kind == COUNTING) weir()->pool_set_limit(pool, SIZE_MAX);
    pools[kind][gpu] = pool;
    return CUDA_SUCCESS;
}

CUresult open_pool(enum pool_kind kind, int gpu, weir_pool **pool) {
    *pool = existing_pool(kind, gpu);
    if (*pool || gpu == NO_GPU || has_inherited_driver()) return CUDA_SUCCESS;
    if (gpu >= MOST_GPUS) {
        say("refusing memory on GPU %d: Weir serves the first %d", gpu, MOST_GPUS);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (!weir()) return CUDA_ERROR_OPERATING_SYSTEM;
    start_record();
    time_kernels_on(gpu);
    pthread_mutex_lock(&creating);
    const CUresult result = pools[kind][gpu] ? CUDA_SUCCESS : create(kind, gpu);
    pthread_mutex_unlock(&creating);
    *pool = pools[kind][gpu];
    return result;
}

void close_pool(enum pool_kind kind, int gpu) {
    weir()->pool_destroy(atomic_exchange(&pools[kind][gpu], NULL));
}
