// Whichever allocator PyTorch has, called as a tensor calls it: through c10::Allocator, on the
// current stream. With WITH_WEIR that is Weir's adapter, as weir.torch.install() leaves it.
// With $RACE_SIDE_STREAM set, the current stream is one of PyTorch's pool. The trace's own
// streams are ignored.
#include "contender.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/PeerToPeerAccess.h>

#include <cstdlib>

extern "C" unsigned weir_torch_install_cuda();

namespace {
c10::Allocator *allocator;
c10::DeleterFnPtr deleter;
} // namespace

int contender_open(int device) {
#ifdef WITH_WEIR
    if (weir_torch_install_cuda()) return 1;
#endif
    c10::cuda::set_device(static_cast<c10::DeviceIndex>(device));
    c10::cuda::CUDACachingAllocator::init(c10::cuda::device_count());
    c10::cuda::detail::init_p2p_access_cache(c10::cuda::device_count());
    if (std::getenv("RACE_SIDE_STREAM"))
        c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
    allocator = c10::cuda::CUDACachingAllocator::get();
    deleter = allocator->raw_deleter();
    return 0;
}

void *contender_alloc(size_t bytes, void *) {
    try {
        return allocator->allocate(bytes).release_context();
    } catch (const c10::OutOfMemoryError &) {
        return nullptr;
    }
}

void contender_free(void *ptr, size_t, void *) { deleter(ptr); }

void contender_close(void) { c10::cuda::CUDACachingAllocator::emptyCache(); }
