// RMM's and CCCL's own code on a Weir pool, on the simulated driver.
#include <weir.hpp>  // first, to show that it needs none of the others

#include <cuda.h>
#include <cuda/memory_resource>
#include <rmm/device_buffer.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/mr/aligned_resource_adaptor.hpp>
#include <rmm/mr/failure_callback_resource_adaptor.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <rmm/mr/statistics_resource_adaptor.hpp>

#include "../../../sim/cuda/simcuda.h"
#include "expect.hpp"

namespace {

using cuda::mr::device_accessible;
using cuda::mr::host_accessible;
using resource = weir::device_resource<rmm::out_of_memory>;

static_assert(cuda::mr::resource_with<resource, device_accessible>);
static_assert(cuda::mr::resource_with<weir::device_resource<>, device_accessible>);
static_assert(!cuda::mr::resource_with<weir::device_resource<>, host_accessible>);
static_assert(cuda::mr::resource_with<weir::pinned_resource<>, device_accessible, host_accessible>);

CUstream new_stream() {
    CUstream stream = nullptr;
    EXPECT(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    return stream;
}

void containers_use_the_current_resource() {
    const weir::pool pool("cuda:0");
    auto previous = rmm::mr::set_current_device_resource(resource(pool));
    {
        const rmm::device_uvector<float> floats(1000, new_stream());
        const weir::buffer own = pool.allocate(24, cuda::stream_ref(new_stream()));
        EXPECT(pool.stats().allocated_bytes == 4024);
    }
    EXPECT(pool.stats().live_blocks == 0);
    rmm::mr::set_current_device_resource(std::move(previous));
}

void a_container_keeps_the_pool_alive() {
    const auto reserved = [] {
        weir_stats stats;
        weir::check(weir_device_stats("cuda:0", &stats, sizeof stats));
        return stats.reserved_bytes;
    };
    {
        const rmm::device_buffer block(MiB, new_stream(), resource(weir::pool("cuda:0")));
        EXPECT(reserved() >= MiB);
    }
    EXPECT(reserved() == 0);
}

void frees_are_ordered_on_the_callers_stream() {
    const resource upstream(weir::pool("cuda:0", "limit=2MiB,wait=0"));
    const CUstream busy = new_stream(), idle = new_stream();
    const auto use = [&](CUstream stream) {
        const rmm::device_buffer block(2 * MiB, stream, upstream);
        simcuda_kernel(stream, "use", 1, reinterpret_cast<std::uintptr_t>(block.data()), 2 * MiB);
    };
    simcuda_hold(busy);
    use(busy);
    use(busy);
    EXPECT(throws<rmm::out_of_memory>([&] { use(idle); }));
    EXPECT(throws<weir::out_of_memory>([&] { use(idle); }));
    EXPECT(throws<std::bad_alloc>([&] { use(idle); }));
    simcuda_release(busy);
    use(idle);
}

void adaptors_stack_on_it() {
    const weir::pool pool("cuda:0", "limit=8MiB");
    weir::buffer spillable = pool.allocate(6 * MiB);
    const auto spill = [&](std::size_t, void *) { return !std::exchange(spillable, {}).empty(); };
    rmm::mr::failure_callback_resource_adaptor<> spilling(resource(pool), spill, nullptr);
    rmm::mr::aligned_resource_adaptor aligned(spilling, 4096);
    rmm::mr::statistics_resource_adaptor counted(aligned);

    const rmm::device_buffer first(256, new_stream(), resource(pool));
    const rmm::device_buffer second(4 * MiB, new_stream(), counted);
    EXPECT(spillable.empty());
    EXPECT(reinterpret_cast<std::uintptr_t>(second.data()) % 4096 == 0);
    EXPECT(counted.get_bytes_counter().value == 4 * MiB);
}

void references_erase_its_type() {
    weir::pinned_resource pinned(weir::pool("pinned:0")), same(pinned.pool());
    rmm::host_device_async_resource_ref reference(pinned);
    EXPECT(reference == rmm::host_device_async_resource_ref(same));
    auto *number = static_cast<int *>(reference.allocate_sync(sizeof(int), alignof(int)));
    *number = 7;
    EXPECT(pinned.pool().stats().allocated_bytes == sizeof(int));
    reference.deallocate_sync(number, sizeof(int), alignof(int));
    EXPECT(pinned.pool().stats().live_blocks == 0);
}

}  // namespace

int main() {
    CUcontext context = nullptr;
    EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    containers_use_the_current_resource();
    a_container_keeps_the_pool_alive();
    frees_are_ordered_on_the_callers_stream();
    adaptors_stack_on_it();
    references_erase_its_type();
    EXPECT(simcuda_violations() == 0);
}
