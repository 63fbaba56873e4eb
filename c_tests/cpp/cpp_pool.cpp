#include <fstream>
#include <iterator>
#include <thread>

#include "support.hpp"

#include "dlpack_types.h"

static_assert(!std::is_copy_constructible_v<weir::buffer>);
static_assert(std::is_nothrow_move_constructible_v<weir::buffer>);
static_assert(std::is_nothrow_move_assignable_v<weir::buffer>);
static_assert(!std::is_convertible_v<float *, weir::stream_ref>);
static_assert(!std::is_convertible_v<std::size_t, weir::stream_ref>);
static_assert(!std::is_convertible_v<weir::pool, weir::stream_ref>);

static uint64_t reserved_on_device() {
    return device_stats(backend->device).reserved_bytes;
}

POOL_TEST(a_buffer_frees_its_block_once, EVERY_BACKEND) {
    const weir::pool pool = make_pool();
    {
        weir::buffer first = pool.allocate(1000);
        void *const block = first.data();
        CHECK(block && first.size() == 1000 && first.pool() == pool);
        weir::buffer second = std::move(first);
        CHECK(second.data() == block && first.empty() && !first.data());

        weir::buffer third = pool.allocate(24);
        third = std::move(second);
        CHECK_EQ(pool.stats().allocated_bytes, 1000);
        weir::buffer &same = third;
        third = std::move(same);
        CHECK(third.data() == block);
        CHECK_EQ(pool.stats().live_blocks, 1);
    }
    CHECK_EQ(pool.stats().alloc_count, 2);
    CHECK_EQ(pool.stats().free_count, 2);
}

POOL_TEST(a_buffer_keeps_its_pool_alive, WITH_DRIVER | HOST) {
    weir::buffer survivor = make_pool().allocate(MiB);
    CHECK_EQ(survivor.pool().stats().allocated_bytes, MiB);
    CHECK_GE(reserved_on_device(), MiB);
    survivor.reset();
    CHECK_EQ(reserved_on_device(), 0);
    THROWS(survivor.pool(), INVALID_ARGUMENT, "no pool");
}

POOL_TEST(a_shared_block_lives_until_its_last_owner_goes, EVERY_BACKEND) {
    const weir::pool pool = make_pool();
    weir::buffer first = pool.allocate_tensor(WEIR_INT16, {3, 7});
    weir::buffer second = first.share();
    first.reset();
    CHECK(second.dtype() == WEIR_INT16 && second.shape() == std::vector<int64_t>({3, 7}));
    CHECK_EQ(pool.stats().allocated_bytes, 42);
    second.reset();
    CHECK_EQ(pool.stats().allocated_bytes, 0);
    CHECK(pool.allocate(0).share().empty() && weir::buffer().share().empty());
}

POOL_TEST(a_tensor_is_sized_by_type_and_shape, HOST) {
    const weir::pool pool = make_pool();
    CHECK_EQ(pool.allocate_tensor(WEIR_FLOAT64, {}).size(), 8);
    CHECK_EQ(pool.allocate_tensor(WEIR_FLOAT64, {0}).size(), 0);
    CHECK_EQ(pool.allocate_tensor(WEIR_INT4, {3}).size(), 2);
    CHECK(pool.allocate(5).shape() == std::vector<int64_t>{5});
    THROWS(pool.allocate_tensor(WEIR_FLOAT32, {2, -1}), INVALID_ARGUMENT, "-1");
}

