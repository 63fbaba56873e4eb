/* One thread of the stress test. */
#ifndef STRESS_WORKER_H
#define STRESS_WORKER_H

#include "../support.h"

enum { THREADS = 8, POOLS = 2 };

/* What the threads share. */
typedef struct workload {
    weir_pool *pools[POOLS];
    size_t limits[POOLS];
    weir_profiler *profiler;
    CUcontext context;
    /* Frees on WEIR_STREAM_ANY and blocks under reuse=stream synchronise the device. With both,
     * captures are announced. */
    bool has_graphs, synchronises;
    uint64_t seed, calls_per_thread;
    /* Counted by the threads as they end. */
    uint64_t started, calls, allocs, ooms, spans, graphs;
} workload;

/* Makes its share of calls on two streams of its own, and frees all that it holds. */
void *run_worker(void *workload);
/* Frees the blocks that were handed over and not picked up. */
void empty_mailbox(void);
/* The out-of-memory handler: frees a block of the calling thread's. */
bool give_up_a_block(weir_pool *pool, size_t bytes, void *unused);

#endif
