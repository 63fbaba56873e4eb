/* One budget for several processes: what it promises, and each way in which a member can go. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "budget.h"
#include "harness/formats.h"

#define OPTIONS "limit=1GiB"

static int ready[2];

static void report_ready(void) {
    CHECK_EQ(write(ready[1], "", 1), 1);
}

/* Returns once the member has called report_ready, or has returned from `body`. It then idles. */
static pid_t start_member(void (*body)(void)) {
    char byte;
    CHECK_EQ(pipe2(ready, O_CLOEXEC), 0);
    const pid_t member = fork_member();
    if (member == 0) {
        body();
        report_ready();
        for (;;) pause();
    }
    close(ready[1]);
    CHECK_EQ(read(ready[0], &byte, 1), 1);
    close(ready[0]);
    return member;
}

static void stop_member(pid_t member) {
    int status;
    CHECK_EQ(kill(member, SIGSTOP), 0);
    CHECK_EQ(waitpid(member, &status, WUNTRACED), member);
}

/* The sum of the numbers after `key` in the JSON report. */
static uint64_t reported(const char *key) {
    char *text;
    uint64_t sum = 0;
    OK(weir_budget_report(BUDGET_PATH, WEIR_FORMAT_JSON, &text));
    const char *at = strstr(text, "\"members\"");
    while (at && (at = strstr(at, key))) sum += strtoull(at += strlen(key) + 2, NULL, 10);
    weir_string_free(text);
    return sum;
}

static void check_room(weir_pool *pool, size_t bytes) {
    give(pool, take(pool, bytes, NULL), NULL);
    OK(weir_pool_trim(pool, 0));
}

static void hold_40(void) {
    take(join_on_host(OPTIONS), 40 * MiB, NULL);
}

static void cache_40(void) {
    weir_pool *pool = join_on_host(OPTIONS);
    give(pool, take(pool, 40 * MiB, NULL), NULL);
}

TEST(a_verdict_names_who_holds_what) {
    const pid_t member = start_member(hold_40);
    weir_pool *pool = join_on_host(OPTIONS);
    void *block = take(pool, 24 * MiB, NULL);
    const weir_oom oom = refused(pool, 4 * MiB, NULL);
    CHECK_EQ(oom.cause, WEIR_OOM_SHARED_BUDGET);
    CHECK_EQ(oom.limit_bytes, BUDGET);
    CHECK_EQ(oom.shortfall_bytes, 4 * MiB);
    char part[80];
    snprintf(part, sizeof part, "Members of the budget: process %d (", member);
    CHECK_HAS(weir_last_error(), part);
    snprintf(part, sizeof part, ") 40.00 MiB; this process %d (", getpid());
    CHECK_HAS(weir_last_error(), part);
    give(pool, block, NULL);
    DESTROY(pool);
    CHECK_EQ(reported("held_bytes"), 40 * MiB);
}

TEST(reports_are_valid_in_each_format) {
    char *text;
    FAILS(weir_budget_report(BUDGET_PATH, WEIR_FORMAT_TEXT, &text), IO, "No such file");
    start_member(hold_40);
    OK(weir_budget_report(BUDGET_PATH, WEIR_FORMAT_TEXT, &text));
    CHECK_HAS(text, "host: 40.00 MiB of 64.00 MiB");
    weir_string_free(text);
    OK(weir_budget_report(BUDGET_PATH, WEIR_FORMAT_JSON, &text));
    check_json(text);
    weir_string_free(text);
    OK(weir_budget_report(BUDGET_PATH, WEIR_FORMAT_PROMETHEUS, &text));
    CHECK_EQ(check_prometheus(text), 2);
    weir_string_free(text);
    FAILS(weir_budget_report(BUDGET_PATH, WEIR_FORMAT_CHROME_TRACE, &text), INVALID_ARGUMENT, "");
}

