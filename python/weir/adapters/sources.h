/* The line of Python behind a request, and the backward pass, which has none of its own. */
#ifndef WEIR_PYTHON_SOURCES_H
#define WEIR_PYTHON_SOURCES_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As a weir_source_finder: "forward (model.py:14) in fc1: Linear". It takes the GIL. */
size_t weir_py_python_source(char *text, size_t size);

typedef struct weir_py_autograd {
    /* Says whether it has given the thread a tag, for this request alone. */
    bool (*before_tensor)(void);
    /* As a weir_source_finder. 0 outside the backward pass. */
    size_t (*backward_source)(char *text, size_t size);
} weir_py_autograd;

/* Set once, by the adapter for autograd. */
extern const weir_py_autograd *weir_py_the_autograd;

/* What `before_tensor` is wanted for, if anything. Read and written atomically. */
enum { WEIR_PY_FOR_TAGS = 1, WEIR_PY_FOR_SOURCES = 2 };
extern unsigned weir_py_watches_autograd;

#ifdef __cplusplus
}
#endif
#endif
