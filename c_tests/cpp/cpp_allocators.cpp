// The allocators, against stand-ins for Thrust's and CCCL's types. hosts/ has the real ones.
#include <map>

#include "support.hpp"

namespace {

template <class T>
struct fancy_pointer {
    explicit fancy_pointer(T *address) : raw(address) {}
    T *get() const { return raw; }
    T *raw;
};
template <class T>
using fancy_allocator = weir::thrust_allocator<T, fancy_pointer>;

struct device_accessible {};
struct host_accessible {};

template <class Resource, class Property, class = void>
constexpr bool has_property = false;
template <class Resource, class Property>
constexpr bool has_property<Resource, Property,
                            decltype(get_property(std::declval<Resource>(), Property()))> = true;

static_assert(has_property<weir::device_resource<>, device_accessible>);
static_assert(!has_property<weir::device_resource<>, host_accessible>);
static_assert(has_property<weir::pinned_resource<>, device_accessible>);
static_assert(has_property<weir::pinned_resource<>, host_accessible>);
static_assert(!has_property<weir::pinned_resource<>, int>);

}  // namespace

TEST(a_stream_is_taken_in_any_spelling_and_null_is_the_legacy_one) {
    struct converting_stream : wrapped_stream {
        operator weir_stream() const { return handle; }
    };
    CHECK(weir::stream_ref(converting_stream{{CU_STREAM_LEGACY}}).get() == CU_STREAM_LEGACY);
    CHECK(weir::stream_ref().get() == nullptr);
    CHECK(weir::stream_ref(0).get() == nullptr);
    CHECK(weir::stream_ref(wrapped_stream{nullptr}).get() == nullptr);
}

POOL_TEST(pmr_containers_live_under_the_limit, HOST | PINNED) {
    weir::memory_resource resource(make_pool("limit=8MiB"));
    {
        std::pmr::map<int, std::pmr::string> words(&resource);
        for (int i = 0; i < 1000; i++) words[i].assign(100, static_cast<char>('a' + i % 26));
        CHECK_EQ(resource.pool().stats().live_blocks, 2000);
        THROWS(words[0].resize(16 * MiB), OUT_OF_MEMORY, "limit");
        for (const auto &[i, word] : words) CHECK_EQ(word.at(99), 'a' + i % 26);
    }
    CHECK_EQ(resource.pool().stats().live_blocks, 0);
}

POOL_TEST(pmr_honours_every_alignment_and_size, HOST | PINNED) {
    weir::memory_resource resource(make_pool());
    for (size_t alignment = 1; alignment <= 4 * MiB; alignment *= 2) {
        for (size_t bytes : {0, 1, 256, 5000}) {
            // Two at once, so that the second starts off the boundary.
            char *blocks[2];
            for (char *&block : blocks) {
                block = static_cast<char *>(resource.allocate(bytes, alignment));
                CHECK(block && ADDRESS(block) % alignment == 0);
                std::memset(block, 0xff, bytes);
            }
            CHECK(blocks[0] != blocks[1]);
            for (char *block : blocks) resource.deallocate(block, bytes, alignment);
            CHECK_EQ(resource.pool().stats().live_blocks, 0);
        }
    }
    volatile size_t huge = SIZE_MAX - 3, odd = 768;
    THROWS_A(resource.allocate(huge), std::bad_alloc);
    THROWS_A(resource.allocate(huge, 4096), std::bad_alloc);
    THROWS(resource.allocate(1, odd), INVALID_ARGUMENT, "power of two");
}

SIM_POOL_TEST(pmr_does_not_hand_out_pinned_memory_under_a_copy, PINNED) {
    weir::memory_resource resource(make_pool("limit=2MiB"));
    const CUstream copying = new_held_stream();
    void *staging = resource.allocate(2 * MiB);
    write_on(copying, staging, 2 * MiB);
    resource.deallocate(staging, 2 * MiB);
    staging = resource.allocate(2 * MiB);
    CU(cu.StreamQuery(copying));
    resource.deallocate(staging, 2 * MiB);
}

