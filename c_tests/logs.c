/* A pool's CSV log. */
#include <glob.h>
#include <malloc.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/formats.h"
#include "support.h"

#define LOG scratch_path("log.csv")

enum { THREAD, TIME, ACTION, POINTER, SIZE, STREAM, TAG, SOURCE, REUSE, GRAPH, ARENA, NOTES, COLUMNS };
typedef struct row { char *cell[COLUMNS]; } row;
typedef struct log_file {
    char *text;
    row *rows;
    size_t count;
} log_file;

/* Unquotes one RFC 4180 cell in place, and returns the place after its separator. */
static char *read_cell(char *at, char separator) {
    char *end = at;
    if (*at == '"') {
        for (at++; *at != '"' || *++at == '"'; *end++ = *at++) CHECK(*at);
    } else {
        end = at += strcspn(at, ",\"\r\n");
    }
    CHECK_EQ(*at, separator);
    *end = '\0';
    return at + 1;
}

static log_file read_log(const char *path) {
    static const char HEADER[] = "Thread,Time,Action,Pointer,Size,Stream,Tag,Source,Reuse,Graph,Arena,Notes\n";
    log_file log = {read_file(path), NULL, 0};
    check_utf8(log.text);
    CHECK(strncmp(log.text, HEADER, strlen(HEADER)) == 0);
    log.rows = calloc(count_occurrences(log.text, "\n"), sizeof(row));
    for (char *at = log.text + strlen(HEADER); *at; log.count++)
        for (int column = 0; column < COLUMNS; column++) {
            log.rows[log.count].cell[column] = at;
            at = read_cell(at, column == NOTES ? '\n' : ',');
        }
    return log;
}

/* The runner forks each test, and a forked process writes no batches. */
static void start_as_a_program(void) {
    restart_with("NOT_MERELY_FORKED", "1");
}

static void free_log(log_file log) {
    free(log.text);
    free(log.rows);
}

static size_t rows_in(const char *path) {
    log_file log = read_log(path);
    free_log(log);
    return log.count;
}

static void check_row(row row, const char *action, void *block, size_t bytes, const char *tag) {
    unsigned hours, minutes, seconds, micros;
    CHECK_EQ(sscanf(row.cell[TIME], "%2u:%2u:%2u.%6u", &hours, &minutes, &seconds, &micros), 4);
    CHECK_GE(strtoull(row.cell[THREAD], NULL, 10), 1);
    CHECK_STR(row.cell[ACTION], action);
    CHECK_EQ(strtoull(row.cell[POINTER], NULL, 16), ADDRESS(block));
    CHECK_EQ(strtoull(row.cell[SIZE], NULL, 10), bytes);
    if (tag) CHECK_STR(row.cell[TAG], tag);
}

POOL_TEST(live_blocks_come_first_then_every_operation, EVERY_BACKEND) {
    weir_pool *pool = new_pool();
    weir_stream stream = some_stream();
    use_briefly(pool, 5, NULL);
    OK(weir_tag_set("old"));
    void *old = take(pool, 1000, NULL);
    OK(weir_pool_log_to(pool, LOG));
    OK(weir_tag_set(NULL));
    void *young = take(pool, 3 * MiB + 1, stream);
    OK(weir_pool_retain(pool, young));
    give(pool, young, stream);
    give(pool, old, NULL);
    FAILS(weir_pool_free(pool, old, NULL), INVALID_ARGUMENT, "");
    give(pool, young, stream);
    OK(weir_pool_log_to(pool, NULL));
    use_briefly(pool, 5, NULL);

    log_file log = read_log(LOG);
    CHECK_EQ(log.count, 4);
    check_row(log.rows[0], "allocate", old, 1000, "old");
    check_row(log.rows[1], "allocate", young, 3 * MiB + 1, "");
    check_row(log.rows[2], "free", old, 1000, NULL);
    check_row(log.rows[3], "free", young, 3 * MiB + 1, NULL);
    CHECK_EQ(strtoull(log.rows[2].cell[STREAM], NULL, 16), 0);
    if (backend_is(WITH_DRIVER))
        CHECK_EQ(strtoull(log.rows[3].cell[STREAM], NULL, 16), ADDRESS(stream));
    free_log(log);
    DESTROY(pool);
    CHECK_EQ(rows_in(LOG), 4);
}

