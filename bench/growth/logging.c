/* Times the pool's cheapest operations bare, with a tag and with a log. Prints one JSON object.
 *
 *     logging FILE
 */
#include <sys/stat.h>
#include <time.h>

#include "churn.h"

enum { ROUNDS = 21, OPS = 200000, BLOCKS = 64 };

static slot slots[BLOCKS];

/* Of the whole process, so that the system's work and any other thread's are included. */
static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double ns_per_op(const char *log) {
    OK(weir_pool_log_to(pool, log));
    const double start = cpu_ns();
    churn(slots, BLOCKS, small_size, OPS);
    OK(weir_pool_log_to(pool, NULL));
    return (cpu_ns() - start) / OPS;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double samples[ROUNDS]) {
    qsort(samples, ROUNDS, sizeof *samples, ascending);
    return samples[ROUNDS / 2];
}

int main(int argc, char **argv) {
    if (argc != 2) fail("usage: logging FILE");
    OK(weir_pool_create("cuda:0", NULL, &pool));
    fill(slots, BLOCKS, small_size);

    double unlogged[ROUNDS], tagged[ROUNDS], logged[ROUNDS];
    struct stat log;
    /* These first, since a process that has never set a tag does not look for one. */
    for (int round = 0; round < ROUNDS; round++) {
        unlogged[round] = ns_per_op(NULL);
        logged[round] = ns_per_op(argv[1]);
        if (stat(argv[1], &log) || log.st_size < OPS || remove(argv[1]))
            fail("the log was not written");
    }
    OK(weir_tag_set("model/layer-7"));
    for (int round = 0; round < ROUNDS; round++) tagged[round] = ns_per_op(NULL);
    printf("{\"unlogged_ns\": %f, \"tagged_ns\": %f, \"logged_ns\": %f, \"bytes_per_op\": %f}\n",
           median(unlogged), median(tagged), median(logged), (double)log.st_size / OPS);
}
