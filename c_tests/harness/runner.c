/* Usage: PROGRAM [--list] [--verbose] [--no-skips] [--together] [--timeout=SECONDS]
 *                [FILTER | -FILTER]...
 * Runs the tests whose name contains any FILTER, or all of them, but for each -FILTER. */
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"

typedef struct test {
    char name[160];
    const char *file;
    int line;
    const test_backend *backend; /* NULL unless it is a pool test */
    void (*setup)(void), (*body)(void);
} test;

static const test_backend BACKENDS[] = {
    {MAPPED, "mapped", "cuda:0", "backend=mapped"},
    {PLAIN, "plain", "cuda:0", "backend=plain"},
    {PINNED, "pinned", "pinned:0", ""},
    {HOST, "host", "host", ""},
    {VIRTUAL, "virtual", "virtual", ""},
};
static const char SCRATCH_VARIABLE[] = "HARNESS_SCRATCH";

const test_backend *backend = &BACKENDS[0];

static test tests[4096];
static size_t test_count;
static const test *running;
static unsigned timeout_seconds = 60;
static char program[PATH_MAX];

static void add_test(test entry, const char *name) {
    CHECK(test_count < COUNT_OF(tests));
    const char *file = basename(entry.file);
    int stem = (int)strcspn(file, ".");
    int used = snprintf(entry.name, sizeof entry.name, "%.*s/%s", stem, file, name);
    if (entry.backend)
        snprintf(entry.name + used, sizeof entry.name - (size_t)used, "[%s]", entry.backend->name);
    tests[test_count++] = entry;
}

void register_test(const char *file, int line, const char *name, unsigned backends,
                   void (*setup)(void), void (*body)(void)) {
    if (!backends) add_test((test){"", file, line, NULL, setup, body}, name);
    for (size_t i = 0; i < COUNT_OF(BACKENDS); i++)
        if (backends & BACKENDS[i].id)
            add_test((test){"", file, line, &BACKENDS[i], setup, body}, name);
}

static int in_source_order(const void *left, const void *right) {
    const test *a = left, *b = right;
    int by_file = strcmp(a->file, b->file);
    if (by_file != 0) return by_file;
    return a->line != b->line ? a->line - b->line : (int)(a->backend - b->backend);
}

static const char *join_path(const char *folder, size_t length, const char *name) {
    static char paths[8][PATH_MAX];
    static unsigned next;
    char *path = paths[next++ % COUNT_OF(paths)];
    CHECK(snprintf(path, PATH_MAX, "%.*s/%s", (int)length, folder, name) < PATH_MAX);
    return path;
}

const char *scratch_path(const char *name) {
    const char *folder = getenv(SCRATCH_VARIABLE);
    return join_path(folder, strlen(folder), name);
}

const char *program_path(const char *name) {
    return join_path(program, (size_t)(strrchr(program, '/') - program), name);
}

void extend_timeout(unsigned factor) {
    alarm(timeout_seconds * factor);
}

void restart_with(const char *variable, const char *value) {
    const char *current = getenv(variable);
    if (current && strcmp(current, value) == 0) return;
    setenv(variable, value, 1);
    execl(program, program, "--restarted", running->name, (char *)NULL);
    FAIL("cannot start %s", program);
}

static void run_together_from(void *first);

/* Returns the child's exit status, or reports the signal that ended it. */
static int fork_and_wait(void (*body)(void *), void *argument) {
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        extend_timeout(1);
        body(argument);
        exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    int signal_number = WTERMSIG(status);
    if (body != run_together_from)
        fprintf(stderr, "%s\n", signal_number == SIGALRM ? "Timed out" : strsignal(signal_number));
    return 128 + signal_number;
}

void run_in_child(void (*body)(void *), void *argument) {
    int exit_status = fork_and_wait(body, argument);
    if (exit_status == EXIT_SKIPPED) _exit(EXIT_SKIPPED);
    CHECK_EQ(exit_status, 0);
}

