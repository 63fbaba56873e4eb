// PyTorch's CUDA allocator on the shared pools. What only some versions of PyTorch have is not
// marked `override`.
#include "torch_figures.hpp"
#include "torch_tensors.hpp"

namespace {

using namespace weir_torch;
using c10::MempoolId_t;

// Never destroyed: static destructors free tensors too.
Tensors &tensors = *new Tensors;

void free_block(void *address) { tensors.free(address); }

c10::DataPtr own(void *address, DeviceIndex gpu) {
    return {address, address, free_block, c10::Device(c10::DeviceType::CUDA, gpu)};
}

// The live blocks of a private pool, with their sizes.
struct Checkpoint final : native::AllocatorState {
    MempoolId_t id;
    std::vector<std::pair<void *, size_t>> blocks;

    Checkpoint(DeviceIndex gpu, MempoolId_t id) : id(id) {
        const PrivatePool pool = tensors.private_pools.get({gpu, id});
        TORCH_CHECK(pool.arena, "a MemPool with an allocator of its own has no checkpoints under Weir");
        visit(gpu, [&](const weir_range &range) {
            if (range.arena == pool.arena.get() && range.state == WEIR_RANGE_LIVE)
                blocks.emplace_back(range.address, range.requested_bytes);
        });
    }
};

[[noreturn]] void refuse_sharing() {
    TORCH_CHECK(false, "Weir cannot send a CUDA tensor to another process. Send tensor.cpu(), which "
                       "goes through shared memory, or use torch.distributed's send and broadcast");
}

class CudaAllocator final : public native::CUDAAllocator {
  public:
    std::string name() override { return "weir"; }
    void init(int gpus) override { gpu_count_ = gpus; }
    bool initialized() override { return gpu_count_ > 0; }
    // The pool is shared with other libraries, so it is used either way.
    void enable(bool value) override { is_enabled_ = value; }
    bool isEnabled() const override { return is_enabled_; }

    c10::DataPtr allocate(size_t bytes) override {
        DeviceIndex gpu = 0;
        C10_CUDA_CHECK(c10::cuda::GetDevice(&gpu));
        const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(gpu);
        return own(tensors.allocate(bytes, gpu, stream.stream(), is_lasting(stream)), gpu);
    }

    void *raw_alloc(size_t bytes) override { return allocate(bytes).release_context(); }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
        const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream();
        return tensors.allocate(bytes, current.device_index(), stream,
                                current == stream && is_lasting(current));
    }

    void raw_delete(void *address) override { free_block(address); }
    c10::DeleterFnPtr raw_deleter() const override { return free_block; }
    void emptyCache(MempoolId_t) override { tensors.empty_cache(); }

    void recordStream(const c10::DataPtr &block, c10::cuda::CUDAStream stream) override {
        tensors.record_stream(block.get(), stream);
    }

    void *getBaseAllocation(void *address, size_t *bytes) override {
        weir_block block{};
        check(weir_block_query(address, &block, sizeof block));
        if (bytes) *bytes = block.bytes;
        return address;
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
    }

