/* Runtime functions that the peers import but do not reach in a replay. They exist
 * so that the libraries load, and abort rather than return an invented answer. */
#include <stdio.h>
#include <stdlib.h>

#define STUB(name) \
    void name(void) { \
        fputs("cudart shim: " #name " is not supported\n", stderr); \
        abort(); \
    }

STUB(cudaDeviceCanAccessPeer)
STUB(cudaDeviceEnablePeerAccess)
STUB(cudaDeviceGetDefaultMemPool)
STUB(cudaDeviceGetGraphMemAttribute)
STUB(cudaDeviceSetGraphMemAttribute)
STUB(cudaEventElapsedTime)
STUB(cudaEventRecordWithFlags)
STUB(cudaFreeAsync)
STUB(cudaGraphNodeGetDependencies)
STUB(cudaIpcCloseMemHandle)
STUB(cudaIpcGetEventHandle)
STUB(cudaIpcGetMemHandle)
STUB(cudaIpcOpenEventHandle)
STUB(cudaIpcOpenMemHandle)
STUB(cudaMallocAsync)
STUB(cudaMemPoolGetAttribute)
STUB(cudaMemPoolSetAccess)
STUB(cudaMemPoolSetAttribute)
STUB(cudaMemPoolTrimTo)
STUB(cudaMemcpy)
STUB(cudaMemcpyAsync)
STUB(cudaMemcpyPeerAsync)
STUB(cudaStreamGetCaptureInfo)
STUB(cudaStreamQuery)
