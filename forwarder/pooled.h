/* `--pool`: cuMemAlloc in a primary context, served by Weir. */
#ifndef FORWARDER_POOLED_H
#define FORWARDER_POOLED_H

#include "holdings.h"

/* The pool for the thread's context, or NULL if the request is the driver's. */
CUresult choose_pool(weir_pool **pool);
CUresult alloc_pooled(weir_pool *pool, handle *pointer, size_t bytes);
bool find_pooled(handle address, struct holding *block);
/* With WEIR_STREAM_ANY it first waits for the block's context, as cuMemFree does. */
CUresult free_pooled(const struct holding *block, handle pointer, CUstream stream);
/* Before the GPU's primary context is reset. */
void free_all_pooled(int gpu, CUcontext primary);

#endif
