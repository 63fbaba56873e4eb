/* Preloaded in front of libcudart, which cannot run on the simulated driver, so that the real
 * PyTorch can. Memory, streams, events and graphs go to the driver. Kernels do nothing: tests
 * queue the simulator's own instead. Every other call reaches the real runtime, and fails there. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <limits.h>

static _Thread_local int current_gpu;
static _Thread_local cudaError_t last_error;

static cudaError_t remember(CUresult result) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

static CUresult enter(int gpu) {
    static _Thread_local CUcontext contexts[16];
    CUresult result = cuInit(0);
    if (!result && !contexts[gpu]) result = cuDevicePrimaryCtxRetain(&contexts[gpu], gpu);
    return result ? result : cuCtxSetCurrent(contexts[gpu]);
}

#define IN_CONTEXT(call) { return remember(enter(current_gpu) ?: (call)); }
#define ANYWHERE(call) { return remember(cuInit(0) ?: (call)); }
#define ANSWER(statement) { statement; return cudaSuccess; }

/* Errors */

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* Devices */

cudaError_t cudaDriverGetVersion(int *version) ANYWHERE(cuDriverGetVersion(version))
cudaError_t cudaGetDeviceCount(int *count) ANYWHERE(cuDeviceGetCount(count))
cudaError_t cudaGetDevice(int *gpu) ANSWER(*gpu = current_gpu)
cudaError_t cudaSetDevice(int gpu) ANYWHERE(enter(current_gpu = gpu))
cudaError_t cudaDeviceSynchronize(void) IN_CONTEXT(cuCtxSynchronize())
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) IN_CONTEXT(cuMemGetInfo(free, total))
cudaError_t cudaDeviceCanAccessPeer(int *can, int gpu, int peer) ANSWER(*can = 0)
cudaError_t cudaDeviceGetStreamPriorityRange(int *low, int *high) ANSWER((*low = 0, *high = -3))

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int gpu) {
    *properties = (struct cudaDeviceProp){
        .name = "simulated device", .major = 9, .warpSize = 32, .multiProcessorCount = 1,
        .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048, .unifiedAddressing = 1,
        .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {INT_MAX, 65535, 65535},
        .sharedMemPerBlock = 48 << 10, .sharedMemPerBlockOptin = 227 << 10};
    ANYWHERE(cuDeviceTotalMem(&properties->totalGlobalMem, gpu))
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr key, int gpu) {
    if (key == cudaDevAttrMaxGridDimX) ANSWER(*value = INT_MAX)
    if (key == cudaDevAttrMaxSharedMemoryPerBlock) ANSWER(*value = 48 << 10)
    ANYWHERE(cuDeviceGetAttribute(value, (CUdevice_attribute)key, gpu))
}

static CUresult not_supported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
    if (cuGetProcAddress(name, function, (int)version, flags, NULL) || !*function)
        *function = (void *)not_supported;
    if (found) *found = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

/* Memory */

cudaError_t cudaMalloc(void **block, size_t bytes)
    IN_CONTEXT(cuMemAlloc((CUdeviceptr *)block, bytes))
cudaError_t cudaFree(void *block) IN_CONTEXT(block ? cuMemFree((CUdeviceptr)block) : CUDA_SUCCESS)
cudaError_t cudaHostAlloc(void **block, size_t bytes, unsigned flags)
    IN_CONTEXT(cuMemHostAlloc(block, bytes, flags))
cudaError_t cudaFreeHost(void *block) IN_CONTEXT(cuMemFreeHost(block))
cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream)
    IN_CONTEXT(cuMemsetD8Async((CUdeviceptr)to, (unsigned char)value, bytes, stream))
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
    IN_CONTEXT(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream))

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *result, const void *pointer) {
    CUpointer_attribute keys[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    /* The two sets of memory types agree, with 0 for memory that the driver does not know. */
    *result = (struct cudaPointerAttributes){0};
    void *values[] = {&result->type, &result->device, &result->devicePointer, &result->hostPointer};
    IN_CONTEXT(cuPointerGetAttributes(4, keys, values, (CUdeviceptr)pointer))
}

unsigned stand_in_peer_copies;

cudaError_t cudaMemcpyPeerAsync(void *to, int to_gpu, const void *from, int from_gpu, size_t bytes,
                                cudaStream_t stream) {
    stand_in_peer_copies++;
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

/* Streams and events */

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
    IN_CONTEXT(cuStreamCreate(stream, flags))
cudaError_t cudaStreamSynchronize(cudaStream_t stream) IN_CONTEXT(cuStreamSynchronize(stream))
cudaError_t cudaStreamQuery(cudaStream_t stream) IN_CONTEXT(cuStreamQuery(stream))
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
    IN_CONTEXT(cuStreamWaitEvent(stream, event, flags))
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
    IN_CONTEXT(cuEventCreate(event, flags))
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
    IN_CONTEXT(cuEventRecord(event, stream))
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
    IN_CONTEXT(cuEventRecordWithFlags(event, stream, flags))
cudaError_t cudaEventQuery(cudaEvent_t event) IN_CONTEXT(cuEventQuery(event))
cudaError_t cudaEventSynchronize(cudaEvent_t event) IN_CONTEXT(cuEventSynchronize(event))
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
    IN_CONTEXT(cuEventElapsedTime(milliseconds, start, end))
cudaError_t cudaEventDestroy(cudaEvent_t event) IN_CONTEXT(cuEventDestroy(event))

/* Graphs */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
    IN_CONTEXT(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode))
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
    IN_CONTEXT(cuStreamEndCapture(stream, graph))
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
    IN_CONTEXT(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status))
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *count)
    IN_CONTEXT(cuStreamGetCaptureInfo(stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id,
                                      graph, nodes, (const CUgraphEdgeData **)edges, count))
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
    ANYWHERE(cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode))
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)
    ANSWER(*count = 1)
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags)
    IN_CONTEXT(cuGraphInstantiateWithFlags(executable, graph, 0))
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
    IN_CONTEXT(cuGraphLaunch(executable, stream))
cudaError_t cudaGraphDestroy(cudaGraph_t graph) IN_CONTEXT(cuGraphDestroy(graph))
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
    IN_CONTEXT(cuGraphExecDestroy(executable))

/* Kernels */

cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute key, int value) ANSWER()
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
    ANSWER((*attributes = (struct cudaFuncAttributes){.ptxVersion = 90, .binaryVersion = 90}))
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *kernel, int threads, size_t shared, unsigned flags) ANSWER(*blocks = 1)
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) ANSWER()
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel,
                                void **arguments) ANSWER()

/* Any answer but 0 makes the code behind <<<...>>> skip the launch. */
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    return 1;
}
