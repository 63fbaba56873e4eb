// The shared pools, as PyTorch's allocator uses them.
#pragma once

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDAGuard.h>

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "shared_pools.h"
#include "torch_status.hpp"

namespace weir_torch {

using c10::DeviceIndex;

// Zeros for a GPU that has no pool: asking must not give it a context.
inline weir_stats stats_of(int gpu) {
    weir_stats stats{};
    if (const weir_pool *pool = weir_py_shared_find(gpu)) weir_pool_stats(pool, &stats, sizeof stats);
    return stats;
}

// Free and total bytes. Like any such call, it gives a thread that has no context the GPU's.
inline std::pair<size_t, size_t> memory_of(DeviceIndex gpu) {
    const c10::cuda::CUDAGuard current(gpu);
    size_t free = 0, total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return {free, total};
}

template <typename Visitor> void visit(int gpu, Visitor visitor) {
    // Collected first, since no exception may cross the library.
    using Ranges = std::vector<weir_range>;
    Ranges ranges;
    const auto keep = [](const weir_range *range, void *to) { static_cast<Ranges *>(to)->push_back(*range); };
    if (const weir_pool *pool = weir_py_shared_find(gpu)) check(weir_pool_visit(pool, keep, &ranges));
    for (const weir_range &range : ranges) visitor(range);
}

class Gpus {
  public:
    weir_pool *open(DeviceIndex gpu) {
        weir_pool *pool = pools_[static_cast<size_t>(gpu)].load(std::memory_order_acquire);
        return pool ? pool : open_first(gpu);
    }

    // The pool that has a block, if any. With one GPU in use that is known without asking.
    weir_pool *owner_of(void *block) const {
        if (weir_pool *sole = sole_.load(std::memory_order_acquire)) return sole;
        weir_block found{};
        weir_block_query(block, &found, sizeof found);
        return found.pool;
    }

    DeviceIndex index_of(const weir_pool *pool) const {
        return static_cast<DeviceIndex>(std::find(pools_.begin(), pools_.end(), pool) - pools_.begin());
    }

    // Libraries set the fraction as they please, so it may tighten the user's limit but not lift it.
    void set_fraction(double fraction, DeviceIndex gpu) {
        TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction:", fraction,
                    ". Please set within [0, 1].");
        weir_pool *pool = open(gpu);
        const auto share = static_cast<uint64_t>(fraction * static_cast<double>(memory_of(gpu).second));
        const std::lock_guard lock(mutex_);
        Limits &limits = limits_[static_cast<size_t>(gpu)];
        if (const uint64_t now = stats_of(gpu).limit_bytes; now != limits.ours) limits.users = now;
        limits.ours = std::min(share, limits.users);
        check(weir_pool_limit_growth(pool, *limits.ours));
    }

    double fraction(DeviceIndex gpu) {
        open(gpu);
        const auto limit = static_cast<double>(stats_of(gpu).limit_bytes);
        return std::min(1.0, limit / static_cast<double>(memory_of(gpu).second));
    }

  private:
    struct Limits {
        uint64_t users = UINT64_MAX;
        std::optional<uint64_t> ours; // what the last fraction came to
    };

    C10_NOINLINE weir_pool *open_first(DeviceIndex gpu) {
        weir_pool *pool = nullptr;
        check(weir_py_shared_open(gpu, &pool));
        // Programs rely on their first tensor leaving a context current.
        memory_of(gpu);
        {
            const std::lock_guard lock(mutex_);
            if (pools_[static_cast<size_t>(gpu)]) return pool;
            sole_ = count_++ ? nullptr : pool;
            pools_[static_cast<size_t>(gpu)] = pool;
        }
        using Config = c10::cuda::CUDACachingAllocator::CUDAAllocatorConfig;
        if (const double share = Config::per_process_memory_fraction(); share < 1) set_fraction(share, gpu);
        return pool;
    }

    std::array<std::atomic<weir_pool *>, WEIR_PY_MAX_GPUS> pools_{};
    std::atomic<weir_pool *> sole_{};
    std::mutex mutex_;
    size_t count_ = 0;
    std::array<Limits, WEIR_PY_MAX_GPUS> limits_;
};

} // namespace weir_torch
