// PyTorch's CUDACachingAllocator, as released in libc10_cuda.so.
// PYTORCH_ALLOC_CONF (or PYTORCH_CUDA_ALLOC_CONF) selects its mode.
#include "contender.h"

#include <c10/cuda/CUDACachingAllocator.h>
// The GPU kit builds this file against the PyTorch that it finds, which may be older.
#if __has_include(<c10/cuda/PeerToPeerAccess.h>)
#include <c10/cuda/PeerToPeerAccess.h>
#define HAS_PEER_CACHE
#endif

namespace {
c10::cuda::CUDACachingAllocator::CUDAAllocator *allocator;
}

int contender_open(int device) {
    c10::cuda::set_device(static_cast<c10::DeviceIndex>(device));
    allocator = c10::cuda::CUDACachingAllocator::get();
    allocator->init(c10::cuda::device_count());
#ifdef HAS_PEER_CACHE
    c10::cuda::detail::init_p2p_access_cache(c10::cuda::device_count());
#endif
    return 0;
}

void *contender_alloc(size_t bytes, void *stream) {
    try {
        return allocator->raw_alloc_with_stream(bytes, static_cast<cudaStream_t>(stream));
    } catch (const c10::OutOfMemoryError &) {
        return nullptr;
    }
}

void contender_free(void *ptr, size_t, void *) { allocator->raw_delete(ptr); }

void contender_close(void) { allocator->emptyCache(); }
