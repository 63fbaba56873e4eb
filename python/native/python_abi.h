/* The few calls that this library makes into Python, all from its stable ABI. Declaring them here
 * lets one build serve every CPython, and lets it build where Python's headers are missing. */
#ifndef WEIR_PYTHON_ABI_H
#define WEIR_PYTHON_ABI_H

#include <sys/types.h>

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;

PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
int PyCapsule_IsValid(PyObject *capsule, const char *name);
PyObject *PyErr_NoMemory(void);
PyThreadState *PyEval_SaveThread(void);
void PyEval_RestoreThread(PyThreadState *state);
void Py_IncRef(PyObject *object);
void Py_DecRef(PyObject *object);
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
PyThreadState *PyGILState_GetThisThreadState(void);
PyObject *PyEval_GetFrame(void);
int PyFrame_GetLineNumber(PyObject *frame);
extern PyObject _Py_NoneStruct;
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
PyObject *PyObject_GetItem(PyObject *object, PyObject *key);
int PyDict_Next(PyObject *dict, ssize_t *position, PyObject **key, PyObject **value);
PyObject *PyUnicode_InternFromString(const char *text);
const char *PyUnicode_AsUTF8AndSize(PyObject *text, ssize_t *size);
void PyErr_Clear(void);
void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);
int PyGC_Disable(void);
int PyGC_Enable(void);
/* The one exception: it is public, and unchanged since Python 3.7. */
int PyContextVar_Get(PyObject *variable, PyObject *fallback, PyObject **value);

#endif
