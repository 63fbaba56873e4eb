// The header as C++11, and rmm#2366: a static destructor frees and destroys after the driver has
// shut down. With SIMCUDA_TEARDOWN=1, any driver call by then ends the process with status 99.
#include <weir.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <thread>
#include <vector>

namespace {

void check(weir_status status) {
    if (status == WEIR_OK) return;
    std::fprintf(stderr, "static_destructor: %s\n", weir_last_error());
    std::_Exit(EXIT_FAILURE);
}

const weir_stream per_thread_stream = reinterpret_cast<weir_stream>(2);

// A pool with one block for each way to free one.
class Cache {
public:
    Cache(const char *device, const char *options) {
        check(weir_pool_create(device, options, &pool_));
        for (weir_stream stream : {weir_stream(), per_thread_stream, WEIR_STREAM_ANY}) {
            const int64_t shape[] = {1024, 1024};
            void *address = nullptr;
            check(weir_pool_alloc_tensor(pool_, "cache", WEIR_FLOAT32, shape, 2, stream, &address));
            blocks_.push_back({address, stream});
        }
    }

    ~Cache() {
        for (const Block &block : blocks_)
            check(weir_pool_free(pool_, block.address, block.stream));
        check(weir_pool_destroy(pool_));
    }

private:
    struct Block {
        void *address;
        weir_stream stream;
    };

    weir_pool *pool_ = nullptr;
    std::vector<Block> blocks_;
};

using Caches = std::vector<std::unique_ptr<Cache>>;

void fill(Caches &caches) {
    caches.emplace_back(new Cache("host", nullptr));
    caches.emplace_back(new Cache("cuda:0", "backend=mapped"));
    caches.emplace_back(new Cache("cuda:0", "backend=plain"));
    caches.emplace_back(new Cache("pinned:0", nullptr));
}

// Constructed before the driver starts, and so destroyed after it stops.
Caches outlives_driver;
thread_local Caches ends_with_thread;

} // namespace

int main() {
    fill(outlives_driver);
    fill(ends_with_thread);
    std::thread([] { fill(ends_with_thread); }).join();
    static Caches ends_before_driver;
    fill(ends_before_driver);
}
