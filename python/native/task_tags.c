#define _GNU_SOURCE
#include "task_tags.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "python_abi.h"
#include "weir.h"

static const char TAG[] = "weir.task_tag";

/* A context variable. Its value is a capsule of the innermost tag's name, or None. */
static PyObject *innermost;
/* Capsules that some context still has. A task inherits them, and may outlive its parent's block. */
static atomic_long live_tags;
/* While a task's tag stands in for it: a copy of the thread's own. */
static pthread_key_t threads_tag;
static _Thread_local bool is_standing_in;
/* Until some task has had a tag, no thread need look at that. */
static atomic_bool has_had_tags;
/* Such as PyTorch's threads for the backward pass, which should not wait for the GIL. */
static _Thread_local bool runs_no_python;

bool weir_py_task_tags_start(PyObject *variable) {
    Py_IncRef(innermost = variable);
    return pthread_key_create(&threads_tag, free) == 0;
}

static void destroy_tag(PyObject *capsule) {
    free(PyCapsule_GetPointer(capsule, TAG));
    live_tags--;
}

PyObject *weir_py_task_tag(const char *name) {
    char *copy = strdup(name);
    PyObject *capsule = copy ? PyCapsule_New(copy, TAG, destroy_tag) : PyErr_NoMemory();
    has_had_tags = true;
    if (capsule) live_tags++;
    else free(copy);
    return capsule;
}

static bool stand_in(const char *name) {
    if (!is_standing_in) {
        char *own = strdup(weir_tag_get());
        is_standing_in = own && pthread_setspecific(threads_tag, own) == 0;
        if (!is_standing_in) free(own);
    }
    return is_standing_in && weir_tag_set(name) == WEIR_OK;
}

static bool set_tasks_tag(void) {
    if (runs_no_python || !PyGILState_GetThisThreadState()) return false;
    const int state = PyGILState_Ensure();
    PyObject *tag = NULL;
    runs_no_python = !PyEval_GetFrame();
    PyContextVar_Get(innermost, NULL, &tag);
    const bool is_set = tag && PyCapsule_IsValid(tag, TAG) && stand_in(PyCapsule_GetPointer(tag, TAG));
    Py_DecRef(tag);
    PyGILState_Release(state);
    return is_set;
}

void weir_py_follow_task(void) {
    if (!has_had_tags || (live_tags > 0 && set_tasks_tag()) || !is_standing_in) return;
    char *own = pthread_getspecific(threads_tag);
    weir_tag_set(own);
    pthread_setspecific(threads_tag, NULL);
    free(own);
    is_standing_in = false;
}

/* For the plug-ins in Python, to which a second call would cost more than the work. */
weir_status weir_py_alloc(weir_pool *pool, size_t bytes, weir_stream stream, weir_alloc_flags flags,
                          void **block) {
    weir_py_follow_task();
    return weir_pool_alloc_with(pool, bytes, stream, flags, block);
}