static void run_here(void *argument) {
    running = argument;
    if (running->backend) backend = running->backend;
    if (running->setup) running->setup();
    else if (running->backend && (backend->id & WITH_DRIVER)) need_gpu();
    running->body();
    check_driver_is_clean();
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int run_isolated(void (*body)(void *), test *entry) {
    char scratch[PATH_MAX];
    const char *temporary = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/weir-test-XXXXXX", temporary ? temporary : "/tmp");
    CHECK(mkdtemp(scratch));
    setenv(SCRATCH_VARIABLE, scratch, 1);
    int exit_status = fork_and_wait(body, entry);
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return exit_status;
}

static int run_restarted(const char *name) {
    for (size_t i = 0; i < test_count; i++)
        if (strcmp(tests[i].name, name) == 0) {
            run_here(&tests[i]);
            return EXIT_SUCCESS;
        }
    FAIL("no test is called %s", name);
}

static bool is_selected(const char *name, char **filters) {
    bool any_wanted = false, wanted = false;
    for (; *filters; filters++) {
        if (**filters == '-' && strstr(name, *filters + 1)) return false;
        if (**filters != '-') any_wanted = true, wanted |= strstr(name, *filters) != NULL;
    }
    return wanted || !any_wanted;
}

static void clear_settings(void) {
    static const char *const SETTINGS[] = {"WEIR_POOL_OPTIONS", "WEIR_PROFILER_OPTIONS",
                                           "WEIR_GPU_LIMIT", "WEIR_BUDGET", "WEIR_LOG_DIR"};
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) unsetenv(SETTINGS[i]);
}

/* With --together, tests that start in GPU 0's context share a process, since on a real driver each
 * context takes long. One that does not pass there is judged alone. */
enum { NOT_TRIED, PASSED_TOGETHER, NEEDS_ITS_OWN };
static unsigned char *together; /* by test, shared with the children */
static char **chosen;

static bool can_share(const test *entry) {
    const bool is_about_its_process = strstr(entry->file, "fork") || strstr(entry->file, "exit");
    return !is_about_its_process && is_selected(entry->name, chosen) &&
           (entry->setup == need_gpu || (!entry->setup && entry->backend));
}

static void run_together_from(void *first) {
    CHECK(freopen("/dev/null", "w", stderr));
    for (test *entry = first; entry < tests + test_count; entry++) {
        if (!can_share(entry)) continue;
        together[entry - tests] = NEEDS_ITS_OWN;
        extend_timeout(1);
        clear_settings();
        backend = &BACKENDS[0];
        run_here(entry);
        together[entry - tests] = PASSED_TOGETHER;
    }
}

static int run_test(test *entry) {
    if (together && can_share(entry) && together[entry - tests] == NOT_TRIED)
        run_isolated(run_together_from, entry);
    if (together && together[entry - tests] == PASSED_TOGETHER) return EXIT_SUCCESS;
    return run_isolated(run_here, entry);
}

int main(int argc, char **argv) {
    CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    if (argc == 3 && strcmp(argv[1], "--restarted") == 0) return run_restarted(argv[2]);

    bool list = false, verbose = false, no_skips = false;
    for (argv++; *argv && strncmp(*argv, "--", 2) == 0; argv++) {
        if (strcmp(*argv, "--list") == 0) list = true;
        else if (strcmp(*argv, "--verbose") == 0) verbose = true;
        else if (strcmp(*argv, "--no-skips") == 0) no_skips = true;
        else if (strcmp(*argv, "--together") == 0)
            together = mmap(NULL, test_count, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        else if (sscanf(*argv, "--timeout=%u", &timeout_seconds) != 1) FAIL("bad flag %s", *argv);
    }
    CHECK(together != MAP_FAILED);
    clear_settings();
    chosen = argv;

    qsort(tests, test_count, sizeof *tests, in_source_order);
    unsigned passed = 0, failed = 0, skipped = 0;
    for (test *entry = tests; entry < tests + test_count; entry++) {
        if (!is_selected(entry->name, argv)) continue;
        if (list) {
            puts(entry->name);
            continue;
        }
        int exit_status = run_test(entry);
        if (exit_status == EXIT_SUCCESS) {
            passed++;
            if (verbose) printf("ok   %s\n", entry->name);
        } else if (exit_status == EXIT_SKIPPED && !no_skips) {
            skipped++;
            puts(entry->name);
        } else {
            failed++;
            printf("FAIL %s\n", entry->name);
        }
    }
    if (list) return EXIT_SUCCESS;
    printf("%u passed, %u failed, %u skipped\n", passed, failed, skipped);
    return failed > 0 || passed + skipped == 0;
}
