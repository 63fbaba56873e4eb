// Memory of graphs that share a pool, as with torch.cuda.graph(pool=...).
//
// Weir keeps a block for the graph that allocated it. PyTorch promises more: any later graph of the
// same pool may use the block too, for as long as that graph lives. So a block that was still live
// when a later capture began is freed only when the pool's last graph has gone.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torch_status.hpp"

namespace weir_torch {

struct Block {
    void *address;
    int gpu;
};

class GraphPools {
  public:
    using Id = std::pair<int, c10::cuda::MempoolId_t>; // the GPU, and PyTorch's name for the pool
    using Filter = std::function<bool(cudaStream_t)>;

    // `lasting` is the capturing stream, if that is one which is never destroyed.
    void begin_capture(Id id, Filter in_capture, std::optional<cudaStream_t> lasting) {
        // With no lock held, since it may wait for the device.
        tell_weir(weir_device_capture_begin, id);
        const std::lock_guard lock(mutex_);
        Pool &pool = pools_[id];
        stop_capturing(id, pool);
        pool.graphs++;
        pool.captures++;
        pool.in_capture = std::move(in_capture);
        pool.announced = {lasting, std::this_thread::get_id()};
        update_flags();
    }

    void end_capture(Id id) {
        const std::lock_guard lock(mutex_);
        if (auto pool = pools_.find(id); pool != pools_.end()) stop_capturing(id, pool->second);
        update_flags();
    }

    // One graph has gone. Returns the blocks to free now.
    std::vector<Block> release(Id id) {
        const std::lock_guard lock(mutex_);
        const auto pool = pools_.find(id);
        if (pool == pools_.end() || --pool->second.graphs > 0) return {};
        stop_capturing(id, pool->second);
        std::vector<Block> held = std::move(pool->second.held);
        pools_.erase(pool);
        for (auto birth = births_.begin(); birth != births_.end();)
            birth = birth->second.pool == id ? births_.erase(birth) : std::next(birth);
        update_flags();
        return held;
    }

    bool is_capturing() const { return capturing_; }

    // Older versions of PyTorch never report the end of a capture that failed. Only the thread
    // that began a capture can tell one that is over from one that has not started.
    void retract_failed_captures() {
        if (!capturing_) return;
        const std::lock_guard lock(mutex_);
        for (auto &[id, pool] : pools_) {
            const auto &announced = pool.announced;
            auto status = cudaStreamCaptureStatusActive;
            if (announced && announced->stream && announced->thread == std::this_thread::get_id())
                C10_CUDA_CHECK(cudaStreamIsCapturing(*announced->stream, &status));
            if (status == cudaStreamCaptureStatusNone) retract(id, pool);
        }
    }

    void note_allocation(const Block &block, cudaStream_t stream) {
        if (!capturing_) return;
        const std::lock_guard lock(mutex_);
        for (const auto &[id, pool] : pools_) {
            if (id.first == block.gpu && pool.in_capture && pool.in_capture(stream)) {
                births_[block.address] = {id, pool.captures};
                return;
            }
        }
    }

    // Takes over a freed block if a later graph may use it.
    bool hold(const Block &block) {
        if (!has_pools_) return false;
        const std::lock_guard lock(mutex_);
        const auto birth = births_.extract(block.address);
        if (!birth) return false;
        Pool &pool = pools_.at(birth.mapped().pool);
        if (birth.mapped().capture == pool.captures) return false;
        pool.held.push_back(block);
        return true;
    }

  private:
    struct Announcement {
        std::optional<cudaStream_t> stream;
        std::thread::id thread;
    };

    struct Pool {
        size_t graphs = 0;   // alive
        size_t captures = 0; // ever begun
        Filter in_capture;   // set during a capture
        std::optional<Announcement> announced;
        std::vector<Block> held;
    };

    struct Birth {
        Id pool;
        size_t capture;
    };

    static void tell_weir(weir_status (*call)(const char *), Id id) {
        check(call(("cuda:" + std::to_string(id.first)).c_str()), "CUDA");
    }

    static void stop_capturing(Id id, Pool &pool) {
        pool.in_capture = nullptr;
        retract(id, pool);
    }

    static void retract(Id id, Pool &pool) {
        if (std::exchange(pool.announced, std::nullopt)) tell_weir(weir_device_capture_end, id);
    }

    void update_flags() {
        has_pools_ = !pools_.empty();
        capturing_ = std::any_of(pools_.begin(), pools_.end(),
                                 [](const auto &pool) { return bool(pool.second.in_capture); });
    }

    std::mutex mutex_;
    std::map<Id, Pool> pools_;
    std::unordered_map<void *, Birth> births_; // live blocks, of pools in pools_ only
    std::atomic<bool> has_pools_{false}, capturing_{false};
};

} // namespace weir_torch
