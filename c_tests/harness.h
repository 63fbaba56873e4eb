/* The C suite's harness. Every c_tests/NAME.c is part of the suite and includes only this.
 *
 * Each test runs in a process of its own, with no WEIR_ variable set and no driver loaded, so it
 * may call setenv first. If it loaded the simulator, it fails on any violation, and on any device
 * memory, address range, event or stream that is left when it returns. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir.h>

#include "harness/driver.h"

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)
#define GiB ((size_t)1 << 30)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* ---- Declaring tests. One is listed as FILE/NAME or FILE/NAME[BACKEND]. ---- */

enum {
    MAPPED = 1, PLAIN = 2, PINNED = 4, HOST = 8, VIRTUAL = 16,
    ON_GPU = MAPPED | PLAIN,
    WITH_DRIVER = ON_GPU | PINNED,
    PAGED = MAPPED | HOST | VIRTUAL, /* idle pages can move */
    EVERY_BACKEND = WITH_DRIVER | HOST | VIRTUAL
};

typedef struct test_backend {
    unsigned id;
    const char *name, *device, *options;
} test_backend;

/* The backend of the running POOL_TEST. Other tests have mapped. */
extern const test_backend *backend;

/* Starts with no driver loaded. */
#define TEST(name) DECLARE_TEST(name, 0, NULL)
/* Starts in GPU 0's primary context, on any driver. */
#define GPU_TEST(name) DECLARE_TEST(name, 0, need_gpu)
/* The same, but is skipped on a real driver. */
#define SIM_TEST(name) DECLARE_TEST(name, 0, need_sim)
/* Runs once for each of `backends`; as GPU_TEST for those that need a driver. */
#define POOL_TEST(name, backends) DECLARE_TEST(name, backends, NULL)
#define SIM_POOL_TEST(name, backends) DECLARE_TEST(name, backends, need_sim)

/* `setup` runs in place of need_gpu. `backends` may be 0. */
#define DECLARE_TEST(name, backends, setup)                                 \
    static void test_##name(void);                                          \
    __attribute__((constructor)) static void register_##name(void) {        \
        register_test(__FILE__, __LINE__, #name, backends, setup, test_##name); \
    }                                                                       \
    static void test_##name(void)

void register_test(const char *file, int line, const char *name, unsigned backends,
                   void (*setup)(void), void (*body)(void));

/* ---- Checks. A failed one ends the test, from any thread. ---- */

#define HERE __FILE__, __LINE__
#define FAIL(...) fail_at(HERE, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
/* These compare as uint64_t. */
#define CHECK_EQ(actual, expected) \
    check_equal(HERE, #actual, (uint64_t)(actual), (uint64_t)(expected))
#define CHECK_IN(actual, least, most) \
    check_range(HERE, #actual, (uint64_t)(actual), (uint64_t)(least), (uint64_t)(most))
#define CHECK_LE(actual, most) CHECK_IN(actual, 0, most)
#define CHECK_GE(actual, least) CHECK_IN(actual, least, UINT64_MAX)
#define CHECK_STR(actual, expected) check_string(HERE, #actual, actual, expected)
#define CHECK_HAS(text, part) check_contains(HERE, text, part, true)
#define CHECK_LACKS(text, part) check_contains(HERE, text, part, false)
/* A Weir call succeeds. */
#define OK(call) check_status(HERE, #call, call, WEIR_OK, "")
/* A Weir call gives WEIR_ERROR_<status>, with a message that contains `part`. */
#define FAILS(call, status, part) check_status(HERE, #call, call, WEIR_ERROR_##status, part)
/* A driver or simulator call succeeds. */
#define CU(call) CHECK_EQ(call, 0)

__attribute__((noreturn, format(printf, 3, 4)))
void fail_at(const char *file, int line, const char *format, ...);
void check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected);
void check_range(const char *file, int line, const char *what, uint64_t actual, uint64_t least,
                 uint64_t most);
void check_string(const char *file, int line, const char *what, const char *actual,
                  const char *expected);
void check_contains(const char *file, int line, const char *text, const char *part, bool wanted);
void check_status(const char *file, int line, const char *call, weir_status actual,
                  weir_status expected, const char *part);

/* ---- The test's process ---- */

enum { EXIT_SKIPPED = 77 };
__attribute__((noreturn)) void skip(const char *reason);
/* Restarts the test's clock, with `factor` times the usual timeout. */
void extend_timeout(unsigned factor);
/* Runs `body` in a forked child, which then calls exit(0), and checks that it ends cleanly. */
void run_in_child(void (*body)(void *), void *argument);
/* Starts the test again in a new program image with this variable set, for what only the loader
 * reads. Returns if the variable already has that value. */
void restart_with(const char *variable, const char *value);
/* A path in a folder that is removed after the test. The last eight results stay valid. */
const char *scratch_path(const char *name);
/* A path in the folder of the running program. Valid as for scratch_path. */
const char *program_path(const char *name);
/* The whole file as a string, to be freed. */
char *read_file(const char *path);
size_t resident_bytes(void);
void sleep_ms(unsigned milliseconds);
/* A seeded number below `bound`. */
uint64_t random_below(uint64_t *state, uint64_t bound);

/* ---- Pools. Each of these checks that its calls succeed. ---- */

/* A pool on the test's backend, with more options as for printf. */
__attribute__((format(printf, 1, 2))) weir_pool *new_pool_with(const char *options, ...);
weir_pool *new_pool(void);
#define take(pool, bytes, stream) take_at(HERE, pool, bytes, stream)
void *take_at(const char *file, int line, weir_pool *pool, size_t bytes, weir_stream stream);
#define give(pool, block, stream) OK(weir_pool_free(pool, block, stream))
weir_stats pool_stats(const weir_pool *pool);
weir_stats device_stats(const char *device);

#endif
