// What _record_memory_history keeps, in a ring for each GPU, and those who hear of each event.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

namespace weir_torch {

namespace native = c10::cuda::CUDACachingAllocator;
using c10::CachingDeviceAllocator::AnnotationEntry;
using native::RecordContext;
using native::TraceEntry;
using Stack = std::shared_ptr<c10::GatheredContext>;

class History {
  public:
    struct Block {
        c10::DeviceIndex gpu = 0;
        void *address = nullptr;
        size_t bytes = 0;
        cudaStream_t stream = nullptr;
        c10::MempoolId_t pool{0, 0};
        Stack stack = nullptr;
    };

    static inline thread_local std::string metadata;
    static inline thread_local std::vector<std::string> compile_contexts;

    // All that it costs while nobody listens.
    bool is_wanted() const { return is_wanted_.load(std::memory_order_relaxed); }
    bool is_recording() const { return is_recording_; }

    void configure(bool records, native::CreateContextFn gather, size_t most, RecordContext when,
                   bool clears, const std::vector<std::string> &skipped) {
        TORCH_CHECK(when == RecordContext::NEVER || gather || !records);
        std::set<TraceEntry::Action> actions;
        for (const std::string &name : skipped)
            actions.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
        const std::lock_guard lock(mutex_);
        gather_ = gather;
        when_ = records ? when : RecordContext::NEVER;
        most_ = std::max<size_t>(1, most);
        skipped_ = std::move(actions);
        if (!records || clears) rings_.clear(), annotations_.clear();
        is_recording_ = records;
        is_wanted_ = records || !trackers_.empty() || !live_.empty();
    }

    void add_tracker(native::AllocatorTraceTracker tracker) {
        const std::lock_guard lock(mutex_);
        trackers_.push_back(std::move(tracker));
        is_wanted_ = true;
    }

    // Stacks are gathered with no lock held, since that may take the GIL.
    void allocated(Block block) {
        block.stack = gather(RecordContext::STATE);
        const std::lock_guard lock(mutex_);
        add(TraceEntry::ALLOC, block);
        if (is_recording_ || !trackers_.empty()) live_[block.address] = std::move(block);
    }

    void freed(Block block) {
        const Stack stack = gather(RecordContext::ALL);
        const std::lock_guard lock(mutex_);
        if (auto known = live_.extract(block.address)) block = std::move(known.mapped());
        if (stack) block.stack = stack;
        add(TraceEntry::FREE_REQUESTED, block);
        add(TraceEntry::FREE_COMPLETED, block);
        is_wanted_ = is_recording_ || !trackers_.empty() || !live_.empty();
    }

    void note(TraceEntry::Action action, Block block) {
        if (!is_wanted()) return;
        block.stack = gather(RecordContext::STATE);
        const std::lock_guard lock(mutex_);
        add(action, block);
    }

    // Text about a live block, for the versions of PyTorch that have such events.
    template <typename Entry = TraceEntry> void annotate(const void *address, const std::string &text) {
        if constexpr (requires { Entry::ANNOTATE; }) {
            const Stack stack = gather(RecordContext::ALLOC);
            const std::lock_guard lock(mutex_);
            const auto known = live_.find(const_cast<void *>(address));
            if (known == live_.end()) return;
            Block block = known->second;
            block.stack = stack;
            add(Entry::ANNOTATE, block, text);
        }
    }

    void add_annotation(const std::vector<std::pair<std::string, std::string>> &pairs) {
        if (!is_recording_) return;
        AnnotationEntry entry(c10::cuda::current_device(), c10::getApproximateTime());
        for (const auto &[name, value] : pairs) entry.recordUserMetadata(name, value);
        const std::lock_guard lock(mutex_);
        push(annotations_, std::move(entry));
    }

    Stack stack_of(const void *address) {
        const std::lock_guard lock(mutex_);
        const auto known = live_.find(const_cast<void *>(address));
        return known == live_.end() ? nullptr : known->second.stack;
    }

    void copy_to(native::SnapshotInfo &snapshot, size_t gpus) {
        const std::lock_guard lock(mutex_);
        snapshot.device_traces.resize(gpus);
        if (rings_.empty() && annotations_.empty()) return;
        const auto to_ns = clock_.makeConverter();
        const auto dated = [&](const auto &ring, auto &to) {
            to.assign(ring.begin(), ring.end());
            for (auto &entry : to) entry.time_.t_ = to_ns(entry.time_.approx_t_) / 1000;
        };
        for (const auto &[gpu, ring] : rings_) dated(ring, snapshot.device_traces.at(gpu));
        dated(annotations_, snapshot.external_annotations);
    }

  private:
    Stack gather(RecordContext level) const { return when_ >= level ? gather_.load()() : nullptr; }

    template <typename Entry> void push(std::deque<Entry> &ring, Entry entry) const {
        while (ring.size() >= most_) ring.pop_front();
        ring.push_back(std::move(entry));
    }

    void add(TraceEntry::Action action, const Block &block, const std::string &text = metadata) {
        TraceEntry entry(action, block.gpu, reinterpret_cast<size_t>(block.address), block.bytes,
                         block.stream, block.pool, c10::getApproximateTime(),
                         when_ >= RecordContext::ALLOC ? block.stack : nullptr,
                         compile_contexts.empty() ? "N/A" : compile_contexts.back(), text);
        for (const auto &tracker : trackers_) tracker(entry);
        if (is_recording_ && !skipped_.contains(action)) push(rings_[block.gpu], std::move(entry));
    }

    std::atomic<bool> is_wanted_{false}, is_recording_{false};
    std::atomic<native::CreateContextFn> gather_{nullptr};
    std::atomic<RecordContext> when_{RecordContext::NEVER};
    std::recursive_mutex mutex_; // a tracker may allocate
    size_t most_ = 1;
    std::set<TraceEntry::Action> skipped_;
    std::map<size_t, std::deque<TraceEntry>> rings_;
    std::deque<AnnotationEntry> annotations_;
    std::unordered_map<void *, Block> live_; // made while somebody listened
    std::vector<native::AllocatorTraceTracker> trackers_;
    c10::ApproximateClockToUnixTimeConverter clock_;
};

} // namespace weir_torch
