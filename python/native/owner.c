/* Capsules that own a pool, a block, an arena or a profiler.
 *
 * A capsule dies only when nothing can reach it. A __del__ or a weak reference's callback would run
 * earlier, while other finalizers in the same garbage may still use the handle. Each function here
 * takes over its argument. */
#include "owner.h"

#include <stdlib.h>

#include "python_abi.h"

static const char GUARD[] = "weir.guard";

typedef struct guard {
    void (*release)(const struct guard *);
    pool_owner *owner;
    void *object;
} guard;

void weir_py_owner_retain(pool_owner *owner) { atomic_fetch_add(&owner->references, 1); }

void weir_py_owner_release(void *pointer) {
    pool_owner *owner = pointer;
    if (atomic_fetch_sub(&owner->references, 1) != 1) return;
    /* This fails only over raw blocks that were never freed, which then stay valid. */
    weir_pool_destroy(owner->pool);
    free(owner);
}

static void destroy_guard(PyObject *capsule) {
    guard *held = PyCapsule_GetPointer(capsule, GUARD);
    /* Releasing may wait for the device, and the device for a callback that wants the GIL. */
    PyThreadState *state = PyEval_SaveThread();
    held->release(held);
    PyEval_RestoreThread(state);
    free(held);
}

static PyObject *new_guard(guard value) {
    guard *held = malloc(sizeof *held);
    PyObject *capsule = held ? PyCapsule_New(held, GUARD, destroy_guard) : PyErr_NoMemory();
    if (capsule) {
        *held = value;
    } else {
        value.release(&value);
        free(held);
    }
    return capsule;
}

static void release_pool(const guard *held) { weir_py_owner_release(held->owner); }

PyObject *weir_py_guard_pool(weir_pool *pool, pool_owner **result) {
    pool_owner *owner = malloc(sizeof *owner);
    if (!owner) return PyErr_NoMemory();
    owner->pool = pool;
    atomic_init(&owner->references, 1);
    *result = owner;
    return new_guard((guard){.release = release_pool, .owner = owner});
}

static void release_block(const guard *held) {
    weir_pool_free(held->owner->pool, held->object, WEIR_STREAM_ANY);
    weir_py_owner_release(held->owner);
}

PyObject *weir_py_guard_block(pool_owner *owner, void *block) {
    weir_py_owner_retain(owner);
    return new_guard((guard){.release = release_block, .owner = owner, .object = block});
}

static void release_arena(const guard *held) {
    weir_arena_destroy(held->object);
    weir_py_owner_release(held->owner);
}

PyObject *weir_py_guard_arena(pool_owner *owner, weir_arena *arena) {
    weir_py_owner_retain(owner);
    return new_guard((guard){.release = release_arena, .owner = owner, .object = arena});
}

static void release_profiler(const guard *held) { weir_profiler_destroy(held->object); }

PyObject *weir_py_guard_profiler(weir_profiler *profiler) {
    return new_guard((guard){.release = release_profiler, .object = profiler});
}
