/* A bump pointer over made-up addresses. It owns no memory and calls no driver,
 * so its time per operation is the cost of the harness itself. */
#include "contender.h"

#include <stdint.h>

/* Per thread, so that the two-thread loop shares no cache line. */
static _Thread_local uintptr_t next = 1u << 20;

int contender_open(int device) { return 0; }

void *contender_alloc(size_t bytes, void *stream) {
    uintptr_t block = next;
    next += (bytes + 255) & ~(uintptr_t)255;
    return (void *)block;
}

void contender_free(void *ptr, size_t bytes, void *stream) {}

void contender_close(void) {}
