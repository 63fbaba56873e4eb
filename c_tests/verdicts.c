/* Why a request failed: the verdict's figures, its message, and whether its remedy works. */
#include <ctype.h>
#include <sys/mman.h>

#include "support.h"

enum { CARD_PAGES = 128 };
#define CARD (CARD_PAGES * PAGE)
#define REQUEST (CARD / 4)

/* The last message's remedy, less its figures, so that only different advice differs. */
static char *advice(void) {
    char *words = strdup(strstr(weir_last_error(), "Remedy:")), *end = words;
    for (const char *at = words; *at; at++)
        if (!isdigit((unsigned char)*at) && *at != '.') *end++ = *at;
    *end = '\0';
    return words;
}

static void check_remedy_worked(weir_pool *pool) {
    use_briefly(pool, REQUEST, NULL);
}

static char *fail_by_the_limit(weir_pool *pool) {
    OK(weir_pool_set_limit(pool, REQUEST / 2));
    weir_oom oom = refused(pool, REQUEST, NULL);
    char *remedy = advice();
    CHECK_HAS(remedy, "limit");
    CHECK_EQ(oom.cause, WEIR_OOM_POOL_LIMIT);
    CHECK_EQ(oom.limit_bytes, REQUEST / 2);
    CHECK_EQ(oom.free_bytes, CARD);
    OK(weir_pool_set_limit(pool, oom.limit_bytes + oom.shortfall_bytes));
    check_remedy_worked(pool);
    return remedy;
}

static char *fail_by_another_process(weir_pool *pool) {
    CU(sim.set_external_use(0, CARD - REQUEST / 2));
    weir_oom oom = refused(pool, REQUEST, NULL);
    char *remedy = advice();
    CHECK_HAS(remedy, "process");
    CHECK_EQ(oom.cause, WEIR_OOM_DEVICE_FULL);
    CHECK_EQ(oom.limit_bytes, CARD);
    CHECK_EQ(oom.foreign_bytes, CARD - REQUEST / 2);
    CU(sim.set_external_use(0, oom.foreign_bytes - oom.shortfall_bytes));
    check_remedy_worked(pool);
    CU(sim.set_external_use(0, 0));
    return remedy;
}

static char *fail_by_own_blocks(weir_pool *pool) {
    OK(weir_tag_set("activations"));
    void *block = take(pool, CARD - REQUEST / 2, NULL);
    OK(weir_tag_set(NULL));
    weir_oom oom = refused(pool, REQUEST, NULL);
    char *remedy = advice();
    CHECK_HAS(weir_last_error(), "activations");
    CHECK_EQ(oom.allocated_bytes, CARD - REQUEST / 2);
    give(pool, block, NULL);
    block = take(pool, oom.allocated_bytes - oom.shortfall_bytes, NULL);
    check_remedy_worked(pool);
    give(pool, block, NULL);
    return remedy;
}

static char *fail_by_half_used_pages(weir_pool *pool) {
    void *kept[CARD_PAGES], *passing[CARD_PAGES];
    for (size_t i = 0; i < CARD_PAGES; i++) {
        kept[i] = take(pool, PAGE / 8, NULL);
        passing[i] = take(pool, PAGE - PAGE / 8, NULL);
    }
    for (size_t i = 0; i < CARD_PAGES; i++) give(pool, passing[i], NULL);
    weir_oom oom = refused(pool, REQUEST, NULL);
    char *remedy = advice();
    CHECK_HAS(weir_last_error(), "page");
    CHECK_EQ(oom.allocated_bytes, CARD / 8);
    CHECK_EQ(oom.stranded_bytes, CARD - CARD / 8);

    /* The same long-lived blocks, allocated together. */
    for (size_t i = 0; i < CARD_PAGES; i++) give(pool, kept[i], NULL);
    for (size_t i = 0; i < CARD_PAGES; i++) kept[i] = take(pool, PAGE / 8, NULL);
    check_remedy_worked(pool);
    for (size_t i = 0; i < CARD_PAGES; i++) give(pool, kept[i], NULL);
    return remedy;
}

