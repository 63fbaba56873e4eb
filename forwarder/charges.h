/* Counting one request: open a charge, ask the driver, and close it with the answer.
 *
 * Only limits and budgets refuse. Whether the card is full is for the driver to say, since it may
 * have memory that it does not report as free: in its own pools, or in the host's page cache. */
#ifndef FORWARDER_CHARGES_H
#define FORWARDER_CHARGES_H

#include "holdings.h"

struct charge {
    /* The caller fills in these, and the holding's kind, GPU and context. */
    struct holding holding;
    size_t bytes;
    /* Frees it, should it turn out not to fit after all. */
    CUresult (*undo)(handle);
    /* The driver's pools often have memory when the card has none. */
    bool is_stream_ordered;

    weir_pool *pool;
    size_t ticket_bytes;
    /* For if the driver agrees that the card is full. */
    char *verdict;
};

CUresult open_charge(struct charge *charge);
/* `made` is read only on success. `bytes` may have been raised since. Returns the call's result. */
CUresult close_charge(struct charge *charge, CUresult result, const handle *made);

/* What the driver sets aside for a plain allocation. */
size_t footprint(size_t bytes);
/* Stops at SIZE_MAX. */
size_t times(size_t a, size_t b);

#endif
