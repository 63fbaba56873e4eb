/* Two models that do not fit together take turns in one pool. Each has weights, graphs that share
 * an arena, and a cache that grows with its tokens. The one that is not asked sleeps.
 *
 *   cc server.c -lweir -ldl
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <weir.h>

#define MIB ((size_t)1 << 20)
enum { LAYERS = 4, BATCH_SIZES = 3, TURNS = 6, MOST_TOKENS = 4096 };
static const size_t LAYER_BYTES = 40 * MIB, TOKEN_BYTES = MIB / 4;

static void require(bool holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "server: %s\n", problem);
    exit(EXIT_FAILURE);
}

static void check(weir_status status) {
    require(status == WEIR_OK, weir_last_error());
}

/* Your program links CUDA as usual. This one loads the driver by hand, to build without a toolkit. */
static struct {
    int (*retain_context)(void **context, int gpu), (*set_context)(void *context);
    int (*create_stream)(weir_stream *stream, unsigned flags), (*destroy_stream)(weir_stream stream);
    int (*begin_capture)(weir_stream stream, int mode), (*end_capture)(weir_stream stream, void **graph);
    int (*instantiate)(void **executable, void *graph, unsigned long long flags);
    int (*launch)(void *executable, weir_stream stream);
    int (*destroy_graph)(void *graph), (*destroy_executable)(void *executable);
    int (*fill)(void *to, unsigned word, size_t words, weir_stream stream);
    int (*copy)(void *to, const void *from, size_t bytes, weir_stream stream);
} cuda;

#define CUDA(call) require(cuda.call == 0, #call " failed")

static void load_cuda(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    require(driver, "no CUDA driver");
#define FIND(member, name) (*(void **)&cuda.member = dlsym(driver, name))
    FIND(retain_context, "cuDevicePrimaryCtxRetain"), FIND(set_context, "cuCtxSetCurrent");
    FIND(create_stream, "cuStreamCreate"), FIND(destroy_stream, "cuStreamDestroy_v2");
    FIND(begin_capture, "cuStreamBeginCapture_v2"), FIND(end_capture, "cuStreamEndCapture");
    FIND(instantiate, "cuGraphInstantiateWithFlags"), FIND(launch, "cuGraphLaunch");
    FIND(destroy_graph, "cuGraphDestroy"), FIND(destroy_executable, "cuGraphExecDestroy");
    FIND(fill, "cuMemsetD32Async"), FIND(copy, "cuMemcpyAsync");
    CUDA(retain_context(&context, 0));
    CUDA(set_context(context));
}

/* The kernels: one writes a pattern that `seed` chooses, and one reads it. A program that includes
 * this file brings its own. */
static void write_pattern(void *to, size_t bytes, unsigned seed, weir_stream stream);
static void read_pattern(void *from, size_t bytes, unsigned seed, weir_stream stream);

typedef struct model {
    const char *tag;
    unsigned seed;
    void *weights[LAYERS], *cache, *graphs[BATCH_SIZES];
    size_t tokens;
} model;

static void *capture_step(weir_pool *pool, weir_arena *arena, const model *m, size_t batch, weir_stream stream) {
    void *graph, *executable, *scratch;
    CUDA(begin_capture(stream, 0));
    check(weir_pool_join_arena(pool, arena, stream));
    for (unsigned layer = 0; layer < LAYERS; layer++) {
        check(weir_pool_alloc(pool, batch * MIB, stream, &scratch));
        write_pattern(scratch, batch * MIB, layer + 1, stream);
        read_pattern(m->weights[layer], LAYER_BYTES, m->seed + layer, stream);
        read_pattern(scratch, batch * MIB, layer + 1, stream);
        check(weir_pool_free(pool, scratch, stream));
    }
    CUDA(end_capture(stream, &graph));
    CUDA(instantiate(&executable, graph, 0));
    CUDA(destroy_graph(graph));
    return executable;
}