    // Between GPUs that are not peers, cudaMemcpyAsync refuses mapped memory.
    cudaError_t memcpyAsync(void *to, int to_gpu, const void *from, int from_gpu, size_t bytes,
                            cudaStream_t stream, bool peers) override {
        if (peers || to_gpu == from_gpu)
            return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_gpu, from, from_gpu, bytes, stream);
    }

    void enablePeerAccess(DeviceIndex gpu, DeviceIndex peer) override {
        const c10::cuda::CUDAGuard current(gpu);
        const cudaError_t result = cudaDeviceEnablePeerAccess(peer, 0);
        if (result != cudaErrorPeerAccessAlreadyEnabled) C10_CUDA_CHECK(result);
        else (void)cudaGetLastError();
    }

    native::ShareableHandle shareIpcHandle(void *) override { refuse_sharing(); }
    std::shared_ptr<void> getIpcDevPtr(std::string) override { refuse_sharing(); }

    // Figures and limits

    native::DeviceStats getDeviceStats(DeviceIndex gpu) override {
        return device_stats(checked(gpu), tensors.private_pools);
    }

    void resetPeakStats(DeviceIndex gpu) override {
        if (weir_pool *pool = weir_py_shared_find(checked(gpu))) check(weir_pool_reset_peaks(pool));
    }

    void resetAccumulatedStats(DeviceIndex gpu) override {
        if (weir_pool *pool = weir_py_shared_find(checked(gpu))) check(weir_pool_reset_totals(pool));
    }

    void cacheInfo(DeviceIndex gpu, size_t *largest_block) override {
        check(weir_pool_available(tensors.gpus.open(checked(gpu)), largest_block));
    }

    void setMemoryFraction(double fraction, DeviceIndex gpu) override {
        tensors.gpus.set_fraction(fraction, checked(gpu));
    }

    double getMemoryFraction(DeviceIndex gpu) override { return tensors.gpus.fraction(checked(gpu)); }
    std::vector<native::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override { return {}; }

    // Private pools

    void createOrIncrefPool(DeviceIndex gpu, MempoolId_t id, std::shared_ptr<CUDAAllocator> own) override {
        tensors.private_pools.retain({gpu, id}, tensors.gpus.open(checked(gpu)), std::move(own));
    }

    void beginAllocateToPool(DeviceIndex gpu, MempoolId_t id, PrivatePools::Filter takes) override {
        createOrIncrefPool(gpu, id, nullptr);
        const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(gpu);
        const auto lasting = is_lasting(current) ? std::optional(current.stream()) : std::nullopt;
        tensors.private_pools.begin({gpu, id}, std::move(takes), lasting);
    }

    void endAllocateToPool(DeviceIndex gpu, MempoolId_t id) override { tensors.private_pools.end({gpu, id}); }
    void releasePool(DeviceIndex gpu, MempoolId_t id) override { tensors.private_pools.release({gpu, id}); }
    int getPoolUseCount(DeviceIndex gpu, MempoolId_t id) override { return tensors.private_pools.uses({gpu, id}); }
    // That is against fragmentation, and an arena's holes always merge again.
    void setNoSplit(DeviceIndex, MempoolId_t) override {}

    void setUseOnOOM(DeviceIndex gpu, MempoolId_t id, bool lends) override {
        tensors.private_pools.lend_when_short({gpu, id}, lends);
    }

    std::shared_ptr<native::AllocatorState> getCheckpointState(DeviceIndex gpu, MempoolId_t id) override {
        return std::make_shared<Checkpoint>(gpu, id);
    }

    bool checkPoolLiveAllocations(DeviceIndex gpu, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override {
        const auto live = Checkpoint(gpu, id).blocks;
        const auto is_expected = [&](const auto &block) { return expected.contains(block.first); };
        return live.size() == expected.size() && std::all_of(live.begin(), live.end(), is_expected);
    }

    native::CheckpointDelta setCheckpointPoolState(DeviceIndex gpu,
                                                   std::shared_ptr<native::AllocatorState> state) override {
        const auto wanted = std::dynamic_pointer_cast<Checkpoint>(state);
        TORCH_CHECK(wanted, "Expected a checkpoint of Weir's");
        const PrivatePool pool = tensors.private_pools.get({gpu, wanted->id});
        native::CheckpointDelta delta;
        for (const auto &[address, bytes] : Checkpoint(gpu, wanted->id).blocks) {
            free_block(address);
            delta.ptrs_freed.push_back(address);
        }
        for (const auto &[address, bytes] : wanted->blocks) {
            check(weir_arena_claim(pool.arena.get(), address, bytes));
            delta.dataptrs_allocd.push_back(own(address, gpu));
            if (tensors.history.is_wanted()) tensors.history.allocated({gpu, address, bytes, nullptr, pool.id});
        }
        return delta;
    }

    // History and observers

    native::SnapshotInfo snapshot(MempoolId_t id, bool with_traces) override {
        native::SnapshotInfo all{};
        for (DeviceIndex gpu = 0; gpu < gpu_count_; gpu++) {
            add_segments(gpu, tensors.private_pools, tensors.history, all.segments);
            if (weir_py_shared_find(gpu))
                tensors.history.note(TraceEntry::SNAPSHOT, {gpu, nullptr, stats_of(gpu).allocated_bytes});
        }
        if (id != MempoolId_t{0, 0})
            std::erase_if(all.segments, [&](const auto &one) { return one.owner_private_pool_id != id; });
        if (with_traces) tensors.history.copy_to(all, static_cast<size_t>(gpu_count_));
        all.config_metadata.expandable_segments = true;
        all.config_metadata.max_split_size = SIZE_MAX;
        return all;
    }

    void recordHistory(bool records, native::CreateContextFn gather, size_t most, RecordContext when,
                       bool clears, const std::vector<std::string> &skipped) override {
        tensors.history.configure(records, gather, most, when, clears, skipped);
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override {
        tensors.history.add_annotation(pairs);
    }

    void pushCompileContext(std::string &name) override {
        if (isHistoryEnabled()) History::compile_contexts.push_back(name);
    }

    void popCompileContext() override {
        if (!History::compile_contexts.empty()) History::compile_contexts.pop_back();
    }

    bool isHistoryEnabled() override { return tensors.history.is_recording(); }
    void setUserMetadata(const std::string &text) override { History::metadata = text; }
    std::string getUserMetadata() override { return History::metadata; }
    bool supportsUserMetadata() { return true; }
    void annotateMemory(const void *address, const std::string &text) { tensors.history.annotate(address, text); }
    Stack getContextForPointer(const void *address) { return tensors.history.stack_of(address); }
    // A request is never rejected before it has been tried.
    void attachOomRejectionObserver(native::OutOfMemoryObserver) {}

    void attachOutOfMemoryObserver(native::OutOfMemoryObserver observer) override {
        tensors.add_observer(std::move(observer));
    }

    void attachAllocatorTraceTracker(native::AllocatorTraceTracker tracker) override {
        tensors.history.add_tracker(std::move(tracker));
    }

  private:
    DeviceIndex checked(DeviceIndex gpu) const {
        TORCH_CHECK(0 <= gpu && gpu < c10::cuda::device_count(), "Invalid device argument ",
                    static_cast<int>(gpu), ": did you call init?");
        return gpu;
    }

    std::atomic<int> gpu_count_{0};
    std::atomic<bool> is_enabled_{true};
};

} // namespace

extern "C" weir_status weir_torch_install_cuda() {
    return guard([] {
        static auto *const allocator = new CudaAllocator;
        if (native::get() == allocator) return;
        TORCH_CHECK(!native::get()->initialized(), "PyTorch has already started its own CUDA allocator");
        native::allocator.store(allocator);
        // torch.accelerator looks here instead.
        c10::SetAllocator(c10::DeviceType::CUDA, allocator, UINT8_MAX);
    });
}
