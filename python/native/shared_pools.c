#define _GNU_SOURCE
#include "shared_pools.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Guards the options and every write to `pools`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *options;
static bool opens_to_peers, needs_copies;
static _Atomic(weir_pool *) pools[WEIR_PY_MAX_GPUS];

/* The thread that held the lock does not exist in a forked child. */
static void reset_lock(void) { pthread_mutex_init(&lock, NULL); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, reset_lock);
}

static bool in_table(int gpu) { return gpu >= 0 && gpu < WEIR_PY_MAX_GPUS; }

static weir_status no_such_gpu(void) {
    return weir_last_error_set(WEIR_ERROR_UNAVAILABLE, "only GPUs 0 to 127 can have a shared pool");
}

/* Only mapped memory is opened to peers. The libraries open plain memory themselves, and doing it
 * here would put a context on every GPU. */
weir_status weir_py_pool_create(const char *device, const char *given, bool to_peers,
                                weir_pool **pool) {
    char *mapped;
    if (to_peers && asprintf(&mapped, "backend=mapped,peers=on,%s", given ? given : "") >= 0) {
        weir_status status = weir_pool_create(device, mapped, pool);
        free(mapped);
        if (status != WEIR_ERROR_UNAVAILABLE) return status;
    }
    return weir_pool_create(device, given, pool);
}

/* CuPy copies between GPUs with cudaMemcpy. For the pools that are created from now on. */
void weir_py_shared_need_copies(void) {
    pthread_mutex_lock(&lock);
    needs_copies = true;
    pthread_mutex_unlock(&lock);
}

static weir_status create_shared(const char *device, weir_pool **pool) {
    if (!needs_copies || !opens_to_peers)
        return weir_py_pool_create(device, options, opens_to_peers, pool);
    char *copying;
    if (asprintf(&copying, "peers=copy,%s", options) < 0)
        return weir_last_error_set(WEIR_ERROR_INTERNAL, "malloc failed");
    weir_status status = weir_pool_create(device, copying, pool);
    free(copying);
    return status;
}

weir_pool *weir_py_shared_find(int gpu) { return in_table(gpu) ? pools[gpu] : NULL; }

bool weir_py_shared_any(void) {
    for (int gpu = 0; gpu < WEIR_PY_MAX_GPUS; gpu++)
        if (pools[gpu]) return true;
    return false;
}

weir_status weir_py_shared_open(int gpu, weir_pool **pool) {
    if ((*pool = weir_py_shared_find(gpu))) return WEIR_OK;
    if (!in_table(gpu)) return no_such_gpu();

    char device[32];
    weir_status status = WEIR_OK;
    snprintf(device, sizeof device, "cuda:%d", gpu);
    pthread_mutex_lock(&lock);
    if (!(*pool = pools[gpu])) {
        status = create_shared(device, pool);
        pools[gpu] = *pool;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* Makes `pool` that GPU's, unless it has one: then `*shared` is the other. */
weir_status weir_py_shared_offer(int gpu, weir_pool *pool, weir_pool **shared) {
    if (!in_table(gpu)) return no_such_gpu();
    pthread_mutex_lock(&lock);
    if (!pools[gpu]) pools[gpu] = pool;
    *shared = pools[gpu];
    pthread_mutex_unlock(&lock);
    return WEIR_OK;
}

/* For the pools that are created from now on. */
weir_status weir_py_shared_set_options(const char *text, bool to_peers) {
    char *copy = strdup(text);
    if (!copy) return weir_last_error_set(WEIR_ERROR_INTERNAL, "malloc failed");
    pthread_mutex_lock(&lock);
    char *old = options;
    options = copy;
    opens_to_peers = to_peers;
    pthread_mutex_unlock(&lock);
    free(old);
    return WEIR_OK;
}
