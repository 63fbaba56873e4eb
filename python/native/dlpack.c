/* DLPack capsules. Their deleters touch nothing of Python's, so any thread may call them. */
#include <stdlib.h>

#include "owner.h"
#include "python_abi.h"
#include "weir_dlpack.h"

typedef struct DLTensor {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;

/* What a consumer gets if it names no version. */
typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *);
} DLManagedTensor;

static const char VERSIONED[] = "dltensor_versioned";
static const char UNVERSIONED[] = "dltensor";

weir_status weir_py_dlpack_export(pool_owner *owner, void *block, weir_dtype dtype,
                                  const int64_t *shape, size_t ndim, int32_t device_type,
                                  uint64_t flags, DLManagedTensorVersioned **tensor) {
    weir_status status = weir_dlpack_export_owned(owner->pool, block, dtype, shape, ndim,
                                                  WEIR_STREAM_ANY, weir_py_owner_release, owner,
                                                  tensor);
    if (status != WEIR_OK) return status;
    weir_py_owner_retain(owner);
    (*tensor)->dl_tensor.device_type = device_type;
    (*tensor)->flags = flags;
    return WEIR_OK;
}

/* A consumer renames the capsule when it takes over the tensor. */
static void destroy_versioned(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED))
        weir_dlpack_delete(PyCapsule_GetPointer(capsule, VERSIONED));
}

PyObject *weir_py_dlpack_versioned(DLManagedTensorVersioned *tensor) {
    PyObject *capsule = PyCapsule_New(tensor, VERSIONED, destroy_versioned);
    if (!capsule) weir_dlpack_delete(tensor);
    return capsule;
}

static void delete_unversioned(DLManagedTensor *wrapper) {
    weir_dlpack_delete(wrapper->manager_ctx);
    free(wrapper);
}

static void destroy_unversioned(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, UNVERSIONED))
        delete_unversioned(PyCapsule_GetPointer(capsule, UNVERSIONED));
}

PyObject *weir_py_dlpack_unversioned(DLManagedTensorVersioned *tensor) {
    DLManagedTensor *wrapper = malloc(sizeof *wrapper);
    PyObject *capsule =
        wrapper ? PyCapsule_New(wrapper, UNVERSIONED, destroy_unversioned) : PyErr_NoMemory();
    if (capsule) {
        *wrapper = (DLManagedTensor){tensor->dl_tensor, tensor, delete_unversioned};
    } else {
        weir_dlpack_delete(tensor);
        free(wrapper);
    }
    return capsule;
}