POOL_TEST(a_pool_passes_its_calls_on, HOST) {
    const weir::pool pool = make_pool("name=shared,limit=64MiB");
    CHECK(pool.device() == "host");
    pool.log_to(scratch_path("log.csv"));
    pool.allocate(12345678).reset();
    pool.log_to(nullptr);
    std::ifstream log(scratch_path("log.csv"));
    CHECK_HAS(std::string(std::istreambuf_iterator<char>(log), {}).c_str(), "12345678");

    CHECK_EQ(pool.stats().peak_allocated_bytes, 12345678);
    pool.reset_peaks();
    pool.trim();
    pool.set_limit(32 * MiB);
    CHECK_EQ(pool.stats().peak_allocated_bytes, 0);
    CHECK_EQ(pool.stats().reserved_bytes, 0);
    CHECK_IN(pool.available(), 28 * MiB, 32 * MiB);
    CHECK_HAS(pool.report().c_str(), "shared");
    CHECK_EQ(pool.report(WEIR_FORMAT_JSON).front(), '{');
    THROWS(pool.report(WEIR_FORMAT_CHROME_TRACE), INVALID_ARGUMENT, "");
}

POOL_TEST(a_borrowed_pool_stays_its_owners, HOST) {
    weir_pool *owned = new_pool();
    weir::pool::borrow(owned).allocate(100).reset();
    CHECK_EQ(pool_stats(owned).alloc_count, 1);
    OK(weir_pool_destroy(owned));
    THROWS(weir::pool::borrow(nullptr), INVALID_ARGUMENT, "NULL");
}

POOL_TEST(a_block_from_the_c_api_outlives_every_handle, HOST) {
    weir_pool *handle = nullptr;
    void *block = nullptr;
    {
        const weir::pool pool = make_pool();
        handle = pool.get();
        block = take(handle, 100, nullptr);
    }
    std::memset(block, 1, 100);
    give(handle, block, nullptr);
    OK(weir_pool_destroy(handle));
}

TEST(bad_input_throws_a_runtime_error_that_names_it) {
    using namespace std::string_literals;
    THROWS(weir::pool("host", "limt=1GiB"), INVALID_ARGUMENT, "limt");
    THROWS(weir::pool("host", "name=a\0,limit=1GiB"s), INVALID_ARGUMENT, "NUL");
    THROWS(weir::pool(nullptr), INVALID_ARGUMENT, "NULL");
    THROWS_A(weir::pool("tpu"), std::runtime_error);
    THROWS_A(weir::pool("tpu"), std::exception);
}

POOL_TEST(out_of_memory_carries_the_verdict_to_any_thread, EVERY_BACKEND) {
    const weir::pool pool = make_pool("limit=8MiB");
    const weir::buffer index = pool.allocate_tensor(WEIR_INT64, {512, 1024}, {}, "index");
    THROWS_A(pool.allocate(6 * MiB), std::bad_alloc);
    THROWS_A(pool.allocate(6 * MiB), std::exception);
    THROWS(pool.allocate(6 * MiB), OUT_OF_MEMORY, "index");

    std::exception_ptr failure;
    std::thread([&] {
        try {
            pool.allocate(16 * MiB).reset();
        } catch (...) {
            failure = std::current_exception();
        }
    }).join();
    CHECK(failure);
    try {
        std::rethrow_exception(failure);
    } catch (const weir::out_of_memory &thrown) {
        CHECK_HAS(dynamic_cast<const std::bad_alloc &>(thrown).what(), "index");
        CHECK_EQ(thrown.verdict().cause, WEIR_OOM_POOL_LIMIT);
        CHECK_EQ(thrown.verdict().requested_bytes, 16 * MiB);
        pool.set_limit(8 * MiB + thrown.verdict().shortfall_bytes);
    }
    CHECK_EQ(pool.allocate(16 * MiB).size(), 16 * MiB);
}

POOL_TEST(a_handler_makes_room_while_it_is_in_scope, EVERY_BACKEND) {
    const weir::pool pool = make_pool("limit=8MiB");
    weir::buffer cache = pool.allocate(6 * MiB);
    int calls = 0;
    {
        const weir::oom_handler evict(pool, [&](const weir_oom &verdict) {
            CHECK_EQ(verdict.requested_bytes, 4 * MiB);
            calls++;
            cache.reset();
            return true;
        });
        cache = pool.allocate(4 * MiB);
    }
    THROWS(pool.allocate(6 * MiB), OUT_OF_MEMORY, "");
    CHECK_EQ(calls, 1);

    const weir::oom_handler faulty(pool, [](const weir_oom &) -> bool { throw 1; });
    THROWS(pool.allocate(6 * MiB), OUT_OF_MEMORY, "");
}

