/* all-MiniLM-L6-v2, from $ONNX_MODEL, on a host pool. ONNX Runtime's allocator is the control. */
#include "ort_support.h"

enum { TOKENS = 128, WIDTH = 384, LARGEST_BATCH = 64 };

typedef struct encoder {
    OrtEnv *env;
    OrtSession *session;
} encoder;

/* A NULL `allocator` leaves ONNX Runtime with its own. */
static OrtStatus *try_load(OrtAllocator *allocator, ExecutionMode mode, encoder *model) {
    OrtSessionOptions *options;
    CHECK(getenv("ONNX_MODEL"));
    ORT(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &model->env));
    ORT(CreateSessionOptions(&options));
    ORT(SetIntraOpNumThreads(options, 2));
    ORT(SetInterOpNumThreads(options, 2));
    ORT(SetSessionExecutionMode(options, mode));
    if (allocator) {
        ORT(RegisterAllocator(model->env, allocator));
        ORT(AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
    }
    model->session = NULL;
    OrtStatus *status =
        ort->CreateSession(model->env, getenv("ONNX_MODEL"), options, &model->session);
    ort->ReleaseSessionOptions(options);
    return status;
}

static encoder load(OrtAllocator *allocator, ExecutionMode mode) {
    encoder model;
    check_ort(HERE, try_load(allocator, mode, &model));
    return model;
}

static void unload(encoder model) {
    ort->ReleaseSession(model.session);
    ort->ReleaseEnv(model.env);
}