static void load(weir_pool *pool, model *m, weir_stream stream) {
    weir_arena *arena;
    check(weir_pool_set_apart(pool, m->tag));
    check(weir_tag_set(m->tag));
    for (unsigned layer = 0; layer < LAYERS; layer++) {
        check(weir_pool_alloc(pool, LAYER_BYTES, stream, &m->weights[layer]));
        write_pattern(m->weights[layer], LAYER_BYTES, m->seed + layer, stream);
    }
    check(weir_pool_reserve(pool, MOST_TOKENS * TOKEN_BYTES, &m->cache));
    check(weir_arena_create(pool, m->tag, &arena));
    for (size_t i = 0; i < BATCH_SIZES; i++) m->graphs[i] = capture_step(pool, arena, m, 8 >> i, stream);
    check(weir_arena_destroy(arena));
    check(weir_tag_set(NULL));
}

static void generate(weir_pool *pool, model *m, size_t tokens, weir_stream stream) {
    for (const size_t end = m->tokens + tokens; m->tokens < end; m->tokens++) {
        check(weir_pool_resize(pool, m->cache, (m->tokens + 1) * TOKEN_BYTES, stream));
        CUDA(launch(m->graphs[m->tokens % BATCH_SIZES], stream));
        write_pattern((char *)m->cache + m->tokens * TOKEN_BYTES, TOKEN_BYTES, m->seed, stream);
    }
    for (size_t token = 0; token < m->tokens; token++)
        read_pattern((char *)m->cache + token * TOKEN_BYTES, TOKEN_BYTES, m->seed, stream);
}

static void unload(weir_pool *pool, model *m, weir_stream stream) {
    for (size_t i = 0; i < BATCH_SIZES; i++) CUDA(destroy_executable(m->graphs[i]));
    for (unsigned layer = 0; layer < LAYERS; layer++) check(weir_pool_free(pool, m->weights[layer], stream));
    check(weir_pool_free(pool, m->cache, stream));
}

static void serve(void) {
    model models[] = {{.tag = "chat", .seed = 100}, {.tag = "code", .seed = 200}};
    weir_pool *pool;
    weir_stream stream;
    weir_stats stats;
    check(weir_pool_create("cuda:0", "limit=256MiB", &pool));
    load_cuda();
    CUDA(create_stream(&stream, 1));
    for (size_t i = 0; i < 2; i++) {
        load(pool, &models[i], stream);
        check(weir_pool_sleep(pool, models[i].tag, WEIR_SLEEP_KEEP));
    }
    for (size_t turn = 0; turn < TURNS; turn++) {
        model *m = &models[turn % 2];
        check(weir_pool_wake(pool, m->tag));
        require(weir_pool_wake(pool, models[1 - turn % 2].tag) == WEIR_ERROR_OUT_OF_MEMORY, "both fit");
        generate(pool, m, 40, stream);
        check(weir_pool_stats(pool, &stats, sizeof stats));
        printf("%s has %3zu tokens: %zu MiB held, %zu MiB asleep\n", m->tag, m->tokens,
               (size_t)stats.reserved_bytes / MIB, (size_t)stats.asleep_bytes / MIB);
        check(weir_pool_sleep(pool, m->tag, WEIR_SLEEP_KEEP));
    }
    for (size_t i = 0; i < 2; i++) unload(pool, &models[i], stream);
    check(weir_pool_destroy(pool));
    CUDA(destroy_stream(stream));
}

#ifndef WITH_OWN_KERNELS
static void write_pattern(void *to, size_t bytes, unsigned seed, weir_stream stream) {
    CUDA(fill(to, seed, bytes / 4, stream));
}

/* A copy stands in for the work. */
static void read_pattern(void *from, size_t bytes, unsigned seed, weir_stream stream) {
    (void)seed;
    CUDA(copy(from, (char *)from + bytes - 4, 4, stream));
}

int main(void) {
    serve();
}
#endif
