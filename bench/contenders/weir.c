/* Weir, loaded with dlopen from the library that $WEIR_LIB names.
 * With $WEIR_RACE_ATTACH set, each stream is attached before its first allocation.
 * With $WEIR_RACE_VOUCH set, it asks as the plug-ins do: for reuse=stream, on a stream vouched for. */
#include "contender.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { OUT_OF_MEMORY = 2, REUSE_STREAM = 1, VOUCHED = 2 };
#define OWN_STREAM ((void *)(intptr_t)-2)

static void *library, *pool;
static uint32_t (*pool_alloc)(void *pool, size_t bytes, void *stream, void **block);
static uint32_t (*pool_free)(void *pool, void *block, void *stream);
static uint32_t (*alloc_with)(void *pool, size_t bytes, void *stream, uint32_t flags, void **block);
static uint32_t (*attach)(void *pool, void *stream);

static void *symbol(const char *name) {
    void *found = library ? dlsym(library, name) : NULL;
    if (found) return found;
    fprintf(stderr, "weir: no %s; $WEIR_LIB must name libweir.so\n", name);
    exit(1);
}

static void require(uint32_t status) {
    if (status == 0) return;
    const char *(*last_error)(void) = symbol("weir_last_error");
    fprintf(stderr, "weir: %s\n", last_error());
    abort();
}

int contender_open(int device) {
    const char *path = getenv("WEIR_LIB");
    library = path ? dlopen(path, RTLD_NOW) : NULL;
    pool_alloc = symbol("weir_pool_alloc");
    pool_free = symbol("weir_pool_free");
    if (getenv("WEIR_RACE_ATTACH")) attach = symbol("weir_pool_attach_stream");
    if (getenv("WEIR_RACE_VOUCH")) alloc_with = symbol("weir_pool_alloc_with");
    uint32_t (*create)(const char *, const char *, void **) = symbol("weir_pool_create");
    char name[32];
    snprintf(name, sizeof name, "cuda:%d", device);
    require(create(name, NULL, &pool));
    return 0;
}

/* Attaching again does no harm, so a thread remembers only its first few streams. */
static void attach_if_new(void *stream) {
    enum { REMEMBERED = 16 };
    static _Thread_local void *attached[REMEMBERED];
    void **slot = attached;
    while (*slot && *slot != stream && slot < attached + REMEMBERED - 1) slot++;
    if (*slot != stream) require(attach(pool, *slot = stream));
}

void *contender_alloc(size_t bytes, void *stream) {
    if (attach && stream) attach_if_new(stream);
    void *block;
    uint32_t status = alloc_with ? alloc_with(pool, bytes, stream, REUSE_STREAM | VOUCHED, &block)
                                 : pool_alloc(pool, bytes, stream, &block);
    if (status == OUT_OF_MEMORY) return NULL;
    require(status);
    return block;
}

void contender_free(void *ptr, size_t bytes, void *stream) {
    require(pool_free(pool, ptr, alloc_with ? OWN_STREAM : stream));
}

void contender_close(void) {
    uint32_t (*destroy)(void *) = symbol("weir_pool_destroy");
    require(destroy(pool));
}
