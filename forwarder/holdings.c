#include "holdings.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "process.h"

struct range {
    handle start, end;
};

struct listing {
    struct range range;
    struct holding holding;
    moment added;
    size_t references;
};

struct removal {
    enum holding_kind kind;
    moment before;
    /* NULL for any. */
    CUcontext context;
    void (*removed)(const struct holding *);
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *trees[HOLDING_KINDS];
static _Atomic moment additions;

/* Entries never overlap, so a search for a range finds one of those that it meets. */
static int by_address(const void *left, const void *right) {
    const struct range *a = left, *b = right;
    return a->end <= b->start ? -1 : b->end <= a->start;
}

static struct listing *meeting(enum holding_kind kind, struct range range) {
    struct listing **found = tfind(&range, &trees[kind], by_address);
    return found ? *found : NULL;
}

moment now(void) {
    return additions;
}

void add_holding(struct holding holding) {
    const struct range range = {holding.start, holding.start + (holding.length ?: 1)};
    struct listing *entry;
    pthread_mutex_lock(&lock);
    while ((entry = meeting(holding.kind, range))) {
        struct ticket *surplus = entry->holding.ticket;
        const bool is_again = holding.kind == PHYSICAL && surplus == holding.ticket;
        if (is_again) {
            entry->references++;
        } else {
            tdelete(entry, &trees[holding.kind], by_address);
            free(entry);
        }
        pthread_mutex_unlock(&lock);
        drop_ticket(surplus);
        if (is_again) return;
        pthread_mutex_lock(&lock);
    }
    entry = checked(malloc(sizeof *entry));
    *entry = (struct listing){range, holding, additions++, 1};
    checked(tsearch(entry, &trees[holding.kind], by_address));
    pthread_mutex_unlock(&lock);
}

bool find_holding(enum holding_kind kind, handle address, struct holding *found) {
    if (has_inherited_driver()) return false;
    pthread_mutex_lock(&lock);
    const struct listing *entry = meeting(kind, (struct range){address, address + 1});
    if (entry) *found = entry->holding;
    pthread_mutex_unlock(&lock);
    return entry;
}

static bool remove_in(struct range range, const struct removal *removal) {
    bool has_found = false;
    while (range.start < range.end && !has_inherited_driver()) {
        pthread_mutex_lock(&lock);
        struct listing *entry = meeting(removal->kind, range);
        if (!entry) {
            pthread_mutex_unlock(&lock);
            break;
        }
        const struct range met = entry->range;
        const bool is_meant = entry->added < removal->before &&
                              (!removal->context || removal->context == entry->holding.context);
        const bool is_gone = is_meant && --entry->references == 0;
        if (is_gone) tdelete(entry, &trees[removal->kind], by_address);
        pthread_mutex_unlock(&lock);

        if (is_gone) {
            if (removal->removed) removal->removed(&entry->holding);
            drop_ticket(entry->holding.ticket);
            free(entry);
        }
        has_found |= is_meant | remove_in((struct range){range.start, met.start}, removal);
        range.start = met.end;
    }
    return has_found;
}

bool remove_holdings(enum holding_kind kind, handle start, size_t length, moment before) {
    const struct removal removal = {.kind = kind, .before = before};
    return remove_in((struct range){start, start + length}, &removal);
}

bool remove_holding(enum holding_kind kind, handle start, moment before) {
    return remove_holdings(kind, start, 1, before);
}

void remove_context(enum holding_kind kind, CUcontext context, moment before,
                    void (*removed)(const struct holding *)) {
    const struct removal removal = {kind, before, context, removed};
    if (context) remove_in((struct range){0, UINT64_MAX}, &removal);
}
