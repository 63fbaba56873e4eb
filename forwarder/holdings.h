/* What the program holds, by the handle that it knows it by. */
#ifndef FORWARDER_HOLDINGS_H
#define FORWARDER_HOLDINGS_H

#include "tickets.h"

/* Handles of different kinds may be equal. */
enum holding_kind { POINTER, POOLED, ARRAY, PHYSICAL, MAPPING, DRIVER_POOL, HOLDING_KINDS };

struct holding {
    enum holding_kind kind;
    handle start;
    /* For POOLED and MAPPING. The rest are found by `start` alone. */
    size_t length;
    int gpu;
    /* One share of it is the holding's own. It may be NULL. */
    struct ticket *ticket;
    /* The context that takes it along when it ends, if any does. */
    CUcontext context;
};

/* Adding the same ticket under the same handle again takes one more removal. Anything else that it
 * overlaps is gone, since the driver has used its handle again. */
void add_holding(struct holding holding);
/* The one that has `address` in it. Its ticket lasts for as long as the program keeps it. */
bool find_holding(enum holding_kind kind, handle address, struct holding *found);

/* Memory is refunded after the driver has freed it, by when another thread may have been given its
 * handle. So a free notes the moment before it, and removes only what is older. */
typedef uint64_t moment;
moment now(void);
/* These say whether they found any. */
bool remove_holding(enum holding_kind kind, handle start, moment before);
bool remove_holdings(enum holding_kind kind, handle start, size_t length, moment before);
/* `removed`, if not NULL, is told of each. */
void remove_context(enum holding_kind kind, CUcontext context, moment before,
                    void (*removed)(const struct holding *));

#endif
