#include "live.h"

#include <search.h>

#include "../support.h"

typedef struct range {
    uintptr_t start, end;
} range;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right) {
    const range *a = left, *b = right;
    return a->end <= b->start ? -1 : b->end <= a->start;
}

void note_live(const void *start, size_t bytes) {
    range *added = malloc(sizeof *added);
    *added = (range){(uintptr_t)start, (uintptr_t)start + bytes};
    CHECK(start && added->start % 256 == 0);
    pthread_mutex_lock(&lock);
    const range *found = *(range **)tsearch(added, &tree, compare);
    if (found != added)
        FAIL("%zu bytes at %p overlap the live block at %p", bytes, start, (void *)found->start);
    pthread_mutex_unlock(&lock);
}

void note_dead(const void *start) {
    const range first_byte = {(uintptr_t)start, (uintptr_t)start + 1};
    pthread_mutex_lock(&lock);
    range *found = *(range **)tfind(&first_byte, &tree, compare);
    tdelete(found, &tree, compare);
    pthread_mutex_unlock(&lock);
    free(found);
}