TEST(a_member_that_makes_no_call_gives_back_idle_memory) {
    start_member(cache_40);
    CHECK_EQ(reported("held_bytes"), 40 * MiB);
    check_room(join_on_host(OPTIONS), BUDGET);
}

static weir_pool *join_on_gpu(const char *options) {
    char budget[4200];
    snprintf(budget, sizeof budget, "%s:64MiB", BUDGET_PATH);
    setenv("WEIR_BUDGET", budget, 1);
    need_gpu();
    return new_pool_on("cuda:0", options);
}

static const char *gpu_options;

static void cache_40_on_gpu(void) {
    weir_pool *pool = join_on_gpu(gpu_options);
    use_briefly(pool, 40 * MiB, new_stream());
    CHECK_GE(reported("held_bytes"), 40 * MiB);
}

static void take_all_on_gpu(void *unused) {
    (void)unused;
    weir_pool *pool = join_on_gpu("");
    check_room(pool, BUDGET);
    CHECK_EQ(refused(pool, BUDGET + 1, NULL).cause, WEIR_OOM_SHARED_BUDGET);
    DESTROY(pool);
}

static void find_sim(void *unused) {
    (void)unused;
    load_sim();
}

TEST(each_kind_of_gpu_pool_gives_back_idle_memory) {
    static const char *const KINDS[] = {"", "backend=plain", "reuse=stream"};
    run_in_child(find_sim, NULL);
    setenv("SIMCUDA_ABORT", "1", 1);
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        gpu_options = KINDS[i];
        const pid_t member = start_member(cache_40_on_gpu);
        run_in_child(take_all_on_gpu, NULL);
        kill_member(member);
    }
}

TEST(each_gpu_has_the_whole_size) {
    load_sim();
    weir_pool *pools[] = {join_on_gpu(""), new_pool_on("cuda:1", "")};
    void *first = take(pools[0], BUDGET, NULL);
    check_room(pools[1], BUDGET);
    give(pools[0], first, NULL);
    DESTROY(pools[0]);
    DESTROY(pools[1]);
}

TEST(a_killed_member_leaves_nothing) {
    kill_member(start_member(hold_40));
    check_no_members();
    check_room(join_on_host(OPTIONS), BUDGET);
}

TEST(a_stopped_member_keeps_its_own_and_blocks_nobody) {
    const pid_t member = start_member(cache_40);
    stop_member(member);
    weir_pool *pool = join_on_host(OPTIONS);
    check_room(pool, 24 * MiB);
    CHECK_EQ(refused(pool, 26 * MiB, NULL).shortfall_bytes, 2 * MiB);
    kill(member, SIGCONT);
    check_room(pool, BUDGET);
}

static void ask_in_vain(void) {
    void *block;
    weir_pool *pool = join_on_host(OPTIONS);
    report_ready();
    for (;;) weir_pool_alloc(pool, 60 * MiB, NULL, &block);
}

TEST(a_member_that_is_stopped_while_it_asks_is_not_answered_for_ever) {
    start_member(hold_40);
    const pid_t asker = start_member(ask_in_vain);
    for (stop_member(asker); !reported("wanted_bytes"); stop_member(asker)) {
        kill(asker, SIGCONT);
        sleep_ms(5);
    }
    weir_pool *pool = join_on_host(OPTIONS);
    /* Its first look may still take the request for a live one. */
    for (int tries = 0; reserved(pool) == 0; tries++) {
        CHECK_LE(tries, 10);
        give(pool, take(pool, 8 * MiB, NULL), NULL);
        sleep_ms(100);
    }
}

static void hold_40_and_fork(void) {
    hold_40();
    int started[2];
    char byte;
    CHECK_EQ(pipe(started), 0);
    const pid_t test = getppid();
    if (fork() == 0) {
        CHECK_EQ(write(started[1], "", 1), 1);
        while (kill(test, 0) == 0) sleep_ms(10);
        _exit(0);
    }
    CHECK_EQ(read(started[0], &byte, 1), 1);
}

