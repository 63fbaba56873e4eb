/* A stand-in for libcudart.so.13 that forwards to the driver API.
 *
 * NVIDIA's runtime depends on undocumented driver interfaces, so it cannot run on
 * a simulated driver. This covers what the peers' allocators call, for one device.
 * Queries are answered from constants or thread-local state, so a call costs a
 * peer no more than the real runtime would. The error codes that matter here have
 * the same values in both APIs.
 */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static _Thread_local cudaError_t last_error;
static _Thread_local bool context_bound;
static _Thread_local enum cudaStreamCaptureMode capture_mode;

static cudaError_t remember(CUresult result) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

static CUresult bind_context(void) {
    CUcontext context;
    CUresult result = cuInit(0);
    if (!result) result = cuDevicePrimaryCtxRetain(&context, 0);
    if (!result) result = cuCtxSetCurrent(context);
    context_bound = !result;
    return result;
}

static inline CUresult ensure_context(void) {
    return context_bound ? CUDA_SUCCESS : bind_context();
}

#define FORWARD(call) return remember(ensure_context() ?: (call))

/* Errors */

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
    const char *text;
    return cuGetErrorName((CUresult)error, &text) ? "unknown" : text;
}

const char *cudaGetErrorString(cudaError_t error) {
    const char *text;
    return cuGetErrorString((CUresult)error, &text) ? "unknown" : text;
}

/* The device */

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    FORWARD(device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS);
}

cudaError_t cudaDriverGetVersion(int *version) { return remember(cuDriverGetVersion(version)); }

cudaError_t cudaDeviceSynchronize(void) { FORWARD(cuCtxSynchronize()); }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    memset(properties, 0, sizeof *properties);
    strcpy(properties->name, "simulated device");
    properties->major = 8;
    properties->unifiedAddressing = 1;
    FORWARD(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -3;
    return cudaSuccess;
}

static CUresult not_supported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* PyTorch insists on resolving entry points that its allocator never calls. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    if (cuGetProcAddress(name, function, (int)version, flags, NULL) || !*function)
        *function = (void *)not_supported;
    if (status) *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

/* Memory */

cudaError_t cudaMalloc(void **block, size_t bytes) {
    *block = NULL;
    FORWARD(bytes ? cuMemAlloc((CUdeviceptr *)block, bytes) : CUDA_SUCCESS);
}

cudaError_t cudaFree(void *block) { FORWARD(block ? cuMemFree((CUdeviceptr)block) : CUDA_SUCCESS); }

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { FORWARD(cuMemGetInfo(free, total)); }

/* Streams. None is ever being captured, and a handle serves as its own id. */

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) {
    *id = (uintptr_t)(stream ? stream : cudaStreamLegacy);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    FORWARD(cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    enum cudaStreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { FORWARD(cuStreamSynchronize(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    FORWARD(cuStreamWaitEvent(stream, event, flags));
}

/* Events */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    FORWARD(cuEventCreate(event, flags));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    FORWARD(cuEventRecord(event, stream));
}

cudaError_t cudaEventQuery(cudaEvent_t event) { FORWARD(cuEventQuery(event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { FORWARD(cuEventSynchronize(event)); }

cudaError_t cudaEventDestroy(cudaEvent_t event) { FORWARD(cuEventDestroy(event)); }
