/* Writes reports into the working folder, for test_consumers.py to read. */
#include "../profiler.h"

static void save(weir_profiler *profiler, weir_format format, const char *path) {
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(report_of(profiler, format), file) != EOF && fclose(file) == 0);
}

/* Beside the profiler that is there, another, and two pools of one name. */
static void save_process(const char *tag) {
    weir_profiler *second = started("cuda:0", NULL);
    weir_pool *pools[] = {new_pool_with("name=twin"), new_pool_with("name=twin,limit=8MiB")};
    weir_span span;
    char *text;
    OK(weir_profiler_begin(second, "first", NULL, &span));
    OK(weir_profiler_end(second, span));
    OK(weir_tag_set(tag));
    void *blocks[] = {take(pools[0], 100, NULL), take(pools[1], 200, NULL)};
    OK(weir_metrics(&text));
    FILE *file = fopen("process.prom", "w");
    CHECK(file && fputs(text, file) != EOF && fclose(file) == 0);
    weir_string_free(text);
    for (int i = 0; i < 2; i++) give(pools[i], blocks[i], NULL), OK(weir_pool_destroy(pools[i]));
    OK(weir_profiler_destroy(second));
}

/* Names that would break a careless writer, overlap, and times a month from the start. */
SIM_TEST(awkward) {
    static const char *const names[] = {
        "quote\"", "back\\slash", "two\nlines", "\"} 1\nevil{a=\"", "<img src=x onerror=alert(1)>",
        "\xe2\x9c\x93 \xf0\x9f\x98\x80", "\xff", "\\xff",
    };
    CUstream stream = new_stream();
    weir_profiler *profiler = started("cuda:0", NULL);
    weir_span outer = begin(profiler, "outer", NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++) span_of(profiler, names[i], NULL, (i + 1) * 1001);
    OK(weir_device_account("cuda:0", 3 * GiB, 5 * GiB));
    end(profiler, outer);

    work(stream, 30 * DAY);
    weir_span first = begin(profiler, "first", stream);
    work(stream, 1001);
    weir_span second = begin(profiler, "second", stream);
    work(stream, 1001);
    end(profiler, first);
    work(stream, 1001);
    end(profiler, second);

    CUgraph graph;
    CU(cu.StreamBeginCapture(stream, CAPTURE_GLOBAL));
    span_of(profiler, "captured", stream, US);
    CU(cu.StreamEndCapture(stream, &graph));
    CU(cu.GraphDestroy(graph));

    save(profiler, WEIR_FORMAT_JSON, "awkward.json");
    save(profiler, WEIR_FORMAT_PROMETHEUS, "awkward.prom");
    save(profiler, WEIR_FORMAT_CHROME_TRACE, "awkward.trace.json");
    save_process(names[3]);
    OK(weir_profiler_destroy(profiler));
}

/* ---- Real work on the host's clock: the picture in docs/profiler.md ---- */

enum { WIDTH = 128, LAYERS = 3, STEPS = 3 };

static weir_profiler *timer;
static weir_pool *pool;
static float weights[WIDTH * WIDTH];
static pthread_barrier_t batch_ready;
static float *batches[STEPS];

static size_t rows_of(int step) {
    return 256 + 96 * (size_t)step;
}

static float *matrix(size_t rows) {
    return take(pool, rows * WIDTH * sizeof(float), NULL);
}

static float *times_weights(const char *name, const float *input, size_t rows) {
    float *output = matrix(rows);
    weir_span span = begin(timer, name, NULL);
    memset(output, 0, rows * WIDTH * sizeof *output);
    for (size_t row = 0; row < rows; row++)
        for (size_t k = 0; k < WIDTH; k++)
            for (size_t j = 0; j < WIDTH; j++)
                output[row * WIDTH + j] += input[row * WIDTH + k] * weights[k * WIDTH + j];
    end(timer, span);
    return output;
}

static void *load_batches(void *unused) {
    uint64_t seed = 1;
    for (int step = 0; step < STEPS; step++) {
        batches[step] = matrix(rows_of(step));
        weir_span span = begin(timer, "load batch", NULL);
        for (size_t i = 0; i < rows_of(step) * WIDTH; i++) {
            uint64_t sum = 0; /* about normal */
            for (int draw = 0; draw < 96; draw++) sum += random_below(&seed, 1000);
            batches[step][i] = (float)sum / 48000 - 1;
        }
        end(timer, span);
        pthread_barrier_wait(&batch_ready);
    }
    return unused;
}

static void train(int step) {
    float *activations[LAYERS + 1] = {batches[step]};
    weir_span phase = begin(timer, "forward", NULL);
    for (int i = 0; i < LAYERS; i++)
        activations[i + 1] = times_weights("matmul", activations[i], rows_of(step));
    end(timer, phase);

    phase = begin(timer, "backward", NULL);
    float *gradient = activations[LAYERS];
    for (int i = LAYERS; i-- > 0;) {
        float *next = times_weights("gradient", gradient, rows_of(step));
        give(pool, gradient, NULL);
        give(pool, activations[i], NULL);
        gradient = next;
    }
    give(pool, gradient, NULL);
    end(timer, phase);
}

TEST(pipeline) {
    OK(weir_pool_create("host", NULL, &pool));
    for (size_t i = 0; i < COUNT_OF(weights); i++) weights[i] = 1.0f / WIDTH;
    pthread_barrier_init(&batch_ready, NULL, 2);
    timer = started("host", NULL);
    pthread_t loader = start_thread(load_batches, NULL);
    for (int step = 0; step < STEPS; step++) {
        pthread_barrier_wait(&batch_ready);
        weir_span span = begin(timer, "step", NULL);
        train(step);
        end(timer, span);
    }
    join(loader);
    save(timer, WEIR_FORMAT_TEXT, "pipeline.txt");
    save(timer, WEIR_FORMAT_CHROME_TRACE, "pipeline.trace.json");
    OK(weir_profiler_destroy(timer));
    OK(weir_pool_destroy(pool));
}
