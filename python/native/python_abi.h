/* The few calls that this library makes into Python, all from its stable ABI. Declaring them here
 * lets one build serve every CPython, and lets it build where Python's headers are missing. */
#ifndef WEIR_PYTHON_ABI_H
#define WEIR_PYTHON_ABI_H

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
/* The one exception: it is public, and unchanged since Python 3.7. */
int PyContextVar_Get(PyObject *variable, PyObject *fallback, PyObject **value);

#endif
