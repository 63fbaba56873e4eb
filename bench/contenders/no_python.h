/* Included ahead of the plug-ins' hooks. They call Python only once a task has a tag. */
#pragma weak PyCapsule_New
#pragma weak PyCapsule_GetPointer
#pragma weak PyCapsule_IsValid
#pragma weak PyContextVar_Get
#pragma weak PyErr_NoMemory
#pragma weak PyEval_GetFrame
#pragma weak PyGILState_Ensure
#pragma weak PyGILState_GetThisThreadState
#pragma weak PyGILState_Release
#pragma weak Py_DecRef
#pragma weak Py_IncRef