TEST(a_forked_child_neither_ends_its_parents_share_nor_keeps_it) {
    const pid_t parent = start_member(hold_40_and_fork);
    CHECK_EQ(reported("held_bytes"), 40 * MiB);
    kill_member(parent);
    check_no_members();
}

static weir_pool *inherited;

static void grow_in_vain(void) {
    CHECK_EQ(refused(inherited, 2 * MiB, NULL).cause, WEIR_OOM_SHARED_BUDGET);
}

static void grow(void) {
    take(inherited, 2 * MiB, NULL);
}

TEST(a_forked_child_pays_for_its_copy_before_it_grows) {
    inherited = join_on_host(OPTIONS);
    void *block = take(inherited, 40 * MiB, NULL);
    start_member(grow_in_vain);
    CHECK_EQ(reported("held_bytes"), 40 * MiB);
    give(inherited, block, NULL);
    OK(weir_pool_trim(inherited, 0));
    take(inherited, 10 * MiB, NULL);
    start_member(grow);
    CHECK_EQ(reported("held_bytes"), 22 * MiB);
}

static void hold_40_and_exec(void) {
    hold_40();
    CHECK_EQ(dup2(ready[1], STDOUT_FILENO), STDOUT_FILENO);
    execlp("sh", "sh", "-c", "echo; exec sleep 100", (char *)NULL);
    FAIL("cannot start sh");
}

TEST(exec_ends_a_membership) {
    const pid_t member = start_member(hold_40_and_exec);
    check_no_members();
    kill_member(member);
}

/* An inherited mapping would keep a dead member's locks. */
TEST(the_file_is_not_mapped) {
    hold_40();
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4200]; fgets(line, sizeof line, maps);) CHECK_LACKS(line, BUDGET_PATH);
    fclose(maps);
}

/* In other PID namespaces they may all be process 1. */
TEST(members_with_one_pid_count_apart) {
    start_member(hold_40);
    take(join_on_host(OPTIONS), 10 * MiB, NULL);
    const int file = open(BUDGET_PATH, O_RDWR);
    char card[512];
    CHECK_EQ(pread(file, card, sizeof card, 2 * sizeof card), sizeof card);
    CHECK_EQ(pwrite(file, card, sizeof card, sizeof card), sizeof card);
    CHECK_EQ(reported("\"pid"), 2 * getpid());
    CHECK_EQ(refused(new_pool_on("host", OPTIONS), 16 * MiB, NULL).shortfall_bytes, 2 * MiB);
}

static mode_t permissions(void) {
    struct stat status;
    CHECK_EQ(stat(BUDGET_PATH, &status), 0);
    return status.st_mode & 0777;
}

TEST(the_file_is_private_unless_the_operator_opens_it) {
    umask(0);
    kill_member(start_member(hold_40));
    CHECK_EQ(permissions(), 0600);
    CHECK_EQ(chmod(BUDGET_PATH, 0660), 0);
    hold_40();
    CHECK_EQ(permissions(), 0660);
}

TEST(a_readers_lock_is_no_usage) {
    kill_member(start_member(hold_40));
    struct flock everything = {.l_type = F_RDLCK};
    CHECK_EQ(fcntl(open(BUDGET_PATH, O_RDONLY), F_OFD_SETLK, &everything), 0);
    check_no_members();
}

static void await_held(uint64_t bytes) {
    AWAIT(access(BUDGET_PATH, F_OK) == 0 && reported("held_bytes") == bytes);
}

TEST(members_move_to_a_new_file_if_theirs_is_deleted) {
    start_member(hold_40);
    CHECK_EQ(unlink(BUDGET_PATH), 0);
    await_held(40 * MiB);
    CHECK_EQ(refused(join_on_host(OPTIONS), 26 * MiB, NULL).shortfall_bytes, 2 * MiB);
}