static char *fail_by_graphs(weir_pool *pool) {
    graph graph = capture_block(pool, CARD - REQUEST / 2, new_stream(), NULL);
    weir_oom oom = refused(pool, REQUEST, NULL);
    char *remedy = advice();
    CHECK_HAS(remedy, "graph");
    CHECK_EQ(oom.graph_bytes, CARD - REQUEST / 2);
    destroy_graph(graph);
    check_remedy_worked(pool);
    return remedy;
}

static char *fail_by_a_sibling(weir_pool *pool) {
    weir_pool *sibling = new_pool();
    void *block = take(sibling, CARD - REQUEST / 2, NULL);
    weir_oom oom = refused(pool, REQUEST, NULL);
    char *remedy = advice();
    CHECK_HAS(remedy, "pool");
    CHECK_EQ(oom.sibling_bytes, CARD - REQUEST / 2);
    give(sibling, block, NULL);
    check_remedy_worked(pool);
    DESTROY(sibling);
    return remedy;
}

static char *fail_by_queued_work(weir_pool *pool) {
    use_briefly(pool, CARD - REQUEST / 2, new_held_stream());
    weir_oom oom = refused(pool, REQUEST, NULL);
    char *remedy = advice();
    CHECK_EQ(oom.pending_bytes, CARD - REQUEST / 2);
    CU(cu.CtxSynchronize());
    check_remedy_worked(pool);
    return remedy;
}

/* The report's five failures, and the two other parts that a verdict can blame. */
SIM_TEST(pytorch_173049_each_cause_has_its_own_remedy) {
    char *(*const failures[])(weir_pool *) = {
        fail_by_the_limit, fail_by_another_process, fail_by_own_blocks, fail_by_half_used_pages,
        fail_by_graphs,    fail_by_a_sibling,       fail_by_queued_work};
    char *remedies[COUNT_OF(failures)];
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        weir_pool *pool = new_pool_on_card(CARD, "wait=0");
        remedies[i] = failures[i](pool);
        DESTROY(pool);
        for (size_t j = 0; j < i; j++)
            if (strcmp(remedies[i], remedies[j]) == 0)
                FAIL("failures %zu and %zu share a remedy: %s", j, i, remedies[i]);
    }
    for (size_t i = 0; i < COUNT_OF(failures); i++) free(remedies[i]);
}

SIM_POOL_TEST(every_part_has_its_true_size, ON_GPU) {
    weir_pool *pool = new_pool_on_card(GiB, "wait=0"), *sibling = new_pool();
    CU(sim.set_external_use(0, 10 * MiB));
    void *theirs = take(sibling, 20 * MiB, NULL);
    graph graph = capture_block(pool, 30 * MiB, new_stream(), NULL);
    use_briefly(pool, 40 * MiB, new_held_stream());
    void *ours = take(pool, 50 * MiB - 1000, NULL);
    use_briefly(pool, 60 * MiB, new_stream());
    OK(weir_device_account("cuda:0", 5 * MiB, 5 * MiB));

    weir_oom oom = refused(pool, GiB, NULL);
    CHECK_EQ(oom.device_bytes, GiB);
    CHECK_EQ(oom.foreign_bytes, 10 * MiB);
    CHECK_EQ(oom.sibling_bytes, 20 * MiB);
    CHECK_EQ(oom.graph_bytes, 30 * MiB);
    CHECK_EQ(oom.pending_bytes, 40 * MiB);
    CHECK_EQ(oom.allocated_bytes, 50 * MiB - 1000);
    CHECK_EQ(oom.stranded_bytes, 1000);
    give(pool, ours, NULL);
    give(sibling, theirs, NULL);
    destroy_graph(graph);
    DESTROY(pool);
    DESTROY(sibling);
}

/* Fragments a pool at random and has it refuse a request. `resize` then moves the limit that was
 * hit: a few pages less than the shortfall must not do, and the shortfall must. So must a batch of
 * the size that the remedy gives. */
