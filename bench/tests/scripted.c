/* A contender whose answers are known. It reuses a freed block of the same size, and
 * $SCRIPTED_REUSE says what it does about the work that is still queued on it:
 *   blind   nothing, whatever the stream
 *   glance  asks once, and takes new memory if the work is not done
 *   poll    asks until it is done
 *   block   synchronises with it
 *   twice   hands out the same block while it is live */
#include <string.h>

#include "contender.h"
#include "driver.h"

int cuEventCreate(void **event, unsigned flags);
int cuEventRecord(void *event, void *stream);
int cuEventQuery(void *event);
int cuEventSynchronize(void *event);

static void *cached, *fence;
static size_t cached_bytes;

static int reuse_is(const char *mode) { return !strcmp(getenv("SCRIPTED_REUSE"), mode); }

int contender_open(int device) { return cuEventCreate(&fence, 0); }

void *contender_alloc(size_t bytes, void *stream) {
    void *block = cached_bytes == bytes ? cached : NULL;
    if (block && reuse_is("glance") && cuEventQuery(fence)) block = NULL;
    if (block && reuse_is("block")) require(cuEventSynchronize(fence), "cuEventSynchronize");
    while (block && reuse_is("poll") && cuEventQuery(fence)) continue;
    if (!block && cuMemAlloc_v2((uint64_t *)&block, bytes)) return NULL;
    cached = reuse_is("twice") ? block : NULL;
    cached_bytes = bytes;
    return block;
}

void contender_free(void *ptr, size_t bytes, void *stream) {
    require(cuEventRecord(fence, stream), "cuEventRecord");
    cached = ptr;
    cached_bytes = bytes;
}

void contender_close(void) {}
