/* How long a free waits behind another thread's long jobs, in a large pool. Prints one JSON object.
 *
 *     stalls BLOCKS
 */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "churn.h"

enum { FREES = 1000, ROUNDS = 3 };

typedef void job_function(void);

static atomic_bool is_done;

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void fail_a_request(void) {
    void *block;
    weir_pool_alloc(pool, (size_t)1 << 50, NULL, &block);
}

static void report(void) {
    char *text;
    OK(weir_pool_report(pool, WEIR_FORMAT_PROMETHEUS, &text));
    weir_string_free(text);
}

static void lower_the_limit(void) { weir_pool_set_limit(pool, 1); }

static void *repeat(void *job) {
    while (!is_done) (*(job_function **)job)();
    return NULL;
}

/* The least of some rounds' longest waits, since the system stops any thread now and then. */
static double longest_wait_ms(job_function *job, slot **next) {
    pthread_t thread;
    double least = 1e9;
    is_done = false;
    if (pthread_create(&thread, NULL, repeat, &job)) fail("no thread");
    for (int round = 0; round < ROUNDS; round++) {
        double longest = 0;
        for (int i = 0; i < FREES; i++, *next += 2) {
            usleep(300);
            const double start = now_ms();
            OK(weir_pool_free(pool, (*next)->block, NULL));
            const double waited = now_ms() - start;
            if (waited > longest) longest = waited;
        }
        if (longest < least) least = longest;
    }
    is_done = true;
    pthread_join(thread, NULL);
    return least;
}

int main(int argc, char **argv) {
    const size_t count = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    slot *slots = calloc(count, sizeof *slots), *next = slots;
    if (count < 6 * ROUNDS * FREES || !slots) fail("usage: stalls BLOCKS, at least 18000");
    OK(weir_pool_create("cuda:0", NULL, &pool));
    fill(slots, count, small_size);
    churn(slots, count, small_size, count);
    const double failure = longest_wait_ms(fail_a_request, &next);
    const double reporting = longest_wait_ms(report, &next);
    printf("{\"failure\": %f, \"report\": %f, \"limit change\": %f}\n", failure, reporting,
           longest_wait_ms(lower_the_limit, &next));
}
