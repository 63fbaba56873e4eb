// A MemPool that has an allocator of its own, such as NCCL's. Its memory is not Weir's, so each
// block is one allocation, kept for the stream that made it.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <map>
#include <set>

namespace weir_torch {

class ForeignPool {
  public:
    using Allocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;

    struct Block {
        size_t bytes, requested; // 0 requested: free
        cudaStream_t stream;
        std::set<c10::cuda::CUDAStream, decltype([](auto a, auto b) { return a.stream() < b.stream(); })> users;
    };

    explicit ForeignPool(std::shared_ptr<Allocator> allocator) : allocator_(std::move(allocator)) {}

    const std::map<void *, Block> &blocks() const { return blocks_; }

    Block *find(void *address) {
        const auto found = blocks_.find(address);
        return found == blocks_.end() ? nullptr : &found->second;
    }

    // NULL if a new allocation is needed. In a capture no stream can be asked how far it has come.
    void *reuse(size_t bytes, cudaStream_t stream, bool is_capturing) {
        for (auto &[address, block] : blocks_) {
            const bool fits = bytes <= block.bytes && block.bytes <= 2 * size_for(bytes);
            if (block.requested || block.stream != stream || !fits) continue;
            if (!is_capturing) std::erase_if(block.users, [](auto user) { return user.query(); });
            if (!block.users.empty()) continue;
            block.requested = bytes;
            return address;
        }
        return nullptr;
    }

    // The allocator may be Python's, so these two are called with no lock held.
    void *take(size_t bytes) const {
        const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
        return allocator_->raw_alloc(size_for(bytes));
    }
    void give_back(void *address) const { allocator_->raw_delete(address); }

    void add(void *address, size_t bytes, cudaStream_t stream) {
        blocks_[address] = {size_for(bytes), bytes, stream, {}};
    }

    // The free blocks, with their sizes, for `give_back`.
    std::vector<std::pair<void *, size_t>> remove_free() {
        std::vector<std::pair<void *, size_t>> removed;
        std::erase_if(blocks_, [&](const auto &entry) {
            if (!entry.second.requested) removed.emplace_back(entry.first, entry.second.bytes);
            return !entry.second.requested;
        });
        return removed;
    }

    static size_t size_for(size_t bytes) { return (bytes + kUnit - 1) / kUnit * kUnit; }

  private:
    static constexpr size_t kUnit = 2 << 20;

    std::shared_ptr<Allocator> allocator_;
    std::map<void *, Block> blocks_;
};

} // namespace weir_torch