TEST(tags_stay_text_in_a_spreadsheet) {
    const char *tags[][2] = {
        {"=1+1", "'=1+1"}, {"+x", "'+x"}, {"-x", "'-x"}, {"@SUM(A1)", "'@SUM(A1)"},
        {" =1", "' =1"}, {"'=1", "''=1"}, {"=a,b", "'=a,b"}, {"a,b", "a,b"}, {"a;=b", "a;=b"},
        {"say \"hi\"", "say \"hi\""}, {"two\nlines", "two\\x0alines"}, {"\xff", "\\xff"},
        {"\\xff", "\\\\xff"},
    };
    weir_pool *pool = new_pool_on("virtual", NULL);
    OK(weir_pool_log_to(pool, LOG));
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        OK(weir_tag_set(tags[i][0]));
        give(pool, take(pool, 1, NULL), NULL);
    }
    DESTROY(pool);
    log_file log = read_log(LOG);
    CHECK_EQ(log.count, 2 * COUNT_OF(tags));
    for (size_t i = 0; i < COUNT_OF(tags); i++) CHECK_STR(log.rows[2 * i].cell[TAG], tags[i][1]);
    free_log(log);
}

static void *churn(void *pool) {
    uint64_t seed = ADDRESS(&seed);
    for (int i = 0; i < 10000; i++)
        give(pool, take(pool, 1 + random_below(&seed, 999), NULL), NULL);
    return NULL;
}

TEST(threads_are_logged_in_the_order_that_the_pool_saw) {
    start_as_a_program();
    weir_pool *pool = new_pool_on("host", NULL);
    OK(weir_pool_log_to(pool, LOG));
    run_threads(4, churn, pool);
    uint64_t true_peak = pool_stats(pool).peak_allocated_bytes;
    DESTROY(pool);

    log_file log = read_log(LOG);
    CHECK_EQ(log.count, 4 * 2 * 10000);
    uint64_t live[4] = {0}, bytes = 0, peak = 0;
    for (row *row = log.rows; row < log.rows + log.count; row++) {
        uint64_t pointer = strtoull(row->cell[POINTER], NULL, 16);
        uint64_t size = strtoull(row->cell[SIZE], NULL, 10);
        bool allocates = strcmp(row->cell[ACTION], "allocate") == 0;
        uint64_t *slot = NULL;
        for (size_t i = 0; i < COUNT_OF(live); i++) {
            CHECK(!allocates || live[i] != pointer);
            if (live[i] == (allocates ? 0 : pointer)) slot = &live[i];
        }
        CHECK(slot);
        *slot = allocates ? pointer : 0;
        bytes = allocates ? bytes + size : bytes - size;
        if (bytes > peak) peak = bytes;
    }
    CHECK_EQ(peak, true_peak);
    free_log(log);
}

TEST(a_log_takes_bounded_memory) {
    start_as_a_program();
    weir_pool *pool = new_pool_on("virtual", NULL);
    OK(weir_pool_log_to(pool, "/dev/null"));
    churn(pool);
    size_t before = mallinfo2().uordblks + mallinfo2().hblkhd;
    for (int i = 0; i < 20; i++) churn(pool);
    CHECK_LE(mallinfo2().uordblks + mallinfo2().hblkhd, before + 2 * MiB);
    OK(weir_pool_log_to(pool, NULL));
    DESTROY(pool);
}

TEST(a_new_log_takes_over_and_a_bad_path_changes_nothing) {
    weir_pool *pool = new_pool_on("virtual", NULL);
    OK(weir_pool_log_to(pool, NULL));
    OK(weir_pool_log_to(pool, LOG));
    void *block = take(pool, 1, NULL);
    FAILS(weir_pool_log_to(pool, scratch_path("missing/log.csv")), IO, "missing/log.csv");
    give(pool, take(pool, 2, NULL), NULL);
    OK(weir_pool_log_to(pool, scratch_path("\xff second.csv")));
    CHECK_EQ(rows_in(LOG), 3);
    give(pool, block, NULL);
    DESTROY(pool);
    CHECK_EQ(rows_in(scratch_path("\xff second.csv")), 2);
}

TEST(logging_to_the_same_path_starts_it_afresh) {
    weir_pool *pool = new_pool_on("virtual", NULL);
    OK(weir_pool_log_to(pool, LOG));
    churn(pool);
    OK(weir_pool_log_to(pool, LOG));
    give(pool, take(pool, 1, NULL), NULL);
    DESTROY(pool);
    CHECK_EQ(rows_in(LOG), 2);
}

