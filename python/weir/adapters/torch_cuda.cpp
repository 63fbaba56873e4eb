// PyTorch's CUDA allocator on the shared pools.
//
// Two plain functions would not do: only a C++ exception can say "out of memory", and the stock
// pluggable allocator throws where training scripts ask for statistics or cudnn.benchmark for room.
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <optional>

#include "shared_pools.h"
#include "task_tags.h"
#include "torch_graph_pools.hpp"
#include "torch_status.hpp"

namespace {

namespace pluggable = torch::cuda::CUDAPluggableAllocator;
using c10::DeviceIndex;
using c10::cuda::MempoolId_t;
using weir_torch::Block;

// Never destroyed: static destructors free tensors too.
auto &graph_pools = *new weir_torch::GraphPools;

void check(weir_status status) { weir_torch::check(status, "CUDA"); }

weir_pool *open_pool(int gpu) {
    weir_pool *pool = nullptr;
    check(weir_py_shared_open(gpu, &pool));
    return pool;
}

// Zeros for a GPU that has no pool: asking must not give it a context.
weir_stats stats_of(int gpu) {
    weir_stats stats{};
    if (const weir_pool *pool = weir_py_shared_find(gpu))
        weir_pool_stats(pool, &stats, sizeof stats);
    return stats;
}

size_t capacity_of(DeviceIndex gpu) {
    const c10::cuda::CUDAGuard current(gpu);
    size_t free = 0, total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return total;
}

void tell_profiler(void *address, int64_t change, int gpu) {
    if (!address || !c10::memoryProfilingEnabled()) return;
    const weir_stats stats = stats_of(gpu);
    c10::reportMemoryUsageToProfiler(address, change, stats.allocated_bytes, stats.reserved_bytes,
                                     {c10::DeviceType::CUDA, static_cast<DeviceIndex>(gpu)});
}

// The current stream, if it is one of PyTorch's own, which it never destroys. Their ids are 0 or
// odd, and an external stream's is its handle.
std::optional<cudaStream_t> lasting_stream(int gpu) {
    const auto current = c10::cuda::getCurrentCUDAStream(static_cast<DeviceIndex>(gpu));
    if (current.id() != 0 && current.id() % 2 == 0) return std::nullopt;
    return current.stream();
}

bool can_vouch_for(cudaStream_t stream, int gpu) {
    return !graph_pools.is_capturing() && lasting_stream(gpu) == stream;
}

void *allocate_block(size_t bytes, int gpu, cudaStream_t stream) {
    const weir_alloc_flags flags = WEIR_ALLOC_REUSE_STREAM | WEIR_ALLOC_PATIENT |
                                   (can_vouch_for(stream, gpu) ? WEIR_ALLOC_VOUCHED : 0);
    void *address = nullptr;
    weir_py_follow_task();
    graph_pools.retract_failed_captures();
    check(weir_pool_alloc_with(open_pool(gpu), bytes, stream, flags, &address));
    if (address) graph_pools.note_allocation({address, gpu}, stream);
    tell_profiler(address, static_cast<int64_t>(bytes), gpu);
    return address;
}

void return_block(const Block &block) {
    if (weir_pool_free(weir_py_shared_find(block.gpu), block.address, WEIR_STREAM_OWN) != WEIR_OK)
        weir_torch::report_leak();
}

void free_block(void *address, size_t bytes, int gpu, cudaStream_t) {
    const Block block{address, gpu};
    if (!graph_pools.hold(block)) return_block(block);
    tell_profiler(address, -static_cast<int64_t>(bytes), gpu);
}

void record_stream(void *address, cudaStream_t stream) {
    // A tensor may be empty, or wrap memory that is not Weir's.
    weir_block block{};
    // The thread that drops the tensor may have another per-thread stream.
    const weir_stream user = stream == cudaStreamPerThread ? WEIR_STREAM_ANY : stream;
    if (address && weir_block_query(address, &block, sizeof block) == WEIR_OK)
        check(weir_pool_record_stream(block.pool, address, user));
}

void empty_cache() {
    graph_pools.retract_failed_captures();
    for (int gpu = 0; gpu < WEIR_PY_MAX_GPUS; gpu++)
        if (weir_pool *pool = weir_py_shared_find(gpu)) check(weir_pool_trim(pool, 0));
}

void set_level(c10::CachingAllocator::StatArray &levels, uint64_t current, uint64_t peak) {
    auto &all = levels[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)];
    all.current = static_cast<int64_t>(current);
    all.peak = static_cast<int64_t>(peak);
}