SIM_TEST(each_allocator_refuses_memory_that_its_users_cannot_touch) {
    const weir::pool gpu("cuda:1"), host("host"), nothing("virtual");
    THROWS(weir::memory_resource(gpu), INVALID_ARGUMENT, R"("pinned" pool, not "cuda:1")");
    THROWS(weir::memory_resource(nothing), INVALID_ARGUMENT, "virtual");
    THROWS(fancy_allocator<int>(nothing), INVALID_ARGUMENT, "virtual");
    THROWS(weir::device_resource(host), INVALID_ARGUMENT, R"(not "host")");
    THROWS(weir::pinned_resource(gpu), INVALID_ARGUMENT, "cuda:1");
}

POOL_TEST(a_thrust_allocator_rebinds_and_survives_a_move, WITH_DRIVER | HOST) {
    fancy_allocator<char> chars(make_pool());
    const fancy_allocator<double>::rebind<int>::other ints(chars);
    const fancy_allocator<char> moved = std::move(chars);
    CHECK(ints == moved && chars == moved && ints != fancy_allocator<int>(make_pool()));

    const fancy_pointer<int> block = ints.allocate(10);
    CHECK_EQ(chars.pool().stats().allocated_bytes, 10 * sizeof(int));
    ints.deallocate(block, 10);
    CHECK_EQ(chars.pool().stats().allocated_bytes, 0);
    THROWS_A(ints.allocate(SIZE_MAX / sizeof(int) + 2), std::bad_alloc);
}

SIM_POOL_TEST(calls_without_a_stream_are_safe_on_every_stream, ON_GPU) {
    const weir::pool pool = make_pool("limit=2MiB");
    const fancy_allocator<char> allocator(pool);
    const weir::device_resource resource(pool);
    for (int round = 0; round < 2; round++) {
        const fancy_pointer<char> block = allocator.allocate(2 * MiB);
        write_on(new_held_stream(), block.get(), 2 * MiB);
        allocator.deallocate(block, 2 * MiB);

        void *raw = resource.allocate_sync(2 * MiB);
        write_on(new_held_stream(), raw, 2 * MiB);
        resource.deallocate_sync(raw, 2 * MiB);
    }
}

SIM_POOL_TEST(calls_with_a_stream_reuse_without_waiting, ON_GPU) {
    const weir::pool pool = make_pool("limit=2MiB,wait=0");
    const wrapped_stream busy{new_held_stream()};
    const fancy_allocator<char> allocator(pool, busy);
    const weir::device_resource resource(pool);
    for (int round = 0; round < 2; round++) {
        const fancy_pointer<char> block = allocator.allocate(2 * MiB);
        write_on(busy.get(), block.get(), 2 * MiB);
        allocator.deallocate(block, 2 * MiB);

        void *raw = resource.allocate(busy, 2 * MiB);
        write_on(busy.get(), raw, 2 * MiB);
        resource.deallocate(busy, raw, 2 * MiB);
    }
    THROWS(resource.allocate(new_stream(), 2 * MiB), OUT_OF_MEMORY, "");
    CHECK_EQ(sim_stats().calls.sync_blocked, 0);
    CU(sim.release_all());
}

POOL_TEST(a_device_resource_checks_alignment_and_size, WITH_DRIVER) {
    const weir::device_resource resource(make_pool());
    CHECK(resource == weir::device_resource(resource.pool()));
    CHECK(resource != weir::device_resource(make_pool()));
    CHECK(resource.allocate_sync(0) == nullptr);
    resource.deallocate_sync(nullptr, 0);
    THROWS(resource.allocate_sync(1, 1024), INVALID_ARGUMENT, "512");
    THROWS(resource.allocate_sync(1, 3), INVALID_ARGUMENT, "power of two");
    THROWS_A(resource.allocate_sync(SIZE_MAX - 3), std::bad_alloc);
}