TEST(a_member_that_closes_all_its_files_comes_back) {
    hold_40();
    const int first_own = 3;
    for (int file = first_own; file < 64; file++) close(file);
    const int reused = open("/dev/null", O_RDONLY);
    await_held(40 * MiB);
    CHECK(fcntl(reused, F_GETFD) >= 0);
}

static void hold_nothing(void) {
    check_room(join_on_host(OPTIONS), 40 * MiB);
}

TEST(a_member_that_holds_nothing_counts_for_nothing) {
    const pid_t member = start_member(hold_nothing);
    stop_member(member);
    CHECK_EQ(reported("\"pid"), member);
    check_room(join_on_host(OPTIONS), BUDGET);
}

TEST(memory_that_the_driver_has_not_freed_yet_is_refused_as_usual) {
    load_sim();
    weir_pool *pool = join_on_gpu("");
    CU(sim.set_capacity(0, 100 * MiB));
    CU(sim.set_external_use(0, 80 * MiB));
    CHECK_EQ(refused(pool, 40 * MiB, NULL).cause, WEIR_OOM_DEVICE_FULL);
    CHECK_EQ(reported("held_bytes"), reserved(pool));
    CU(sim.set_external_use(0, 0));
    check_room(pool, BUDGET);
    DESTROY(pool);
}

static struct race {
    unsigned waiting, won, done;
} *race;

static void race_for_40(void) {
    void *block;
    weir_pool *pool = join_on_host(OPTIONS);
    report_ready();
    INCREMENT(race->waiting);
    while (LOAD(race->waiting) < 2) continue;
    if (weir_pool_alloc(pool, 40 * MiB, NULL, &block) == WEIR_OK) INCREMENT(race->won);
    INCREMENT(race->done);
    for (;;) pause();
}

TEST(of_two_that_race_for_the_same_room_one_wins) {
    race = mmap(NULL, sizeof *race, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int round = 0; round < 3; round++) {
        *race = (struct race){0, 0, 0};
        const pid_t racers[] = {start_member(race_for_40), start_member(race_for_40)};
        AWAIT(LOAD(race->done) == 2);
        CHECK_EQ(race->won, 1);
        kill_member(racers[0]);
        kill_member(racers[1]);
    }
}

TEST(joining_refuses_what_cannot_work) {
    FAILS(weir_budget_join("virtual", BUDGET_PATH, BUDGET), INVALID_ARGUMENT, "has no budget");
    FAILS(weir_budget_join("host", NULL, BUDGET), INVALID_ARGUMENT, "path");
    FAILS(weir_budget_join("host", BUDGET_PATH, SIZE_MAX), INVALID_ARGUMENT, "at most");
    FAILS(weir_budget_join("host", scratch_path("no/folder"), BUDGET), IO, "No such file");

    FILE *notes = fopen(scratch_path("notes"), "w");
    fputs("mine", notes);
    fclose(notes);
    FAILS(weir_budget_join("host", scratch_path("notes"), BUDGET), IO, "name a new file");
    char *text = read_file(scratch_path("notes"));
    CHECK_STR(text, "mine");
    free(text);

    start_member(hold_40);
    FAILS(weir_budget_join("host", BUDGET_PATH, 2 * BUDGET), WRONG_STATE, "chosen 64.00 MiB");
    weir_pool *pool = new_pool_on("host", OPTIONS);
    void *block = take(pool, 30 * MiB, NULL);
    FAILS(weir_budget_join("host", BUDGET_PATH, BUDGET), WRONG_STATE, "has less left");
    give(pool, block, NULL);
    DESTROY(pool);
    OK(weir_budget_join("host", BUDGET_PATH, BUDGET));
    OK(weir_budget_join("host", BUDGET_PATH, BUDGET));
    FAILS(weir_budget_join("host", scratch_path("other"), BUDGET), WRONG_STATE, "already");
}