class CudaAllocator final : public pluggable::CUDAPluggableAllocator {
  public:
    CudaAllocator() : CUDAPluggableAllocator(allocate_block, free_block) {
        set_record_stream_fn(record_stream);
        set_reset_fn(empty_cache);
        set_begin_allocate_to_pool([](int gpu, MempoolId_t id, auto in_capture) {
            graph_pools.begin_capture({gpu, id}, std::move(in_capture), lasting_stream(gpu));
        });
        set_end_allocate_to_pool_fn(
            [](int gpu, MempoolId_t id) { graph_pools.end_capture({gpu, id}); });
        set_release_pool([](int gpu, MempoolId_t id) {
            for (const Block &block : graph_pools.release({gpu, id})) return_block(block);
        });
    }

    // The base class files every empty allocation under NULL, and throws at the second free.
    void raw_delete(void *address) override {
        if (address) CUDAPluggableAllocator::raw_delete(address);
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex gpu) override {
        const weir_stats ours = stats_of(gpu);
        c10::CachingDeviceAllocator::DeviceStats stats;
        for (auto *levels : {&stats.allocated_bytes, &stats.active_bytes, &stats.requested_bytes})
            set_level(*levels, ours.allocated_bytes, ours.peak_allocated_bytes);
        for (auto *levels : {&stats.allocation, &stats.active})
            set_level(*levels, ours.live_blocks, 0);
        set_level(stats.reserved_bytes, ours.reserved_bytes, ours.peak_reserved_bytes);
        stats.num_ooms = static_cast<int64_t>(ours.oom_count);
        return stats;
    }

    void resetPeakStats(DeviceIndex gpu) override {
        if (weir_pool *pool = weir_py_shared_find(gpu)) check(weir_pool_reset_peaks(pool));
    }

    void cacheInfo(DeviceIndex gpu, size_t *largest_block) override {
        check(weir_pool_available(open_pool(gpu), largest_block));
    }

    // Libraries set the fraction as they please, so it may tighten the user's limit but not lift it.
    void setMemoryFraction(double fraction, DeviceIndex gpu) override {
        weir_pool *pool = open_pool(gpu);
        const auto share = static_cast<uint64_t>(fraction * static_cast<double>(capacity_of(gpu)));
        const std::lock_guard lock(limits_mutex_);
        Limits &limits = limits_[gpu];
        if (const uint64_t now = stats_of(gpu).limit_bytes; now != limits.ours) limits.users = now;
        check(weir_pool_set_limit(pool, std::min(share, limits.users)));
        limits.ours = stats_of(gpu).limit_bytes;
    }

    double getMemoryFraction(DeviceIndex gpu) override {
        open_pool(gpu);
        const auto limit = static_cast<double>(stats_of(gpu).limit_bytes);
        return std::min(1.0, limit / static_cast<double>(capacity_of(gpu)));
    }

    bool isHistoryEnabled() override { return false; }

    // Between GPUs that are not peers, cudaMemcpyAsync refuses mapped memory.
    cudaError_t memcpyAsync(void *to, int to_gpu, const void *from, int from_gpu, size_t bytes,
                            cudaStream_t stream, bool peers) override {
        if (peers || to_gpu == from_gpu)
            return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_gpu, from, from_gpu, bytes, stream);
    }

  private:
    struct Limits {
        uint64_t users = UINT64_MAX;
        std::optional<uint64_t> ours; // what the last fraction came to
    };

    std::mutex limits_mutex_;
    std::map<DeviceIndex, Limits> limits_;
};

} // namespace

extern "C" weir_status weir_torch_install_cuda() {
    return weir_torch::guard([] {
        static auto *const allocator = new CudaAllocator;
        if (c10::cuda::CUDACachingAllocator::get() == allocator) return;
        pluggable::changeCurrentAllocator({allocator, [](CudaAllocator *) {}});
        // torch.accelerator looks here instead.
        c10::SetAllocator(c10::DeviceType::CUDA, allocator);
    });
}