POOL_TEST(tags_nest_and_unwind, HOST) {
    const weir::pool pool = make_pool();
    {
        const weir::tag outer("model");
        weir::buffer kv;
        try {
            const weir::tag inner(std::string("model/") + "kv");
            kv = pool.allocate(100);
            throw 1;
        } catch (int) {
        }
        const weir::buffer weights = pool.allocate(20);
        const weir::tag none(nullptr);
        const weir::buffer untagged = pool.allocate(3);
        CHECK_EQ(pool.tag_stats("model/kv").allocated_bytes, 100);
        CHECK_EQ(pool.tag_stats("model").allocated_bytes, 120);
    }
    CHECK_STR(weir_tag_get(), "");
    THROWS(pool.tag_stats("unused"), NOT_FOUND, "unused");
}

// With room for one block, reuse on the wrong stream is a race or, with wait=0, a failure.
SIM_POOL_TEST(a_buffer_is_freed_on_its_stream, ON_GPU) {
    const weir::pool pool = make_pool("limit=2MiB,wait=0");
    const CUstream busy = new_held_stream(), idle = new_stream();
    const auto check_waits_for_busy = [&](weir::buffer block) {
        write_on(busy, block.data(), block.size());
        block = {};
        THROWS(pool.allocate(2 * MiB, idle), OUT_OF_MEMORY, "");
        CU(cu.StreamSynchronize(busy));
    };
    check_waits_for_busy(pool.allocate(2 * MiB, busy));
    check_waits_for_busy(pool.allocate(2 * MiB, wrapped_stream{busy}));
    check_waits_for_busy([&] { return pool.allocate(2 * MiB, idle).share(busy); }());

    weir::buffer moved = pool.allocate(2 * MiB, idle);
    moved.set_stream(busy);
    check_waits_for_busy(std::move(moved));

    weir::buffer recorded = pool.allocate(2 * MiB, idle);
    recorded.record_stream(busy);
    check_waits_for_busy(std::move(recorded));
}

SIM_POOL_TEST(a_per_thread_buffer_may_die_on_another_thread, ON_GPU) {
    const weir::pool pool = make_pool("limit=2MiB");
    weir::buffer block = pool.allocate(2 * MiB, CU_STREAM_PER_THREAD);
    CU(sim.hold(CU_STREAM_PER_THREAD));
    write_on(CU_STREAM_PER_THREAD, block.data(), 2 * MiB);
    std::thread([&] {
        use_gpu(0);
        block.reset();
        block = pool.allocate(2 * MiB, CU_STREAM_PER_THREAD);
        write_on(CU_STREAM_PER_THREAD, block.data(), 2 * MiB);
        block.reset();
    }).join();
}

SIM_POOL_TEST(a_failed_reset_keeps_the_block, ON_GPU) {
    const weir::pool pool = make_pool();
    weir::buffer block = pool.allocate(MiB, new_stream());
    CU(sim.fail("cuEventRecord", 1, CUDA_ERROR_UNKNOWN, SIMCUDA_FAIL_ONCE));
    THROWS(block.reset(), DRIVER, "cuEventRecord");
    CHECK_EQ(block.size(), MiB);
    block.reset();
    CHECK_EQ(pool.stats().live_blocks, 0);
}

SIM_POOL_TEST(an_attached_stream_makes_no_driver_call, MAPPED) {
    const weir::pool pool = make_pool();
    const CUstream stream = new_stream();
    pool.attach_stream(stream);
    pool.allocate(MiB, stream).reset();
    const uint64_t calls = sim_stats().calls.total;
    pool.allocate(MiB, stream).reset();
    CHECK_EQ(sim_stats().calls.total, calls);
    pool.detach_stream(stream);
    THROWS(pool.detach_stream(stream), NOT_FOUND, "");
}

