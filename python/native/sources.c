/* This runs inside other libraries' allocators, so it runs no Python code: that could swallow a
 * KeyboardInterrupt, or be compiled by torch.compile. */
#include "sources.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "python_abi.h"
#include "weir.h"

const weir_py_autograd *weir_py_the_autograd;
unsigned weir_py_watches_autograd;

enum { MOST_FRAMES = 64, MOST_CHILDREN = 256 };

/* These allocate on behalf of their callers. */
static const char *const LIBRARIES[] = {"torch", "numpy", "cupy",   "cupyx",      "weir",
                                        "rmm",   "cudf",  "einops", "opt_einsum", "contextlib"};

enum { BACK, CODE, GLOBALS, LOCALS, FILENAME, FUNCTION, NAME, CLASS, SELF, DICT, CHILDREN, WORDS };
static const char *const SPELLINGS[WORDS] = {
    "f_back",   "f_code",    "f_globals", "f_locals", "co_filename", "co_name",
    "__name__", "__class__", "self",      "__dict__", "_modules"};
static PyObject *words[WORDS];
/* No thread may wait for the GIL once the interpreter begins to end. */
static atomic_bool is_running;

/* These two take the place of `owner`, which may be NULL. */
static PyObject *then_attribute(PyObject *owner, int word) {
    PyObject *found = owner ? PyObject_GetAttr(owner, words[word]) : NULL;
    Py_DecRef(owner);
    if (!found) PyErr_Clear();
    return found;
}

static PyObject *then_item(PyObject *owner, int word) {
    PyObject *found = owner ? PyObject_GetItem(owner, words[word]) : NULL;
    Py_DecRef(owner);
    if (!found) PyErr_Clear();
    return found;
}

static PyObject *attribute(PyObject *owner, int word) {
    Py_IncRef(owner);
    return then_attribute(owner, word);
}

/* Valid while `text` lives. */
static const char *utf8(PyObject *text) {
    const char *bytes = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    if (!bytes) PyErr_Clear();
    return bytes ? bytes : "";
}

static bool is_library(const char *module) {
    const size_t length = strcspn(module, ".");
    for (size_t i = 0; i < sizeof LIBRARIES / sizeof *LIBRARIES; i++)
        if (strlen(LIBRARIES[i]) == length && !strncmp(module, LIBRARIES[i], length)) return true;
    return false;
}

static bool has_code(PyObject *frame, int word, const char *start) {
    PyObject *text = then_attribute(attribute(frame, CODE), word);
    const bool is_it = !strncmp(utf8(text), start, strlen(start));
    Py_DecRef(text);
    return is_it;
}

typedef struct caller {
    PyObject *frame;      /* the innermost of the program's own */
    PyObject *modules[2]; /* the innermost nn.Module that is being called, and the one around it */
} caller;

static caller find_caller(PyObject *innermost) {
    caller found = {0};
    PyObject *frame = innermost;
    Py_IncRef(frame);
    for (int depth = 0; frame && frame != &_Py_NoneStruct && depth < MOST_FRAMES; depth++) {
        PyObject *name = then_item(attribute(frame, GLOBALS), NAME);
        const char *module = utf8(name);
        if (!found.frame && !is_library(module) && !has_code(frame, FILENAME, "<eval_with_key>"))
            Py_IncRef(found.frame = frame);
        /* Reading a frame's locals keeps their values alive, and this one never rebinds its own. */
        if (!found.modules[1] && !strcmp(module, "torch.nn.modules.module") &&
            has_code(frame, FUNCTION, "_wrapped_call_impl"))
            found.modules[found.modules[0] != NULL] = then_item(attribute(frame, LOCALS), SELF);
        Py_DecRef(name);
        if (found.frame && (found.modules[1] || !weir_py_the_autograd)) break;
        frame = then_attribute(frame, BACK);
    }
    Py_DecRef(frame);
    if (!found.frame) Py_IncRef(found.frame = innermost);
    return found;
}

/* "" for a place in a list, so that the layers of a stack count together. */
static const char *name_in(PyObject *children, PyObject *child) {
    PyObject *key, *value;
    ssize_t at = 0;
    for (int seen = 0; children && seen < MOST_CHILDREN && PyDict_Next(children, &at, &key, &value); seen++)
        if (value == child) return utf8(key)[strspn(utf8(key), "0123456789")] ? utf8(key) : "";
    return "";
}

static size_t describe(caller who, char *text, size_t size) {
    PyObject *path = then_attribute(attribute(who.frame, CODE), FILENAME);
    PyObject *function = then_attribute(attribute(who.frame, CODE), FUNCTION);
    PyObject *kind = then_attribute(attribute(who.modules[0], CLASS), NAME);
    PyObject *siblings = then_item(attribute(who.modules[1], DICT), CHILDREN);
    const char *slash = strrchr(utf8(path), '/'), *own_name = name_in(siblings, who.modules[0]);
    const int length = snprintf(text, size, "%s (%s:%d)%s%s%s%s", utf8(function),
                                slash ? slash + 1 : utf8(path), PyFrame_GetLineNumber(who.frame),
                                kind ? " in " : "", own_name, *own_name ? ": " : "", utf8(kind));
    PyObject *used[] = {path, function, kind, siblings, who.frame, who.modules[0], who.modules[1]};
    for (size_t i = 0; i < sizeof used / sizeof *used; i++) Py_DecRef(used[i]);
    return length > 0 ? (size_t)length : 0;
}

size_t weir_py_python_source(char *text, size_t size) {
    if (!is_running || !PyGILState_GetThisThreadState()) return 0;
    const int state = PyGILState_Ensure(), was_collecting = PyGC_Disable();
    PyObject *error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    PyObject *frame = PyEval_GetFrame();
    const size_t length = frame ? describe(find_caller(frame), text, size) : 0;
    PyErr_Restore(error[0], error[1], error[2]);
    if (was_collecting) PyGC_Enable();
    PyGILState_Release(state);
    return length;
}

static size_t find_source(char *text, size_t size) {
    const weir_py_autograd *autograd = __atomic_load_n(&weir_py_the_autograd, __ATOMIC_ACQUIRE);
    const size_t length = autograd ? autograd->backward_source(text, size) : 0;
    return length ? length : weir_py_python_source(text, size);
}

void weir_py_sources_start(void) {
    for (int word = 0; word < WORDS; word++)
        if (!(words[word] = PyUnicode_InternFromString(SPELLINGS[word]))) return;
    is_running = true;
    weir_set_source_finder(find_source);
}

void weir_py_sources_stop(void) { is_running = false; }

void weir_py_note_tags(void) {
    __atomic_fetch_or(&weir_py_watches_autograd, WEIR_PY_FOR_TAGS, __ATOMIC_RELAXED);
}