TEST(a_full_disk_fails_no_request_and_is_reported_once) {
    weir_pool *pool = new_pool_on("virtual", NULL);
    OK(weir_pool_log_to(pool, "/dev/full"));
    for (int i = 0; i < 5; i++) churn(pool);
    FAILS(weir_pool_log_to(pool, NULL), IO, "/dev/full");
    OK(weir_pool_log_to(pool, LOG));
    give(pool, take(pool, 1, NULL), NULL);
    OK(weir_pool_log_to(pool, NULL));
    CHECK_EQ(rows_in(LOG), 2);
    DESTROY(pool);
}

TEST(a_reader_that_goes_away_does_not_kill_the_program) {
    int ends[2];
    char path[32];
    CHECK_EQ(pipe(ends), 0);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[1]);
    weir_pool *pool = new_pool_on("virtual", NULL);
    OK(weir_pool_log_to(pool, path));
    close(ends[0]);
    churn(pool);
    FAILS(weir_pool_log_to(pool, NULL), IO, path);
    DESTROY(pool);
}

static weir_pool *abandoned;
static void *freed_at_exit;

static void free_at_exit(void) {
    give(abandoned, freed_at_exit, NULL);
}

static void log_and_exit(void *unused) {
    (void)unused;
    atexit(free_at_exit);
    abandoned = new_pool_on("host", NULL);
    OK(weir_pool_log_to(abandoned, LOG));
    take(abandoned, 1, NULL);
    freed_at_exit = take(abandoned, 2, NULL);
}

TEST(a_log_is_complete_at_exit) {
    start_as_a_program();
    run_in_child(log_and_exit, NULL);
    CHECK_EQ(rows_in(LOG), 3);
}

static void churn_and_exit(void *pool) {
    for (int i = 0; i < 3; i++) churn(pool);
}

static void log_elsewhere_and_destroy(void *pool) {
    OK(weir_pool_log_to(pool, scratch_path("child.csv")));
    give(pool, take(pool, 1, NULL), NULL);
    DESTROY(pool);
}

TEST(a_child_never_writes_to_its_parents_log) {
    weir_pool *pool = new_pool_on("host", NULL);
    OK(weir_pool_log_to(pool, LOG));
    give(pool, take(pool, 1, NULL), NULL);
    run_in_child(churn_and_exit, pool);
    run_in_child(log_elsewhere_and_destroy, pool);
    DESTROY(pool);
    CHECK_EQ(rows_in(LOG), 2);
    CHECK_EQ(rows_in(scratch_path("child.csv")), 2);
}

static void use_two_pools_of_one_name(void *unused) {
    (void)unused;
    for (int i = 0; i < 2; i++) {
        weir_pool *pool = new_pool_on("host", "name=../same/name");
        give(pool, take(pool, 1, NULL), NULL);
        DESTROY(pool);
    }
}

TEST(the_log_folder_gets_a_file_per_process_and_pool) {
    setenv("WEIR_LOG_DIR", scratch_path(""), 1);
    run_in_child(use_two_pools_of_one_name, NULL);
    use_two_pools_of_one_name(NULL);
    run_in_child(use_two_pools_of_one_name, NULL);
    glob_t files;
    CHECK_EQ(glob(scratch_path("*.csv"), 0, NULL, &files), 0);
    CHECK_EQ(files.gl_pathc, 6);
    for (size_t i = 0; i < files.gl_pathc; i++) CHECK_EQ(rows_in(files.gl_pathv[i]), 2);
    globfree(&files);
}

TEST(a_log_folder_that_cannot_be_one_is_named) {
    weir_pool *pool;
    setenv("WEIR_LOG_DIR", "/dev/null/logs", 1);
    CHECK(weir_pool_create("host", NULL, &pool) != WEIR_OK);
    CHECK_HAS(weir_last_error(), "WEIR_LOG_DIR");
}

static void take_and_give(weir_pool *pool, int pairs) {
    while (pairs--) give(pool, take(pool, 256, NULL), NULL);
}

/* Returns the end that reads. */
static int log_to_pipe(weir_pool *pool) {
    int ends[2];
    char path[32];
    CHECK_EQ(pipe(ends), 0);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[1]);
    OK(weir_pool_log_to(pool, path));
    close(ends[1]);
    return ends[0];
}

