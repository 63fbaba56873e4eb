// The way from a tensor to its pool, and back.
#pragma once

#include "torch_attribution.hpp"
#include "torch_gpus.hpp"
#include "torch_history.hpp"
#include "torch_private_pools.hpp"

namespace weir_torch {

// PyTorch never destroys its own streams. Their ids are 0 or odd, and an external one's is its handle.
inline bool is_lasting(c10::cuda::CUDAStream stream) { return stream.id() == 0 || stream.id() % 2; }

class Tensors {
  public:
    Gpus gpus;
    PrivatePools private_pools;
    History history;

    C10_ALWAYS_INLINE void *allocate(size_t bytes, DeviceIndex gpu, cudaStream_t stream, bool is_lasting) {
        weir_pool *pool = gpus.open(gpu);
        const Attribution charged;
        void *address = nullptr;
        if (C10_UNLIKELY(private_pools.has_routes())) return allocate_routed(bytes, gpu, stream);
        const weir_alloc_flags flags = kFlags | (is_lasting ? WEIR_ALLOC_VOUCHED : 0);
        const weir_status status = weir_pool_alloc_with(pool, bytes, stream, flags, &address);
        if (C10_LIKELY(status == WEIR_OK && !is_watched())) return address;
        return finish({gpu, address, bytes, stream}, status);
    }

    C10_ALWAYS_INLINE void free(void *address) {
        if (!address) return;
        if (C10_UNLIKELY(has_foreign_.load(std::memory_order_relaxed)) && free_foreign(address)) return;
        weir_pool *pool = gpus.owner_of(address);
        if (C10_UNLIKELY(is_watched())) return free_watched(pool, address);
        if (weir_pool_free(pool, address, WEIR_STREAM_OWN) != WEIR_OK) report_leak();
    }

    void record_stream(void *address, c10::cuda::CUDAStream stream) {
        // A tensor may be empty, or wrap memory that is not Weir's.
        weir_block block{};
        if (address && weir_block_query(address, &block, sizeof block) == WEIR_OK) {
            // The thread that drops the tensor may have another per-thread stream.
            const weir_stream user = stream == cudaStreamPerThread ? WEIR_STREAM_ANY : stream.stream();
            check(weir_pool_record_stream(block.pool, address, user));
        } else if (has_foreign_) {
            private_pools.for_each_foreign([&](PoolId, const auto &pool, bool) {
                if (auto *found = pool->find(address)) found->users.insert(stream);
            });
        }
    }

    void empty_cache() {
        private_pools.retract_absent_captures();
        if (has_foreign_ && !private_pools.has_routes()) empty_foreign_pools();
        for (int gpu = 0; gpu < WEIR_PY_MAX_GPUS; gpu++)
            if (weir_pool *pool = weir_py_shared_find(gpu)) check(weir_pool_trim(pool, 0));
    }

    void add_observer(native::OutOfMemoryObserver observer) {
        const std::lock_guard lock(mutex_);
        observers_.push_back(std::move(observer));
    }

  private:
    static constexpr weir_alloc_flags kFlags = WEIR_ALLOC_REUSE_STREAM | WEIR_ALLOC_PATIENT;

    bool is_watched() const { return history.is_wanted() || c10::memoryProfilingEnabled(); }

    C10_NOINLINE void *allocate_routed(size_t bytes, DeviceIndex gpu, cudaStream_t stream) {
        const PrivatePool to = private_pools.route(gpu, stream);
        History::Block block{gpu, nullptr, bytes, stream, to.id};
        if (to.foreign && bytes) return allocate_foreign(*to.foreign, block);
        const weir_status status =
            to.arena ? weir_arena_alloc_with(to.arena.get(), bytes, stream, kFlags, &block.address)
                     : weir_pool_alloc_with(gpus.open(gpu), bytes, stream, kFlags, &block.address);
        return finish(block, status);
    }

    C10_NOINLINE void *finish(History::Block block, weir_status status) {
        if (status == WEIR_ERROR_OUT_OF_MEMORY) {
            const std::string verdict = weir_last_error();
            if (!borrow(block)) fail(block, verdict);
        } else {
            check(status);
        }
        if (!block.address) return nullptr;
        if (history.is_wanted()) history.allocated(block);
        tell_profiler(block, static_cast<int64_t>(block.bytes));
        return block.address;
    }

