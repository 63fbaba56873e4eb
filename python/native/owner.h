/* Shared ownership of a pool. Arrays outlive their Python objects, and are freed on threads that
 * hold no GIL and after the interpreter is gone, so the count cannot be Python's. */
#ifndef WEIR_PYTHON_OWNER_H
#define WEIR_PYTHON_OWNER_H

#include <stdatomic.h>

#include "weir.h"

typedef struct pool_owner {
    weir_pool *pool;
    atomic_size_t references;
} pool_owner;

void weir_py_owner_retain(pool_owner *owner);
/* The last release destroys the pool. */
void weir_py_owner_release(void *owner);

#endif
