/* The allocator without a session. On the GPU these tests make the calls that a provider would. */
#include "ort_support.h"

#define BLOCK (32 * MiB)

TEST(bad_arguments_are_refused) {
    weir_pool *pool;
    OrtAllocator *allocator = (OrtAllocator *)&pool;
    OK(weir_pool_create("virtual", NULL, &pool));
    FAILS(weir_ort_allocator_create(ort, pool, &allocator), INVALID_ARGUMENT, "virtual");
    CHECK(!allocator);
    FAILS(weir_ort_allocator_create(NULL, pool, &allocator), INVALID_ARGUMENT, "api");
    FAILS(weir_ort_allocator_create(ort, NULL, &allocator), INVALID_ARGUMENT, "pool");
    FAILS(weir_ort_allocator_create(ort, pool, NULL), INVALID_ARGUMENT, "allocator");
    FAILS(weir_ort_allocator_take_error(NULL, NULL, 0), INVALID_ARGUMENT, "allocator");
    OK(weir_ort_allocator_destroy(NULL));
    OK(weir_pool_destroy(pool));
}

TEST(an_empty_block_is_no_failure_and_a_bad_free_is_remembered) {
    adapter weir = new_adapter(ort, "host", "limit=8MiB");
    CHECK(!weir.allocator->Alloc(weir.allocator, 0));
    weir.allocator->Free(weir.allocator, NULL);
    OK(weir_ort_allocator_take_error(weir.allocator, NULL, 0));
    weir.allocator->Free(weir.allocator, &weir);
    FAILS(weir_ort_allocator_take_error(weir.allocator, NULL, 0), INVALID_ARGUMENT, "block");
    OK(weir_ort_allocator_take_error(weir.allocator, NULL, 0));
    destroy_adapter(weir);
}

static OrtStatus *refusal;

static void *ask_for_too_much(void *allocator) {
    void *block;
    refusal = ort->AllocatorAlloc((OrtAllocator *)allocator, BLOCK, &block);
    return NULL;
}

POOL_TEST(a_verdict_reaches_another_thread, MAPPED | PINNED | HOST) {
    adapter weir = new_adapter(ort, backend->device, "limit=8MiB");
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, ask_for_too_much, weir.allocator), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    weir_oom oom = check_refusal(refusal, weir.allocator);
    CHECK_EQ(oom.requested_bytes, BLOCK);
    CHECK_EQ(oom.shortfall_bytes, BLOCK - 8 * MiB);
    destroy_adapter(weir);
}

static void check_described(const char *device, const char *name, int id, OrtMemType type) {
    adapter weir = new_adapter(ort, device, "limit=8MiB");
    OrtMemoryInfo *expected;
    OrtEnv *env;
    int difference;
    ORT(CreateMemoryInfo(name, OrtDeviceAllocator, id, type, &expected));
    ORT(CompareMemoryInfo(weir.allocator->Info(weir.allocator), expected, &difference));
    CHECK_EQ(difference, 0);
    ort->ReleaseMemoryInfo(expected);
    if (ORT_API_VERSION >= 23) {
        ORT(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &env));
        ORT(RegisterAllocator(env, weir.allocator));
        ORT(UnregisterAllocator(env, weir.allocator->Info(weir.allocator)));
        ort->ReleaseEnv(env);
    }
    destroy_adapter(weir);
}

SIM_TEST(each_device_has_the_name_that_providers_look_for) {
    check_described("host", "Cpu", 0, OrtMemTypeDefault);
    check_described("cuda:1", "Cuda", 1, OrtMemTypeDefault);
    check_described("pinned:0", "CudaPinned", 0, OrtMemTypeCPUOutput);
}

/* The simulator fails the test if two such writes to one block are not ordered. */
static void write_on(CUstream stream, void *block) {
    CU(sim.kernel(stream, "node", 1000, ADDRESS(block), BLOCK));
}

SIM_TEST(a_block_with_no_stream_waits_for_every_stream) {
    const char *options[] = {"limit=32MiB", "limit=32MiB,reuse=stream"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        adapter weir = new_adapter(ort, "cuda:0", options[i]);
        for (int turn = 0; turn < 4; turn++) {
            void *block = (turn % 2 ? weir.allocator->Reserve : weir.allocator->Alloc)(
                weir.allocator, BLOCK);
            write_on(new_held_stream(), block);
            weir.allocator->Free(weir.allocator, block);
        }
        CHECK_EQ(sim.violations(), 0);
        destroy_adapter(weir);
    }
}