TEST(a_static_buffer_may_outlive_the_driver) {
    static weir::buffer last;  // built before the driver starts, so destroyed after it stops
    restart_with("SIMCUDA_TEARDOWN", "1");
    need_sim();
    allow_leaks();
    last = make_pool().allocate(MiB, new_stream());
}

POOL_TEST(a_tensor_keeps_the_block_and_the_pool_alive, WITH_DRIVER | HOST) {
    auto *tensor = make_pool().allocate_tensor(WEIR_BFLOAT16, {4, 6}).to_dlpack();
    const DLTensor &view = tensor->dl_tensor;
    CHECK(view.ndim == 2 && view.shape[0] == 4 && view.strides[0] == 6);
    CHECK_EQ(weir::dtype_from_dlpack(view.dtype), WEIR_BFLOAT16);
    CHECK_EQ(device_stats(backend->device).allocated_bytes, 48);
    tensor->deleter(tensor);
    CHECK_EQ(reserved_on_device(), 0);
}

POOL_TEST(plain_bytes_export_as_a_vector, HOST) {
    const weir::buffer bytes = make_pool().allocate(10);
    DLManagedTensorVersioned *tensor = bytes.to_dlpack();
    CHECK(tensor->dl_tensor.data == bytes.data() && tensor->dl_tensor.shape[0] == 10);
    CHECK_EQ(weir::dtype_from_dlpack(tensor->dl_tensor.dtype), WEIR_UINT8);
    weir_dlpack_delete(tensor);

    THROWS(weir::buffer().to_dlpack(), INVALID_ARGUMENT, "no pool");
    THROWS(weir::pool("virtual").allocate(1).to_dlpack(), INVALID_ARGUMENT, "virtual");
    CHECK_EQ(weir::dtype_to_dlpack<DLDataType>(WEIR_COMPLEX128).bits, 128);
    THROWS(weir::dtype_from_dlpack(DLDataType{kDLFloat, 32, 4}), INVALID_ARGUMENT, "4 lanes");
}

POOL_TEST(an_arena_and_its_buffers_outlive_their_handles, EVERY_BACKEND) {
    weir::buffer kept;
    {
        const weir::arena arena(weir::pool(backend->device, std::string(backend->options) + ",limit=64MiB"));
        const void *first = arena.allocate(4 * MiB, WEIR_STREAM_ANY).data();
        arena.pool().trim();
        kept = arena.allocate(4 * MiB);
        CHECK(kept.data() == first);
        CHECK_EQ(arena.size(), 4 * MiB);
    }
    CHECK_EQ(reserved_on_device(), 4 * MiB);
    kept.reset();
    CHECK_EQ(reserved_on_device(), 0);
}

POOL_TEST(a_growing_buffer_sleeps_with_its_tag, HOST) {
    const weir::pool pool("host", "limit=16MiB,name=served");
    pool.set_apart("model");
    const weir::tag charged("model");
    weir::growing_buffer cache(pool, GiB);
    cache.resize(3 * MiB);
    cache.commit(100 * MiB, 1);
    cache.decommit(0, 2 * MiB);
    CHECK_EQ(cache.committed(), 4 * MiB);
    cache.data<char>()[100 * MiB] = 7;
    pool.sleep("model");
    CHECK_EQ(pool.stats().reserved_bytes, 0);
    CHECK_HAS(weir::metrics().c_str(), "weir_pool_asleep_bytes{device=\"host\",pool=\"served\",id=\"0\"} 4194304");
    weir::budget_join("host", scratch_path("budget"), 8 * MiB);
    pool.wake("model");
    CHECK_HAS(weir::budget_report(scratch_path("budget")).c_str(), "4.00 MiB of 8.00 MiB");
    CHECK_EQ(cache.data<char>()[100 * MiB], 7);
}
