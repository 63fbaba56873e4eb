/* NumPy's memory handler. Each array holds the capsule, and the capsule holds the pool.
 *
 * NumPy names no stream, and a pinned array may be in the middle of a copy on any of them. */
#include <stdlib.h>
#include <string.h>

#include "owner.h"
#include "python_abi.h"
#include "task_tags.h"

/* Version 1 of PyDataMem_Handler, from numpy/ndarraytypes.h. */
typedef struct numpy_handler {
    char name[127];
    uint8_t version;
    void *context;
    void *(*malloc)(void *context, size_t bytes);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *block, size_t bytes);
    void (*free)(void *context, void *block, size_t bytes);
} numpy_handler;

static const char HANDLER[] = "mem_handler";

static void *array_malloc(void *context, size_t bytes) {
    const pool_owner *owner = context;
    void *block = NULL;
    weir_py_follow_task();
    /* NumPy reads NULL as failure, even for no bytes. */
    weir_pool_alloc(owner->pool, bytes ? bytes : 1, WEIR_STREAM_ANY, &block);
    return block;
}

/* NumPy's `bytes` is only a guess, and the pool knows better. */
static void array_free(void *context, void *block, size_t bytes) {
    const pool_owner *owner = context;
    (void)bytes;
    weir_pool_free(owner->pool, block, WEIR_STREAM_ANY);
}

/* Writes only where it must: untouched pages then cost no RAM, as with the C library's calloc. */
static void clear(char *start, size_t bytes) {
    static const char zeros[4096];
    for (size_t done = 0; done < bytes; done += sizeof zeros) {
        size_t step = bytes - done < sizeof zeros ? bytes - done : sizeof zeros;
        if (memcmp(start + done, zeros, step) != 0) memset(start + done, 0, step);
    }
}

static void *array_calloc(void *context, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return NULL;
    void *block = array_malloc(context, bytes);
    if (block) clear(block, bytes);
    return block;
}

static void *array_realloc(void *context, void *block, size_t bytes) {
    weir_block old;
    if (!block) return array_malloc(context, bytes);
    if (weir_block_query(block, &old, sizeof old) != WEIR_OK) return NULL;
    if (bytes == old.bytes) return block;
    void *moved = array_malloc(context, bytes);
    /* Shrinking must work in a full pool too. */
    if (!moved) return bytes < old.bytes ? block : NULL;
    memcpy(moved, block, bytes < old.bytes ? bytes : old.bytes);
    array_free(context, block, old.bytes);
    return moved;
}

static void destroy_handler(PyObject *capsule) {
    numpy_handler *handler = PyCapsule_GetPointer(capsule, HANDLER);
    weir_py_owner_release(handler->context);
    free(handler);
}

PyObject *weir_py_numpy_handler(pool_owner *owner) {
    numpy_handler *handler = malloc(sizeof *handler);
    PyObject *capsule =
        handler ? PyCapsule_New(handler, HANDLER, destroy_handler) : PyErr_NoMemory();
    if (!capsule) {
        free(handler);
        return NULL;
    }
    weir_py_owner_retain(owner);
    *handler =
        (numpy_handler){"weir", 1, owner, array_malloc, array_calloc, array_realloc, array_free};
    return capsule;
}