static void *count_rows(void *end) {
    char text[4096];
    size_t rows = 0;
    for (ssize_t got; (got = read(*(int *)end, text, sizeof text)) > 0;)
        while (got--) rows += text[got] == '\n';
    return (void *)rows;
}

static void do_nothing(void *unused) {
    (void)unused;
}

TEST(a_reader_that_pauses_holds_up_nothing_not_even_a_fork_and_loses_nothing) {
    start_as_a_program();
    weir_pool *pool = new_pool_on("host", "limit=8MiB");
    int end = log_to_pipe(pool);
    take_and_give(pool, 50000);
    DESTROY(new_pool_on("host", "limit=8MiB"));
    run_in_child(do_nothing, NULL);
    pthread_t reader = start_thread(count_rows, &end);
    OK(weir_pool_log_to(pool, NULL));
    CHECK_EQ(join_thread(reader), 1 + 2 * 50000);
    DESTROY(pool);
}

TEST(a_reader_that_never_comes_back_is_given_up_in_bounded_memory) {
    start_as_a_program();
    weir_pool *pool = new_pool_on("host", "limit=8MiB");
    log_to_pipe(pool);
    take_and_give(pool, 500000);
    CHECK_LE(mallinfo2().uordblks + mallinfo2().hblkhd, 4 * MiB);
    FAILS(weir_pool_log_to(pool, NULL), IO, "has taken nothing for 3 s");
    DESTROY(pool);
}

TEST(a_stalled_log_does_not_keep_the_process_from_exiting) {
    weir_pool *pool = new_pool_on("host", "limit=8MiB");
    log_to_pipe(pool);
    take_and_give(pool, 5000);
}

TEST(a_forked_worker_that_runs_no_exit_handlers_loses_no_row) {
    const int pairs = 20001;
    const char *path = LOG;
    pid_t worker = fork();
    if (worker == 0) {
        weir_pool *pool = new_pool_on("host", "limit=8MiB");
        OK(weir_pool_log_to(pool, path));
        take_and_give(pool, pairs);
        raise(SIGKILL);
    }
    CHECK_EQ(waitpid(worker, NULL, 0), worker);
    CHECK_EQ(rows_in(path), 2 * pairs);
}

TEST(the_rows_of_a_pool_that_is_not_busy_are_written_at_once) {
    start_as_a_program();
    weir_pool *pool = new_pool_on("host", "limit=8MiB");
    OK(weir_pool_log_to(pool, LOG));
    take_and_give(pool, 1000);
    CHECK_EQ(rows_in(LOG), 2000);
    DESTROY(pool);
}

SIM_TEST(a_log_tells_of_the_card_the_rule_and_the_graphs) {
    weir_pool *pool = new_pool_with("limit=64MiB,reuse=stream,wait=0");
    CUstream stream = new_stream();
    weir_arena *arena;
    void *block;
    graph older = capture_block(pool, 4 * MiB, stream, &block);
    OK(weir_pool_log_to(pool, LOG));
    OK(weir_arena_create(pool, NULL, &arena));
    begin_capture(stream);
    OK(weir_pool_join_arena(pool, arena, stream));
    use_briefly(pool, 8 * MiB, stream);
    graph newer = end_capture(stream);
    OK(weir_arena_destroy(arena));
    destroy_graph(older), destroy_graph(newer);
    refused(pool, GiB, stream);
    DESTROY(pool);

    log_file log = read_log(LOG);
    const char *actions[] = {"hold", "allocate", "free", "end", "end", "end", "allocate failure"};
    CHECK_EQ(log.count, COUNT_OF(actions));
    for (size_t i = 0; i < log.count; i++) CHECK_STR(log.rows[i].cell[ACTION], actions[i]);
    char **held = log.rows[0].cell, **made = log.rows[1].cell;
    CHECK_STR(held[SIZE], "4194304");
    CHECK_HAS(held[NOTES], "device=cuda:0 backend=mapped card=");
    CHECK_HAS(held[NOTES], " limit=67108864");
    CHECK(*held[GRAPH] && *made[GRAPH] && strcmp(held[GRAPH], made[GRAPH]));
    CHECK_STR(made[ARENA], "1");
    CHECK_STR(made[REUSE], "stream");
    CHECK_HAS(made[SOURCE], "take_at (pools.c:");
    CHECK_HAS(log.rows[6].cell[NOTES], "cause=pool_limit refused_at=67108864 others=0");
    free_log(log);
}
