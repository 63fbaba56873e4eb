/* Weir in one page: typed tensors under a limit, timed work, a failure and the recovery from it.
 *
 *   cc demo.c -lweir -ldl
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir.h>

enum { FEATURES = 4096, STEPS = 12 };

static void require(bool holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "demo: %s\n", problem);
    exit(EXIT_FAILURE);
}

static void check(weir_status status) {
    require(status == WEIR_OK, weir_last_error());
}

/* The work is a fill. Your program launches its kernels here, and links CUDA as usual: this one
 * loads the driver by hand so that it builds without the toolkit. */
static int (*gpu_fill)(void *ptr, unsigned char value, size_t bytes, weir_stream stream);

static void use_gpu(void) {
    int (*retain_context)(void **context, int gpu), (*set_context)(void *context);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    *(void **)&retain_context = dlsym(driver, "cuDevicePrimaryCtxRetain");
    *(void **)&set_context = dlsym(driver, "cuCtxSetCurrent");
    *(void **)&gpu_fill = dlsym(driver, "cuMemsetD8Async");
    require(retain_context(&context, 0) == 0 && set_context(context) == 0, "no CUDA context");
}

static void timed_fill(weir_profiler *profiler, const char *name, void *tensor) {
    weir_block block;
    weir_span span;
    check(weir_block_query(tensor, &block, sizeof block));
    check(weir_profiler_begin(profiler, name, NULL, &span));
    if (gpu_fill) require(gpu_fill(tensor, 0, block.bytes, NULL) == 0, "the fill failed");
    else memset(tensor, 0, block.bytes);
    check(weir_profiler_end(profiler, span));
}

/* One batch, on the default stream. If it does not fit, it runs as two halves. */
static void run_batch(weir_pool *pool, weir_profiler *profiler, int64_t rows) {
    const int64_t shape[] = {rows, FEATURES};
    void *input, *output = NULL;
    weir_status status =
        weir_pool_alloc_tensor(pool, "input", WEIR_FLOAT16, shape, 2, NULL, &input);
    if (status == WEIR_OK)
        status = weir_pool_alloc_tensor(pool, "output", WEIR_FLOAT32, shape, 2, NULL, &output);
    if (status == WEIR_OK) {
        timed_fill(profiler, "fill input", input);
        timed_fill(profiler, "fill output", output);
    }
    check(weir_pool_free(pool, input, NULL)); /* A failed request leaves NULL, which is fine. */
    check(weir_pool_free(pool, output, NULL));

    if (status == WEIR_ERROR_OUT_OF_MEMORY && rows > 1) {
        printf("\n%s\n\nSplitting the batch of %lld rows.\n", weir_last_error(), (long long)rows);
        run_batch(pool, profiler, rows / 2);
        run_batch(pool, profiler, rows - rows / 2);
    } else {
        check(status);
    }
}

int main(void) {
    uint32_t gpus;
    check(weir_gpu_count(&gpus));
    const char *device = gpus > 0 ? "cuda:0" : "host";
    printf("Weir %s, on %s\n", weir_version(), gpus > 0 ? "GPU 0" : "the host: there is no GPU");
    if (gpus > 0) use_gpu();

    weir_pool *pool;
    weir_profiler *profiler;
    check(weir_pool_create(device, "name=demo,limit=256MiB", &pool));
    check(weir_profiler_create(device, NULL, &profiler));
    check(weir_profiler_start(profiler));

    const int64_t shape[] = {FEATURES, FEATURES};
    void *weights;
    check(weir_pool_alloc_tensor(pool, "weights", WEIR_FLOAT32, shape, 2, NULL, &weights));
    timed_fill(profiler, "fill weights", weights);
    for (int64_t step = 1; step <= STEPS; step++) run_batch(pool, profiler, 700 * step);

    char *memory, *timings;
    check(weir_pool_report(pool, WEIR_FORMAT_TEXT, &memory));
    check(weir_profiler_report(profiler, WEIR_FORMAT_TEXT, &timings));
    printf("\n%s\n%s", memory, timings);
    weir_string_free(memory);
    weir_string_free(timings);

    check(weir_pool_free(pool, weights, NULL));
    check(weir_profiler_destroy(profiler));
    check(weir_pool_destroy(pool));
    return EXIT_SUCCESS;
}
