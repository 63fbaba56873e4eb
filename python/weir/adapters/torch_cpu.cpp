// PyTorch's CPU allocator on a host pool.
#include <c10/core/CPUAllocator.h>

#include "torch_attribution.hpp"
#include "torch_status.hpp"

namespace {

// Set once, and never destroyed: static destructors free tensors too.
weir_pool *pool;
c10::DeleterFnPtr previous_deleter;

void free_block(void *block) {
    if (!block) return;
    c10::profiledCPUMemoryReporter().Delete(block);
    const weir_status status = weir_pool_free(pool, block, WEIR_STREAM_ANY);
    if (status == WEIR_OK) return;
    // oneDNN's buffers go back to the allocator of the day, not to the one that they came from.
    if (status == WEIR_ERROR_INVALID_ARGUMENT && previous_deleter) return previous_deleter(block);
    weir_torch::report_leak();
}

struct CpuAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
        void *block = nullptr;
        const weir_torch::Attribution charged;
        const weir_status status = weir_pool_alloc(pool, bytes, WEIR_STREAM_ANY, &block);
        if (status == WEIR_ERROR_OUT_OF_MEMORY) c10::profiledCPUMemoryReporter().OutOfMemory(bytes);
        // Batch-size finders look for PyTorch's own words.
        TORCH_CHECK_WITH(OutOfMemoryError, status != WEIR_ERROR_OUT_OF_MEMORY,
                         "CPU out of memory. DefaultCPUAllocator: can't allocate memory: you tried to "
                         "allocate ", bytes, " bytes. ", weir_last_error());
        weir_torch::check(status);
        c10::profiledCPUMemoryReporter().New(block, bytes);
        return {block, block, free_block, c10::Device(c10::DeviceType::CPU)};
    }

    c10::DeleterFnPtr raw_deleter() const override { return free_block; }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }
};

} // namespace

extern "C" weir_status weir_torch_install_cpu(weir_pool *host_pool) {
    return weir_torch::guard([&] {
        if (pool) return;
        pool = host_pool;
        previous_deleter = c10::GetCPUAllocator()->raw_deleter();
        c10::SetCPUAllocator(new CpuAllocator, UINT8_MAX);
    });
}
