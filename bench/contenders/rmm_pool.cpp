// RMM's pool_memory_resource. RMM_POOL_MODE selects how it is sized:
//   grow    starts empty, no maximum: doubles when it runs out (the default)
//   capped  starts empty, maximum = the card: takes half of what is left, and
//           returns idle upstream blocks when it cannot grow
//   fixed   takes the whole card at once
#include "contender.h"
#include "rmm_common.hpp"

#include <rmm/error.hpp>
#include <rmm/logger.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include <string_view>

namespace {

// Plain cudaMalloc, like rmm::mr::cuda_memory_resource but on the shared runtime.
struct Upstream {
    void *allocate_sync(std::size_t bytes, std::size_t) {
        void *block;
        cudaError_t error = cudaMalloc(&block, bytes);
        if (error == cudaSuccess) return block;
        if (error != cudaErrorMemoryAllocation) std::abort();
        cudaGetLastError();
        throw rmm::out_of_memory{"cudaMalloc"};
    }
    void deallocate_sync(void *block, std::size_t, std::size_t) noexcept { cudaFree(block); }
    void *allocate(cuda::stream_ref, std::size_t bytes, std::size_t alignment) {
        return allocate_sync(bytes, alignment);
    }
    void deallocate(cuda::stream_ref, void *block, std::size_t, std::size_t) noexcept {
        cudaFree(block);
    }
    bool operator==(const Upstream &) const = default;
    friend constexpr void get_property(const Upstream &, cuda::mr::device_accessible) noexcept {}
};

rmm::mr::pool_memory_resource *pool;

} // namespace

int contender_open(int device) {
    const char *setting = std::getenv("RMM_POOL_MODE");
    std::string_view mode = setting ? setting : "grow";
    if (mode != "grow" && mode != "capped" && mode != "fixed") return 1;
    if (cudaSetDevice(device) != cudaSuccess) return 1;
    rmm::default_logger().set_level(rapids_logger::level_enum::off);

    std::optional<std::size_t> maximum;
    if (mode != "grow") maximum = whole_card();
    pool = new rmm::mr::pool_memory_resource{Upstream{}, 0, maximum};
    // Leaves the same state as an initial size would, but the constructor does that
    // through the private runtime.
    if (mode == "fixed") contender_free(contender_alloc(*maximum, nullptr), *maximum, nullptr);
    return 0;
}

void *contender_alloc(size_t bytes, void *stream) {
    try {
        return pool->allocate(static_cast<cudaStream_t>(stream), bytes,
                              rmm::CUDA_ALLOCATION_ALIGNMENT);
    } catch (const rmm::out_of_memory &) {
        return nullptr;
    }
}

void contender_free(void *ptr, size_t bytes, void *stream) {
    pool->deallocate(static_cast<cudaStream_t>(stream), ptr, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
}

// The pool is left to the end of the process: its destructor would enter librmm's
// private runtime.
void contender_close(void) {}
