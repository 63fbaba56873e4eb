#include "tickets.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "process.h"

struct ticket {
    weir_pool *pool;
    void *block;
    atomic_size_t shares;
};

static weir_status alloc_with_no_context(weir_pool *pool, size_t bytes, void **block) {
    CUcontext context;
    if (!current_context() || driver()->cuCtxPopCurrent_v2(&context))
        return weir()->pool_alloc(pool, bytes, NULL, block);
    const weir_status status = alloc_with_no_context(pool, bytes, block);
    driver()->cuCtxPushCurrent_v2(context);
    return status;
}

weir_status take_ticket(weir_pool *pool, size_t bytes, bool heeds_card, struct ticket **ticket) {
    void *block;
    const weir_status status = heeds_card ? weir()->pool_alloc(pool, bytes, NULL, &block)
                                          : alloc_with_no_context(pool, bytes, &block);
    if (status) return status;
    *ticket = checked(malloc(sizeof **ticket));
    **ticket = (struct ticket){pool, block, 1};
    return WEIR_OK;
}

struct ticket *share_ticket(struct ticket *ticket) {
    if (ticket) ticket->shares++;
    return ticket;
}

void drop_ticket(struct ticket *ticket) {
    if (!ticket || --ticket->shares > 0) return;
    weir()->pool_free(ticket->pool, ticket->block, NULL);
    weir()->pool_trim(ticket->pool, 0);
    free(ticket);
}