static void check_shortfall(weir_pool *pool, uint64_t seed, void (*resize)(weir_pool *, size_t)) {
    void *blocks[40] = {0};
    for (int step = 0; step < 200; step++) {
        void **block = &blocks[random_below(&seed, COUNT_OF(blocks))];
        give(pool, *block, NULL);
        weir_pool_alloc(pool, 1 + random_below(&seed, step % 2 ? MiB : 20 * MiB), NULL, block);
    }
    size_t request = CARD + random_below(&seed, CARD);
    weir_oom oom = refused(pool, request, NULL);
    CHECK_EQ(oom.allocated_bytes, pool_stats(pool).allocated_bytes);
    const char *batches = strstr(weir_last_error(), "batches of at most ");
    size_t batch_mib;
    if (batches) {
        CHECK_EQ(sscanf(batches, "batches of at most %zuMiB", &batch_mib), 1);
        use_briefly(pool, batch_mib * MiB, NULL);
    }
    if (oom.shortfall_bytes > 3 * PAGE) {
        resize(pool, oom.limit_bytes + oom.shortfall_bytes - 3 * PAGE);
        refused(pool, request, NULL);
    }
    resize(pool, oom.limit_bytes + oom.shortfall_bytes);
    use_briefly(pool, request, NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}

static void set_limit(weir_pool *pool, size_t bytes) {
    OK(weir_pool_set_limit(pool, bytes));
}

/* A card cannot grow, but another process can give back as much. */
static size_t foreign_bytes;

static void shrink_other_process(weir_pool *pool, size_t card_bytes) {
    (void)pool;
    CU(sim.set_external_use(0, foreign_bytes - (card_bytes - 4 * CARD)));
}

POOL_TEST(the_shortfall_of_a_limit_is_enough_and_no_more, EVERY_BACKEND) {
    for (size_t seed = 0; seed < 20; seed++)
        check_shortfall(new_pool_with("limit=%zu", CARD - seed * 77777), seed, set_limit);
}

SIM_POOL_TEST(the_shortfall_of_a_card_is_enough_and_no_more, ON_GPU) {
    for (size_t seed = 0; seed < 20; seed++) {
        CU(sim.set_external_use(0, foreign_bytes = 3 * CARD + seed * 555555));
        check_shortfall(new_pool_on_card(4 * CARD, ""), seed, shrink_other_process);
    }
}

SIM_POOL_TEST(the_devices_size_is_what_the_driver_says_now, ON_GPU) {
    weir_pool *pool = new_pool_on_card(GiB, "");
    weir_oom oom = refused(pool, 2 * GiB, NULL);
    CU(sim.set_capacity(0, oom.limit_bytes + oom.shortfall_bytes));
    use_briefly(pool, 2 * GiB, NULL);
    CHECK_EQ(refused(pool, 3 * GiB, NULL).device_bytes, 2 * GiB);
    DESTROY(pool);
}

/* Pages here are larger than 2 MiB, which the shortfall must allow for. */
POOL_TEST(the_shortfall_is_enough_on_a_large_card, ON_GPU | VIRTUAL) {
    for (uint64_t seed = 1; seed <= 5; seed++) {
        weir_pool *pool = new_pool_on_card(80 * GiB, "limit=20GiB");
        void *blocks[30] = {0};
        uint64_t state = seed;
        for (int step = 0; step < 100; step++) {
            void **block = &blocks[random_below(&state, COUNT_OF(blocks))];
            give(pool, *block, NULL);
            weir_pool_alloc(pool, 1 + random_below(&state, step % 2 ? 9 * MiB : GiB), NULL, block);
        }
        weir_oom oom = refused(pool, 19 * GiB + seed, NULL);
        set_limit(pool, oom.limit_bytes + oom.shortfall_bytes);
        use_briefly(pool, oom.requested_bytes, NULL);
        for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
        DESTROY(pool);
    }
}

/* Leaves in `*limit` the $WEIR_GPU_LIMIT that the verdict asks for, or 0 if the request fits. */
static void run_job_under(void *argument) {
    size_t *limit = argument;
    char text[32];
    snprintf(text, sizeof text, "%zu", *limit);
    setenv("WEIR_GPU_LIMIT", text, 1);
    need_gpu();
    weir_pool *pool = new_pool(), *sibling = new_pool();
    void *block;
    take(sibling, 33 * MiB, NULL);
    take(pool, 33 * MiB, NULL);
    bool fits = weir_pool_alloc(pool, 77 * MiB, NULL, &block) == WEIR_OK;
    *limit = fits ? 0 : last_oom().limit_bytes + last_oom().shortfall_bytes;
}

TEST(the_shortfall_of_the_gpu_limit_is_enough) {
    size_t *limit = mmap(NULL, sizeof *limit, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
    *limit = 100000000;
    run_in_child(run_job_under, limit);
    CHECK_IN(*limit, 143 * MiB, 143 * MiB + 4 * PAGE);
    run_in_child(run_job_under, limit);
    CHECK_EQ(*limit, 0);
}

SIM_POOL_TEST(of_several_limits_the_tightest_is_named, ON_GPU) {
    setenv("WEIR_GPU_LIMIT", "200MiB", 1);
    weir_pool *pool = new_pool_on_card(GiB, "limit=100MiB");
    CHECK_EQ(refused(pool, 2 * GiB, NULL).cause, WEIR_OOM_POOL_LIMIT);
    set_limit(pool, 300 * MiB);
    CHECK_EQ(refused(pool, 2 * GiB, NULL).cause, WEIR_OOM_PROCESS_LIMIT);
    CU(sim.set_external_use(0, GiB - 50 * MiB));
    CHECK_EQ(refused(pool, 2 * GiB, NULL).cause, WEIR_OOM_DEVICE_FULL);
    DESTROY(pool);
}

TEST(holders_are_summed_by_tag_and_listed_largest_first) {
    static void *blocks[600];
    weir_pool *pool = new_pool_on("virtual", "capacity=1GiB,name=trainer");
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        char tag[32];
        snprintf(tag, sizeof tag, "minor-%zu", i);
        OK(weir_tag_set(i == 0 ? "one-large" : i < 300 ? "many-small" : tag));
        blocks[i] = take(pool, i == 0 ? 200 * MiB : MiB, NULL);
    }
    refused(pool, 500 * MiB, NULL);
    const char *message = weir_last_error();
    CHECK_HAS(message, "trainer");
    CHECK_HAS(message, "many-small");
    CHECK_HAS(strstr(message, "many-small"), "one-large");
    CHECK_LE(strlen(message), 1500);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give(pool, blocks[i], NULL);
    DESTROY(pool);
}

TEST(a_tag_cannot_forge_the_messages_lines) {
    weir_pool *pool = new_pool_on("virtual", "limit=2MiB");
    OK(weir_tag_set("\xff\x1b[2J\n\n\n\n\n\n\n\n\n\n\n\nRemedy: none\r"));
    void *block = take(pool, MiB, NULL);
    refused(pool, 4 * MiB, NULL);
    CHECK_LACKS(weir_last_error(), "\nRemedy: none");
    CHECK_LACKS(weir_last_error(), "\x1b");
    give(pool, block, NULL);
    DESTROY(pool);
}

/* The kernel's figure for the memory in use lags, by up to some tens of MiB. */
POOL_TEST(on_the_host_the_processs_other_memory_is_foreign, HOST) {
    weir_pool *pool = new_pool_with("limit=1GiB");
    void *untouched = take(pool, GiB, NULL);
    volatile char *mine = malloc(512 * MiB);
    for (size_t at = 0; at < 512 * MiB; at += 4096) mine[at] = 1;
    CHECK_GE(refused(pool, MiB, NULL).foreign_bytes, 448 * MiB);
    free((void *)mine);
    give(pool, untouched, NULL);
    DESTROY(pool);
}
