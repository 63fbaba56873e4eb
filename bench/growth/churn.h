/* A pool on the simulated GPU, and the loop that replaces random blocks in it. */
#ifndef CHURN_H
#define CHURN_H

#include <stdio.h>
#include <stdlib.h>

#include <weir.h>

#define OK(call) ((call) == WEIR_OK ? (void)0 : fail(weir_last_error()))

typedef struct slot {
    void *block;
    weir_stream stream;
} slot;

static weir_pool *pool;

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static size_t random_below(size_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)((state >> 32) * bound >> 32);
}

/* The powers of two from 256 B to 64 KiB. */
static size_t small_size(void) { return (size_t)256 << random_below(9); }

static void fill(slot *slots, size_t count, size_t (*size)(void)) {
    for (slot *s = slots; s < slots + count; s++)
        OK(weir_pool_alloc(pool, size(), s->stream, &s->block));
}

/* Makes `ops` operations, half of them frees. */
static void churn(slot *slots, size_t count, size_t (*size)(void), size_t ops) {
    for (size_t made = 0; made < ops; made += 2) {
        slot *s = &slots[random_below(count)];
        OK(weir_pool_free(pool, s->block, s->stream));
        fill(s, 1, size);
    }
}

#endif
