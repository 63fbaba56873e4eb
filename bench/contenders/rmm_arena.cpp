// RMM's arena_memory_resource. It cannot grow, so it is given the whole card.
//
// Built from the last wheel that ships the arena as headers. Later wheels compile
// it into librmm.so with direct calls to the private runtime (see rmm_common.hpp).
#include "contender.h"
#include "rmm_common.hpp"

#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>

void rmm::cuda_stream_view::synchronize() const { RMM_CUDA_TRY(cudaStreamSynchronize(stream_)); }
void rmm::cuda_stream_view::synchronize_no_throw() const noexcept {
    cudaStreamSynchronize(stream_);
}

namespace {
using Arena = rmm::mr::arena_memory_resource<rmm::mr::cuda_memory_resource>;
rmm::mr::cuda_memory_resource upstream;
Arena *arena; // stays null on a card too small for one page
} // namespace

int contender_open(int device) {
    if (cudaSetDevice(device) != cudaSuccess) return 1;
    if (std::size_t bytes = whole_card()) arena = new Arena{&upstream, bytes};
    return 0;
}

void *contender_alloc(size_t bytes, void *stream) {
    try {
        return arena ? arena->allocate(static_cast<cudaStream_t>(stream), bytes) : nullptr;
    } catch (const rmm::out_of_memory &) {
        return nullptr;
    }
}

void contender_free(void *ptr, size_t bytes, void *stream) {
    arena->deallocate(static_cast<cudaStream_t>(stream), ptr, bytes);
}

void contender_close(void) { delete arena; }
