// PyTorch's private pools, of graphs and of MemPool: an arena each, and which requests go to it.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "torch_foreign_pool.hpp"
#include "torch_status.hpp"

namespace weir_torch {

using PoolId = std::pair<c10::DeviceIndex, c10::MempoolId_t>;

// A copy keeps the arena alive for the length of a call.
struct PrivatePool {
    c10::MempoolId_t id{0, 0};
    std::shared_ptr<weir_arena> arena;
    std::shared_ptr<ForeignPool> foreign; // used under PrivatePools::lock
};

class PrivatePools {
  public:
    using Filter = std::function<bool(cudaStream_t)>;

    std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

    void retain(PoolId id, weir_pool *shared, std::shared_ptr<ForeignPool::Allocator> allocator = {}) {
        const auto held = lock();
        Entry &entry = pools_[id];
        if (entry.uses++ || entry.pool.foreign) return;
        entry.pool.id = id.second;
        if (allocator) {
            entry.pool.foreign = std::make_shared<ForeignPool>(std::move(allocator));
            return;
        }
        weir_arena *arena = nullptr;
        check(weir_arena_create(shared, "PyTorch's private pool", &arena));
        entry.pool.arena.reset(arena, weir_arena_destroy);
    }

    // A foreign pool stays until its blocks have gone.
    void release(PoolId id) {
        const auto held = lock();
        const auto found = pools_.find(id);
        if (found == pools_.end() || !found->second.uses || --found->second.uses) return;
        end_locked(id);
        if (!found->second.pool.foreign) pools_.erase(found);
    }

    int uses(PoolId id) {
        const auto held = lock();
        const auto found = pools_.find(id);
        return found == pools_.end() ? 0 : found->second.uses;
    }

    PrivatePool get(PoolId id) {
        const auto held = lock();
        const auto found = pools_.find(id);
        TORCH_CHECK(found != pools_.end(), "Could not find pool of id");
        return found->second.pool;
    }

    void lend_when_short(PoolId id, bool lends) {
        const auto held = lock();
        if (const auto found = pools_.find(id); found != pools_.end()) found->second.lends = lends;
    }

    // Those of one GPU: all, or those that ordinary requests may use when memory is short.
    std::vector<PrivatePool> on(c10::DeviceIndex gpu, bool only_lenders = false) {
        const auto held = lock();
        std::vector<PrivatePool> found;
        for (const auto &[id, entry] : pools_)
            if (id.first == gpu && (entry.lends || !only_lenders)) found.push_back(entry.pool);
        return found;
    }

    // With the lock held, calls `use(id, pool, is_released)` for each foreign pool.
    template <typename Use> void for_each_foreign(Use use) {
        const auto held = lock();
        std::erase_if(pools_, [&](const auto &named) {
            const auto &[id, entry] = named;
            if (entry.pool.foreign) use(id, entry.pool.foreign, !entry.uses);
            return entry.pool.foreign && !entry.uses && entry.pool.foreign->blocks().empty();
        });
    }

    // PyTorch does not say whether a capture follows, so one is announced. `lasting` is the
    // current stream, if that is one which is never destroyed.
    void begin(PoolId id, Filter takes, std::optional<cudaStream_t> lasting) {
        // With no lock held, since it may wait for the device.
        tell_weir(weir_device_capture_begin, id);
        const auto held = lock();
        end_locked(id);
        routes_.push_back({id, std::move(takes), true, lasting, std::this_thread::get_id()});
        has_routes_ = true;
    }

    void end(PoolId id) {
        const auto held = lock();
        end_locked(id);
    }

    bool has_routes() const { return has_routes_.load(std::memory_order_relaxed); }

    // The pool for a request, with neither arena nor allocator if it is an ordinary one.
    PrivatePool route(c10::DeviceIndex gpu, cudaStream_t stream) {
        const auto held = lock();
        retract_locked();
        for (auto route = routes_.rbegin(); route != routes_.rend(); ++route)
            if (route->id.first == gpu && route->takes(stream)) return pools_.at(route->id).pool;
        return {};
    }

    void retract_absent_captures() {
        const auto held = lock();
        retract_locked();
    }

  private:
    struct Entry {
        PrivatePool pool;
        int uses = 0;
        bool lends = false;
    };

    struct Route {
        PoolId id;
        Filter takes;
        bool is_announced;
        std::optional<cudaStream_t> stream;
        std::thread::id thread;
    };

    static void tell_weir(weir_status (*call)(const char *), PoolId id) {
        check(call(("cuda:" + std::to_string(id.first)).c_str()));
    }

    static void retract(Route &route) {
        if (std::exchange(route.is_announced, false)) tell_weir(weir_device_capture_end, route.id);
    }

    // There may be no capture, and older versions never report the end of one that failed. Only
    // the thread that began it can tell one that is over from one that has not started.
    void retract_locked() {
        for (Route &route : routes_) {
            auto status = cudaStreamCaptureStatusActive;
            if (route.is_announced && route.stream && route.thread == std::this_thread::get_id()) {
                status = cudaStreamCaptureStatusNone;
                if (*route.stream) C10_CUDA_CHECK(cudaStreamIsCapturing(*route.stream, &status));
            }
            if (status == cudaStreamCaptureStatusNone) retract(route);
        }
    }

    void end_locked(PoolId id) {
        for (Route &route : routes_)
            if (route.id == id) retract(route);
        std::erase_if(routes_, [&](const Route &route) { return route.id == id; });
        has_routes_ = !routes_.empty();
    }

    std::mutex mutex_;
    std::map<PoolId, Entry> pools_;
    std::vector<Route> routes_;
    std::atomic<bool> has_routes_{false};
};

} // namespace weir_torch
