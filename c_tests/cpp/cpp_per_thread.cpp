// What nvcc --default-stream per-thread defines. The other files are built without it.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1

#include <thread>

#include "support.hpp"

TEST(the_null_stream_is_the_threads) {
    CHECK(weir::stream_ref().get() == CU_STREAM_PER_THREAD);
    CHECK(weir::stream_ref(nullptr).get() == CU_STREAM_PER_THREAD);
    CHECK(weir::stream_ref(wrapped_stream{nullptr}).get() == CU_STREAM_PER_THREAD);
    CHECK(weir::stream_ref(CU_STREAM_LEGACY).get() == CU_STREAM_LEGACY);
}

SIM_POOL_TEST(two_threads_default_streams_share_no_busy_block, ON_GPU) {
    const weir::pool pool = make_pool();
    const auto work = [&] {
        use_gpu(0);
        CU(sim.hold(CU_STREAM_PER_THREAD));
        write_on(CU_STREAM_PER_THREAD, pool.allocate(MiB).data(), MiB);
    };
    work();
    std::thread(work).join();
    CU(sim.release_all());
}
