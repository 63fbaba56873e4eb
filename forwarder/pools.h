/* The forwarder's own pools, two at most for each GPU. */
#ifndef FORWARDER_POOLS_H
#define FORWARDER_POOLS_H

#include "library.h"

enum pool_kind {
    /* Its blocks stand for memory that the driver hands out. */
    COUNTING,
    /* `--pool`: its blocks are the program's. */
    SERVING,
    POOL_KINDS
};

/* Creates it on first use. It is NULL, with no error, where the driver is bound to refuse: for
 * NO_GPU, after a fork and during exit. An error has been explained, and the call must fail: a
 * limit that cannot be kept is not dropped. */
CUresult open_pool(enum pool_kind kind, int gpu, weir_pool **pool);
/* NULL if it has not been created. */
weir_pool *existing_pool(enum pool_kind kind, int gpu);
/* It must have no live block. */
void close_pool(enum pool_kind kind, int gpu);

#endif