#if ORT_API_VERSION >= 23
TEST(the_statistics_are_the_pools) {
    adapter weir = new_adapter(ort, "host", "limit=8MiB");
    OrtKeyValuePairs *figures;
    weir.allocator->Free(weir.allocator, weir.allocator->Alloc(weir.allocator, 5000));
    void *block = weir.allocator->Reserve(weir.allocator, 1000);
    ORT(AllocatorGetStats(weir.allocator, &figures));
    CHECK_STR(ort->GetKeyValue(figures, "Limit"), "8388608");
    CHECK_STR(ort->GetKeyValue(figures, "InUse"), "1000");
    CHECK_STR(ort->GetKeyValue(figures, "MaxInUse"), "5000");
    CHECK_STR(ort->GetKeyValue(figures, "NumAllocs"), "2");
    CHECK_EQ(atoll(ort->GetKeyValue(figures, "TotalAllocated")),
             pool_stats(weir.pool).reserved_bytes);
    ort->ReleaseKeyValuePairs(figures);
    weir.allocator->Free(weir.allocator, block);
    destroy_adapter(weir);
}

SIM_TEST(no_limit_is_minus_one) {
    adapter weir = new_adapter(ort, "cuda:0", NULL);
    OrtKeyValuePairs *figures;
    ORT(AllocatorGetStats(weir.allocator, &figures));
    CHECK_STR(ort->GetKeyValue(figures, "Limit"), "-1");
    ort->ReleaseKeyValuePairs(figures);
    destroy_adapter(weir);
}

/* Only a GPU provider can make an OrtSyncStream, so here one is the address of a CUstream. */
static void *handle_of(OrtSyncStream *stream) NO_EXCEPTION { return *(CUstream *)stream; }

static adapter new_gpu_adapter(const char *options) {
    static OrtApi api;
    api = *ort;
    api.SyncStream_GetHandle = handle_of;
    return new_adapter(&api, "cuda:0", options);
}

static void *run_node(adapter weir, CUstream stream) {
    void *block = weir.allocator->AllocOnStream(weir.allocator, BLOCK, (OrtSyncStream *)&stream);
    write_on(stream, block);
    uint64_t calls = sim_stats().calls.total;
    weir.allocator->Free(weir.allocator, block);
    CHECK_EQ(sim_stats().calls.total, calls);
    return block;
}

SIM_TEST(a_stream_reuses_its_blocks_without_waiting) {
    adapter weir = new_gpu_adapter("limit=64MiB");
    CUstream first = new_held_stream(), second = new_held_stream();
    void *of_first = run_node(weir, first), *of_second = run_node(weir, second);
    CHECK(of_first != of_second);
    for (int node = 0; node < 100; node++) {
        CHECK(run_node(weir, first) == of_first);
        CHECK(run_node(weir, second) == of_second);
    }
    CHECK_EQ(sim_stats().calls.sync_blocked, 0);
    destroy_adapter(weir);
}

SIM_TEST(streams_take_turns_when_there_is_room_for_one) {
    adapter weir = new_gpu_adapter("limit=32MiB");
    CUstream streams[] = {new_held_stream(), new_held_stream(), NULL};
    for (int node = 0; node < 9; node++) run_node(weir, streams[node % 3]);
    void *block = weir.allocator->AllocOnStream(weir.allocator, BLOCK, NULL);
    write_on(streams[0], block);
    weir.allocator->Free(weir.allocator, block);
    CHECK_EQ(sim.violations(), 0);
    CHECK_EQ(pool_stats(weir.pool).peak_reserved_bytes, BLOCK);
    destroy_adapter(weir);
}

SIM_TEST(an_output_outlives_its_sessions_stream) {
    adapter weir = new_gpu_adapter("limit=32MiB");
    CUstream stream = new_held_stream();
    void *block = weir.allocator->AllocOnStream(weir.allocator, BLOCK, (OrtSyncStream *)&stream);
    write_on(stream, block);
    destroy_stream(stream);
    weir.allocator->Free(weir.allocator, block);
    run_node(weir, new_stream()); /* which has the same handle */
    CHECK_EQ(sim.violations(), 0);
    destroy_adapter(weir);
}
#endif
