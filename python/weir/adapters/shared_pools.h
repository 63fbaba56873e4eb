/* The pool that all plug-ins share on each GPU. Once there, it stays until the process ends.
 * PyTorch asks from threads that must not take the GIL, so the table is not Python's. */
#ifndef WEIR_PYTHON_SHARED_POOLS_H
#define WEIR_PYTHON_SHARED_POOLS_H

#include "weir.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { WEIR_PY_MAX_GPUS = 128 }; /* PyTorch's device index is a signed byte */

/* NULL if that GPU has none yet. */
weir_pool *weir_py_shared_find(int gpu);
/* Creates it if need be. */
weir_status weir_py_shared_open(int gpu, weir_pool **pool);

#ifdef __cplusplus
}
#endif
#endif