static OrtStatus *try_encode(encoder model, size_t batch, OrtValue **output) {
    static int64_t ids[LARGEST_BATCH * TOKENS], mask[COUNT_OF(ids)], types[COUNT_OF(ids)];
    int64_t *data[] = {ids, mask, types}, shape[] = {(int64_t)batch, TOKENS};
    const char *names[] = {"input_ids", "attention_mask", "token_type_ids"};
    const char *result = "last_hidden_state";
    uint64_t seed = 1;
    for (size_t i = 0; i < batch * TOKENS; i++) {
        ids[i] = 1000 + (int64_t)random_below(&seed, 29000);
        mask[i] = 1;
    }
    OrtMemoryInfo *cpu;
    OrtValue *inputs[3];
    ORT(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    for (size_t i = 0; i < 3; i++)
        ORT(CreateTensorWithDataAsOrtValue(cpu, data[i], sizeof ids, shape, 2,
                                           ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &inputs[i]));
    *output = NULL;
    OrtStatus *status = ort->Run(model.session, NULL, names, (const OrtValue *const *)inputs, 3,
                                 &result, 1, output);
    for (size_t i = 0; i < 3; i++) ort->ReleaseValue(inputs[i]);
    ort->ReleaseMemoryInfo(cpu);
    return status;
}

static size_t output_bytes(size_t batch) { return batch * TOKENS * WIDTH * sizeof(float); }

static float *numbers_of(OrtValue *value) {
    void *data;
    ORT(GetTensorMutableData(value, &data));
    return (float *)data;
}

/* The control's output, to be freed. */
static float *expected_output(size_t batch) {
    encoder model = load(NULL, ORT_SEQUENTIAL);
    OrtValue *output;
    check_ort(HERE, try_encode(model, batch, &output));
    float *copy = (float *)malloc(output_bytes(batch));
    memcpy(copy, numbers_of(output), output_bytes(batch));
    CHECK(copy[0] != copy[1] && copy[0] > -100 && copy[0] < 100);
    ort->ReleaseValue(output);
    unload(model);
    return copy;
}

static void check_output(OrtValue *output, adapter weir, size_t batch, const float *expected) {
    weir_block block;
    OK(weir_block_query(numbers_of(output), &block, sizeof block));
    CHECK(block.pool == weir.pool);
    CHECK(memcmp(numbers_of(output), expected, output_bytes(batch)) == 0);
    ort->ReleaseValue(output);
}

static void check_encodes(encoder model, adapter weir, size_t batch, const float *expected) {
    OrtValue *output;
    check_ort(HERE, try_encode(model, batch, &output));
    check_output(output, weir, batch, expected);
}

TEST(outputs_are_identical_to_the_controls) {
    float *expected = expected_output(8);
    adapter weir = new_adapter(ort, "host", "limit=256MiB");
    encoder model = load(weir.allocator, ORT_SEQUENTIAL);
    weir_stats loaded = pool_stats(weir.pool);
    /* From its second run on, a session plans its memory as one block. */
    for (int run = 0; run < 3; run++) check_encodes(model, weir, 8, expected);
    weir_stats stats = pool_stats(weir.pool);
    printf("loaded: %.1f MiB; peak: %.1f MiB in use, %.1f MiB held; %" PRIu64 " requests\n",
           (double)loaded.allocated_bytes / MiB, (double)stats.peak_allocated_bytes / MiB,
           (double)stats.peak_reserved_bytes / MiB, stats.alloc_count);
    /* The matrices, which are repacked. Newer releases leave the rest where they parsed it. */
    CHECK_GE(loaded.allocated_bytes, 40 * MiB);
    CHECK_EQ(stats.oom_count, 0);
    FAILS(weir_ort_allocator_destroy(weir.allocator), WRONG_STATE, "sessions");
    unload(model);
    destroy_adapter(weir);
    free(expected);
}

static void refuse_a_large_batch_and_go_on(ExecutionMode mode) {
    float *expected = expected_output(2);
    adapter weir = new_adapter(ort, "host", "limit=160MiB");
    encoder model = load(weir.allocator, mode);
    uint64_t at_rest = pool_stats(weir.pool).allocated_bytes;
    OrtValue *output;
    weir_oom oom = check_refusal(try_encode(model, LARGEST_BATCH, &output), weir.allocator);
    CHECK_EQ(oom.limit_bytes, 160 * MiB);
    CHECK_EQ(pool_stats(weir.pool).allocated_bytes, at_rest);
    check_encodes(model, weir, 2, expected);
    CHECK_LE(pool_stats(weir.pool).peak_reserved_bytes, 160 * MiB);
    unload(model);
    destroy_adapter(weir);
    free(expected);
}

TEST(a_batch_that_does_not_fit_gets_a_verdict) { refuse_a_large_batch_and_go_on(ORT_SEQUENTIAL); }

TEST(so_it_does_when_nodes_run_in_parallel) { refuse_a_large_batch_and_go_on(ORT_PARALLEL); }

/* Raising the limit by each shortfall in turn has the refusals fall on many different nodes. */
TEST(following_the_verdicts_leads_to_a_run_that_fits) {
    float *expected = expected_output(16);
    adapter weir = new_adapter(ort, "host", "limit=256MiB");
    encoder model = load(weir.allocator, ORT_SEQUENTIAL);
    OK(weir_pool_trim(weir.pool, 0));
    size_t limit = pool_stats(weir.pool).reserved_bytes, refusals = 0;
    OrtValue *output;
    for (;; refusals++) {
        CHECK_LE(limit, 256 * MiB);
        OK(weir_pool_set_limit(weir.pool, limit));
        OK(weir_pool_reset_peaks(weir.pool));
        OrtStatus *status = try_encode(model, 16, &output);
        CHECK_LE(pool_stats(weir.pool).peak_reserved_bytes, limit);
        if (!status) break;
        limit += check_refusal(status, weir.allocator).shortfall_bytes;
    }
    printf("%zu refusals, then a fit in %zu MiB\n", refusals, limit / MiB);
    CHECK_GE(refusals, 3);
    check_output(output, weir, 16, expected);
    unload(model);
    destroy_adapter(weir);
    free(expected);
}

TEST(a_model_that_does_not_fit_gets_a_verdict) {
    const char *limits[] = {"limit=2MiB", "limit=16MiB", "limit=32MiB", "limit=40MiB"};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        adapter weir = new_adapter(ort, "host", limits[i]);
        encoder model;
        OrtStatus *status = try_load(weir.allocator, ORT_SEQUENTIAL, &model);
        weir_oom oom = check_refusal(status, weir.allocator);
        CHECK_LE(pool_stats(weir.pool).peak_reserved_bytes, oom.limit_bytes);
        unload(model);
        destroy_adapter(weir);
    }
}
