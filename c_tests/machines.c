/* Drivers as people have them: WSL2, unified memory, and GPUs that are not peers. */
#include "support.h"

static void start_machine(const char *kind, const char *hidden_bytes) {
    setenv(kind, "1", 1);
    setenv("SIMCUDA_MEMORY", "268435456", 1);
    setenv("SIMCUDA_HIDDEN_BYTES", hidden_bytes, 1);
    need_sim();
}

static void check_backend(weir_pool *pool, const char *name) {
    char *report;
    OK(weir_pool_report(pool, WEIR_FORMAT_JSON, &report));
    CHECK_HAS(report, name);
    weir_string_free(report);
}

static void check_doctor_says(const char *words, const char *key) {
    char *text, *json;
    OK(weir_system_report(WEIR_FORMAT_TEXT, &text));
    OK(weir_system_report(WEIR_FORMAT_JSON, &json));
    CHECK_HAS(text, words);
    CHECK_HAS(json, key);
    weir_string_free(text), weir_string_free(json);
}

TEST(wsl_gets_mapped_pages_without_the_rdma_that_it_advertises) {
    start_machine("SIMCUDA_WSL", "0");
    weir_pool *pool = new_pool_on("cuda:0", "");
    use_briefly(pool, 64 * MiB, NULL);
    check_backend(pool, "mapped");
    DESTROY(pool);
}

TEST(wsl_is_known_by_name_when_the_card_is_too_full_to_try_a_page) {
    setenv("WSL_DISTRO_NAME", "Ubuntu", 1);
    start_machine("SIMCUDA_WSL", "0");
    CU(sim.set_external_use(0, 256 * MiB));
    weir_pool *pool = new_pool_on("cuda:0", "");
    CU(sim.set_external_use(0, 0));
    use_briefly(pool, 64 * MiB, NULL);
    check_doctor_says("WSL2", "\"wsl\"");
    DESTROY(pool);
}

SIM_TEST(a_driver_that_grants_no_access_gets_a_plain_pool) {
    CU(sim.fail("cuMemCreate", 1, 801, SIMCUDA_FAIL_ALWAYS));
    weir_pool *pool = new_pool_on("cuda:0", "");
    check_backend(pool, "plain");
    DESTROY(pool);
    CU(sim.fail(NULL, 0, 0, 0));
    CU(sim.fail("cuMemSetAccess", 1, 999, SIMCUDA_FAIL_ALWAYS));
    FAILS(weir_pool_create("cuda:0", "backend=mapped", &pool), UNAVAILABLE, "cuMemSetAccess");
    pool = new_pool_on("cuda:0", "");
    use_briefly(pool, 64 * MiB, NULL);
    check_backend(pool, "plain");
    DESTROY(pool);
}

TEST(the_page_that_a_new_pool_tries_breaks_no_limit) {
    setenv("WEIR_GPU_LIMIT", "8MiB", 1);
    start_machine("SIMCUDA_WSL", "0");
    weir_pool *first = new_pool_on("cuda:0", "");
    use_briefly(first, 8 * MiB, NULL);
    weir_pool *second = new_pool_on("cuda:0", "");
    use_briefly(second, 8 * MiB, NULL);
    CHECK_EQ(sim_stats().peak_physical_bytes, 8 * MiB);
    DESTROY(first);
    DESTROY(second);
}

static bool free_the_block(weir_pool *pool, size_t bytes, void *block) {
    (void)bytes;
    return weir_pool_free(pool, block, NULL) == WEIR_OK;
}

TEST(a_full_card_under_wsl_gets_a_verdict_and_the_handler) {
    start_machine("SIMCUDA_WSL", "67108864");
    weir_pool *pool = new_pool_on("cuda:0", "");
    void *cache, *block;
    OK(weir_pool_alloc(pool, 128 * MiB, NULL, &cache));
    CHECK_EQ(refused(pool, 100 * MiB, NULL).cause, WEIR_OOM_DEVICE_FULL);
    CHECK_EQ(reserved(pool), 128 * MiB);
    OK(weir_pool_on_oom(pool, free_the_block, cache));
    OK(weir_pool_alloc(pool, 100 * MiB, NULL, &block));
    work_on(block, 100 * MiB, NULL);
    OK(weir_pool_free(pool, block, NULL));
    DESTROY(pool);
}

/* The machine that runs this must have the 256 MiB available. */
TEST(on_unified_memory_the_page_cache_is_free_and_is_nobody_elses) {
    start_machine("SIMCUDA_INTEGRATED", "209715200");
    weir_pool *pool = new_pool_on("cuda:0", "");
    use_briefly(pool, 200 * MiB, NULL);
    weir_oom verdict = refused(pool, 300 * MiB, NULL);
    CHECK(verdict.cause == WEIR_OOM_DEVICE_FULL && verdict.foreign_bytes == 0);
    check_doctor_says("page cache", "\"unified_memory\"");
    DESTROY(pool);
}

static int copy_between_gpus(const char *options, const char *backend_name) {
    int (*copy)(void *, void *, size_t, CUstream);
    driver_symbol("cuMemcpyAsync", &copy);
    weir_pool *pools[] = {new_pool_on("cuda:0", options), new_pool_on("cuda:1", options)};
    void *blocks[2];
    for (int i = 0; i < 2; i++) OK(weir_pool_alloc(pools[i], 16, NULL, &blocks[i]));
    const int result = copy(blocks[0], blocks[1], 16, NULL);
    CU(cu.CtxSynchronize());
    for (int i = 0; i < 2; i++) {
        check_backend(pools[i], backend_name);
        OK(weir_pool_free(pools[i], blocks[i], NULL));
        DESTROY(pools[i]);
    }
    return result;
}

TEST(copies_work_between_gpus_that_are_not_peers) {
    start_machine("SIMCUDA_NO_PEERS", "0");
    CHECK(copy_between_gpus("peers=on", "mapped") != 0);
    CU(copy_between_gpus("peers=copy", "plain"));
    check_doctor_says("no peers", "\"no_peers\"");
}

SIM_TEST(copies_between_peers_keep_mapped_pages) {
    CU(copy_between_gpus("peers=copy", "mapped"));
    check_doctor_says("NCCL_GRAPH_REGISTER", "\"nccl\"");
}

/* NCCL asks just this before it exports a buffer. */
GPU_TEST(pages_can_be_exported_only_on_request) {
    int (*retain)(uint64_t *, void *), (*properties)(int *, uint64_t), (*release)(uint64_t);
    driver_symbol("cuMemRetainAllocationHandle", &retain);
    driver_symbol("cuMemGetAllocationPropertiesFromHandle", &properties);
    driver_symbol("cuMemRelease", &release);
    for (int by_file_descriptor = 0; by_file_descriptor < 2; by_file_descriptor++) {
        weir_pool *pool = new_pool_on("cuda:0", by_file_descriptor ? "export=on" : "");
        union { uint64_t aligned; int fields[16]; } found;
        uint64_t handle;
        void *block;
        OK(weir_pool_alloc(pool, MiB, NULL, &block));
        CU(retain(&handle, block));
        CU(properties(found.fields, handle));
        CU(release(handle));
        CHECK_EQ(found.fields[1], by_file_descriptor);
        OK(weir_pool_free(pool, block, NULL));
        DESTROY(pool);
    }
}