    // From a MemPool that was made with use_on_oom.
    bool borrow(History::Block &block) {
        if (block.pool != c10::MempoolId_t{0, 0}) return false;
        for (const PrivatePool &lender : private_pools.on(block.gpu, true))
            if (lender.arena && weir_arena_alloc_with(lender.arena.get(), block.bytes, block.stream,
                                                      kFlags, &block.address) == WEIR_OK)
                return true;
        return false;
    }

    [[noreturn]] void fail(History::Block block, const std::string &verdict) {
        const auto [free, total] = memory_of(block.gpu);
        const weir_stats stats = stats_of(block.gpu);
        block.address = reinterpret_cast<void *>(free);
        history.note(TraceEntry::OOM, block);
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(block.bytes), stats.allocated_bytes,
                                         stats.reserved_bytes, {c10::DeviceType::CUDA, block.gpu});
        std::unique_lock lock(mutex_);
        const auto observers = observers_;
        lock.unlock();
        for (const auto &observe : observers)
            observe(block.gpu, block.bytes, std::min<size_t>(total, stats.limit_bytes), free);
        // Batch-size finders and log scrapers look for PyTorch's own words.
        using c10::CachingAllocator::format_size;
        TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                         format_size(block.bytes), ". GPU ", static_cast<int>(block.gpu),
                         " has a total capacity of ", format_size(total), " of which ",
                         format_size(free), " is free.\n", verdict);
    }

    C10_NOINLINE void free_watched(weir_pool *pool, void *address) {
        weir_block found{};
        if (weir_block_query(address, &found, sizeof found) != WEIR_OK) return report_leak();
        const History::Block block{gpus.index_of(pool), address, found.bytes};
        // First, since another thread may be given the address as soon as it is free.
        if (history.is_wanted()) history.freed(block);
        if (weir_pool_free(pool, address, WEIR_STREAM_OWN) != WEIR_OK) report_leak();
        tell_profiler(block, -static_cast<int64_t>(block.bytes));
    }

    static void tell_profiler(const History::Block &block, int64_t change) {
        if (!c10::memoryProfilingEnabled()) return;
        const weir_stats stats = stats_of(block.gpu);
        c10::reportMemoryUsageToProfiler(block.address, change, stats.allocated_bytes,
                                         stats.reserved_bytes, {c10::DeviceType::CUDA, block.gpu});
    }

    void *allocate_foreign(ForeignPool &pool, History::Block block) {
        has_foreign_ = true;
        const bool is_capturing =
            c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
        auto held = private_pools.lock();
        block.address = pool.reuse(block.bytes, block.stream, is_capturing);
        held.unlock();
        if (block.address) return finish(block, WEIR_OK);
        if (!(block.address = pool.take(block.bytes))) fail(block, "The MemPool's own allocator refused.");
        held.lock();
        pool.add(block.address, block.bytes, block.stream);
        held.unlock();
        History::Block segment = block;
        segment.bytes = ForeignPool::size_for(block.bytes);
        history.note(TraceEntry::SEGMENT_ALLOC, segment);
        return finish(block, WEIR_OK);
    }

    C10_NOINLINE bool free_foreign(void *address) {
        History::Block block;
        private_pools.for_each_foreign([&](PoolId id, const auto &pool, bool) {
            if (auto *found = pool->find(address))
                block = {id.first, address, std::exchange(found->requested, 0), found->stream, id.second};
        });
        if (block.address && history.is_wanted()) history.freed(block);
        return block.address;
    }

    void empty_foreign_pools() {
        std::vector<std::pair<std::shared_ptr<ForeignPool>, History::Block>> gone;
        private_pools.for_each_foreign([&](PoolId id, const auto &pool, bool is_released) {
            if (!is_released) return;
            for (const auto &[address, bytes] : pool->remove_free())
                gone.push_back({pool, {id.first, address, bytes, nullptr, id.second}});
        });
        for (const auto &[pool, segment] : gone) {
            const c10::cuda::CUDAGuard current(segment.gpu);
            C10_CUDA_CHECK(cudaDeviceSynchronize());
            history.note(TraceEntry::SEGMENT_FREE, segment);
            pool->give_back(segment.address);
        }
    }

    std::atomic<bool> has_foreign_{false};
    std::mutex mutex_;
    std::vector<native::OutOfMemoryObserver> observers_;
};

} // namespace weir_torch
