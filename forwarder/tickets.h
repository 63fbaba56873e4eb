/* A ticket is a block of a counting pool. It stands for real memory in limits, verdicts and logs. */
#ifndef FORWARDER_TICKETS_H
#define FORWARDER_TICKETS_H

#include "library.h"

struct ticket;

/* Weir asks the thread's context how much the card has free. Without `heeds_card` it takes only
 * its own pools' memory to be in use there. */
weir_status take_ticket(weir_pool *pool, size_t bytes, bool heeds_card, struct ticket **ticket);
/* It is refunded when its last share is dropped. NULL is fine for both. */
struct ticket *share_ticket(struct ticket *ticket);
void drop_ticket(struct ticket *ticket);

#endif
