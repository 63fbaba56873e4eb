/* The blocks that callers own, in all pools and threads. */
#ifndef LIVE_H
#define LIVE_H

#include <stddef.h>

/* After an allocation. Fails the test if the block overlaps another. */
void note_live(const void *start, size_t bytes);
/* Before the last free. */
void note_dead(const void *start);

#endif
