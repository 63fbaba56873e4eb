/* What the pool's tests share: one way to use memory, streams and graphs on every backend. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <pthread.h>

#include "harness.h"

#define PAGE (2 * MiB)
#define DESTROY(pool) OK(weir_pool_destroy(pool))

bool backend_is(unsigned backends);
/* Whether the backend's device could hold this much. */
bool has_memory(size_t bytes);
/* For mapped and plain pools on the simulator, and virtual ones: a pool on a card of this size. */
weir_pool *new_pool_on_card(size_t capacity, const char *options);
weir_pool *new_pool_on(const char *device, const char *options);
/* On the simulator, the GPU pools' figures are what the driver has handed out. */
void check_books(void);
uint64_t reserved(const weir_pool *pool);

/* A new stream, or a made-up handle for backends that must ignore it. */
weir_stream some_stream(void);
/* Queues a write to the whole block, for the race detector to judge. */
void work_on(void *block, size_t bytes, weir_stream stream);
/* Takes a block, works on it and frees it, all on `stream`. Returns where it was. */
void *use_briefly(weir_pool *pool, size_t bytes, weir_stream stream);
/* Writes `value`, and reads it back, at least once in each MiB and in the last byte. */
void stamp(void *block, size_t bytes, unsigned char value, weir_stream stream);
#define check_stamp(block, bytes, value) check_stamp_at(HERE, block, bytes, value)
void check_stamp_at(const char *file, int line, void *block, size_t bytes, unsigned char value);
bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes);

/* The request runs out of memory, with a verdict and a message of the promised form. */
#define refused(pool, bytes, stream) refused_at(HERE, pool, bytes, stream)
weir_oom refused_at(const char *file, int line, weir_pool *pool, size_t bytes, weir_stream stream);
weir_oom last_oom(void);

/* Tests of stream order use a pool with room for one block, which never waits. */
#define BLOCK (32 * MiB)
weir_pool *new_one_block_pool(void);
/* That block is freed but in use: a new stream cannot have it until held work is released. */
#define check_pending(pool) check_pending_at(HERE, pool)
void check_pending_at(const char *file, int line, weir_pool *pool);
/* Since sim.reset_stats, the host has not blocked and no stream was told to wait. */
void check_nobody_waited(void);

typedef struct graph {
    CUgraph captured;
    CUgraphExec executable;
} graph;

/* Makes `to` wait for `from`, which also brings it into `from`'s capture. */
void order_after(CUstream to, CUstream from);
void begin_capture(CUstream stream);
graph end_capture(CUstream stream);
/* A graph that uses one block of its own. */
graph capture_block(weir_pool *pool, size_t bytes, CUstream stream, void **block);
void replay(graph graph, CUstream stream);
/* Returns once the driver has had time to report the graph gone. */
void destroy_graph(graph graph);

pthread_t start_thread(void *(*body)(void *), void *argument);
void *join_thread(pthread_t thread);
/* Runs `body` in that many threads at once, which start with no CUDA context. */
void run_threads(size_t count, void *(*body)(void *), void *argument);
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define INCREMENT(variable) __atomic_fetch_add(&(variable), 1, __ATOMIC_SEQ_CST)
#define AWAIT(condition) while (!(condition)) sleep_ms(1)

#endif
