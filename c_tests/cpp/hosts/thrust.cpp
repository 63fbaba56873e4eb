// Thrust's own containers and algorithms on a Weir pool. Built by a C++ compiler, it runs on
// Thrust's CPU back end and a host pool; built by nvcc, it needs a GPU.
#include <weir.hpp>

#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/host_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include "expect.hpp"

namespace {

constexpr const char *device =
    THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA ? "cuda" : "host";
using allocator = weir::thrust_allocator<int, thrust::device_ptr>;
using vector = thrust::device_vector<int, allocator>;

// Otherwise algorithms would take the memory for the host's.
static_assert(std::is_same_v<thrust::iterator_system<vector::iterator>::type,
                             thrust::device_system_tag>);

void a_vector_grows_and_copies() {
    const weir::pool pool(device, "limit=8MiB");
    {
        vector numbers(1000, 2, pool);
        EXPECT(pool.stats().allocated_bytes == 4000);
        numbers.push_back(5);
        const vector copy = numbers;
        EXPECT(thrust::reduce(copy.begin(), copy.end()) == 2005);
        EXPECT(thrust::host_vector<int>(copy).back() == 5);
        EXPECT(throws<weir::out_of_memory>([&] { numbers.resize(4 * MiB); }));
        EXPECT(numbers.size() == 1001 && numbers[1000] == 5);
    }
    EXPECT(pool.stats().live_blocks == 0);
}

void memory_returns_to_the_pool_that_it_came_from() {
    const weir::pool first(device), second(device);
    {
        vector a(10, 1, first), b(20, 2, second), c(30, 3, first), d(40, 4, second);
        a.swap(b);
        c = std::move(a);
        d = b;
        const vector e = std::move(b);
        EXPECT(c.size() == 20 && d.size() == 10 && e[0] == 1);
    }
    EXPECT(first.stats().live_blocks == 0 && second.stats().live_blocks == 0);
}

void an_algorithm_takes_its_scratch_space_from_the_pool() {
    const weir::pool data(device), scratch(device);
    vector numbers(100000, data);
    thrust::sequence(numbers.rbegin(), numbers.rend());
    thrust::sort(thrust::device(allocator(scratch)), numbers.begin(), numbers.end());
    EXPECT(numbers.front() == 0 && numbers.back() == 99999);
    EXPECT(scratch.stats().alloc_count > 0 && scratch.stats().live_blocks == 0);
}

}  // namespace

int main() {
    a_vector_grows_and_copies();
    memory_returns_to_the_pool_that_it_came_from();
    an_algorithm_takes_its_scratch_space_from_the_pool();
}
