// Pools, the buffers that they hand out, and tags.
#ifndef WEIR_POOL_HPP
#define WEIR_POOL_HPP

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "../weir_dlpack.h"
#include "error.hpp"
#include "stream.hpp"

namespace weir {

class buffer;

/// A shared handle: copies are the same pool, which is destroyed when the last copy, buffer,
/// allocator and exported tensor has gone. A block from the C API that is still live by then
/// keeps the pool, and its own memory, for good.
class pool {
public:
    /// `weir::pool("cuda:0", "limit=8GiB")`
    explicit pool(text device, text options = {}) {
        weir_pool *created = nullptr;
        check(weir_pool_create(device.c_str(), options.c_str(), &created));
        handle_.reset(created, weir_pool_destroy);
    }

    /// Uses a pool that C or Python owns, and that must outlive all that is made from this.
    static pool borrow(weir_pool *handle) {
        if (!handle) detail::refuse("cannot borrow a NULL pool");
        pool borrowed;
        borrowed.handle_.reset(handle, [](weir_pool *) {});
        return borrowed;
    }

    // Moving copies, so that no handle is ever empty. Containers rely on that of an allocator.
    pool(const pool &) = default;
    pool &operator=(const pool &) = default;

    weir_pool *get() const noexcept { return handle_.get(); }

    /// "cuda:N", "pinned:N", "host" or "virtual".
    std::string_view device() const {
        const char *name = "";
        check(weir_pool_device(get(), &name));
        return name;
    }

    [[nodiscard]] inline buffer allocate(std::size_t bytes, stream_ref stream = {}) const;
    /// Reports show the type and shape. Without a `tag`, it is charged to the thread's.
    [[nodiscard]] inline buffer allocate_tensor(weir_dtype dtype, std::vector<std::int64_t> shape,
                                                stream_ref stream = {}, text tag = {}) const;

    void attach_stream(stream_ref stream) const {
        check(weir_pool_attach_stream(get(), stream.exact()));
    }
    void detach_stream(stream_ref stream) const {
        check(weir_pool_detach_stream(get(), stream.exact()));
    }
    void trim(std::size_t keep_bytes = 0) const { check(weir_pool_trim(get(), keep_bytes)); }
    void set_limit(std::size_t bytes) const { check(weir_pool_set_limit(get(), bytes)); }
    void set_apart(text tag) const { check(weir_pool_set_apart(get(), tag.c_str())); }
    void sleep(text tag, weir_sleep_mode mode = WEIR_SLEEP_KEEP) const {
        check(weir_pool_sleep(get(), tag.c_str(), mode));
    }
    void wake(text tag) const { check(weir_pool_wake(get(), tag.c_str())); }
    void reset_peaks() const { check(weir_pool_reset_peaks(get())); }
    /// `nullptr` stops the log and flushes it.
    void log_to(text path) const { check(weir_pool_log_to(get(), path.c_str())); }

    std::size_t available() const {
        std::size_t bytes = 0;
        check(weir_pool_available(get(), &bytes));
        return bytes;
    }
    weir_stats stats() const {
        weir_stats figures{};
        check(weir_pool_stats(get(), &figures, sizeof figures));
        return figures;
    }
    weir_stats tag_stats(text tag) const {
        weir_stats figures{};
        check(weir_pool_tag_stats(get(), tag.c_str(), &figures, sizeof figures));
        return figures;
    }
    std::string report(weir_format format = WEIR_FORMAT_TEXT) const {
        return detail::report(weir_pool_report, get(), format);
    }

    friend bool operator==(const pool &a, const pool &b) noexcept { return a.get() == b.get(); }
    friend bool operator!=(const pool &a, const pool &b) noexcept { return !(a == b); }

private:
    pool() noexcept = default;

    std::shared_ptr<weir_pool> handle_;
};

/// Owns one block, uninitialised, and keeps its pool alive. It frees the block on its stream,
/// which must therefore outlive it. One that was moved from or reset is empty.
class buffer {
public:
    buffer() noexcept = default;
    buffer(buffer &&other) noexcept : state_(std::exchange(other.state_, {})) {}
    buffer &operator=(buffer &&other) noexcept {
        buffer old(std::move(other));
        std::swap(state_, old.state_);
        return *this;
    }
    ~buffer() { free_block(); }

    template <class T = void>
    T *data() const noexcept {
        return static_cast<T *>(state_.data);
    }
    /// In bytes.
    std::size_t size() const noexcept { return state_.bytes; }
    bool empty() const noexcept { return size() == 0; }
    /// A buffer of plain bytes is a `WEIR_UINT8` vector.
    weir_dtype dtype() const noexcept { return state_.dtype; }
    std::vector<std::int64_t> shape() const {
        return state_.shape.value_or(std::vector{static_cast<std::int64_t>(size())});
    }
    const weir::pool &pool() const {
        if (!state_.pool) detail::refuse("the buffer has no pool: it was moved from, or reset");
        return *state_.pool;
    }

    weir_stream stream() const noexcept { return state_.stream; }
    /// Frees on `next` instead, which the caller has ordered after the block's earlier use.
    void set_stream(stream_ref next) noexcept {
        state_.stream = next.get();
        state_.thread = std::this_thread::get_id();
    }
    /// Work on `other` uses the block too.
    void record_stream(stream_ref other) const {
        if (data()) check(weir_pool_record_stream(pool().get(), data(), other.exact()));
    }

    /// A second owner of the same block, which frees it on `on`.
    [[nodiscard]] buffer share(stream_ref on) const {
        buffer second = share();
        second.set_stream(on);
        return second;
    }
    [[nodiscard]] buffer share() const {
        state copy = state_;
        if (data()) check(weir_pool_retain(pool().get(), data()));
        return buffer(std::move(copy));
    }

    /// Frees now. Unlike the destructor it reports a failure, after which it still owns the block.
    void reset() {
        check(free_block());
        state_ = {};
    }

    /// The block as a DLPack tensor, which keeps the block and the pool alive until its deleter
    /// is called. See weir_dlpack_export for `free_stream`.
    [[nodiscard]] DLManagedTensorVersioned *to_dlpack(
        stream_ref free_stream = WEIR_STREAM_ANY) const {
        const std::vector<std::int64_t> extents = shape();
        auto owner = std::make_unique<weir::pool>(pool());
        const auto release = [](void *held) { delete static_cast<weir::pool *>(held); };
        DLManagedTensorVersioned *tensor = nullptr;
        check(weir_dlpack_export_owned(owner->get(), data(), dtype(), extents.data(),
                                       extents.size(), free_stream.exact(), release, owner.get(),
                                       &tensor));
        static_cast<void>(owner.release());
        return tensor;
    }

private:
    friend class weir::pool;
    friend class arena;
    friend class growing_buffer;

    struct state {
        std::optional<weir::pool> pool;
        void *data = nullptr;
        std::size_t bytes = 0;
        weir_stream stream = nullptr;
        std::thread::id thread;  // whose stream cudaStreamPerThread is
        weir_dtype dtype = WEIR_UINT8;
        std::optional<std::vector<std::int64_t>> shape;  // none: plain bytes need no malloc
    };

    explicit buffer(state &&owned) noexcept : state_(std::move(owned)) {}
    buffer(const weir::pool &from, stream_ref on) noexcept {
        state_.pool = from;
        set_stream(on);
    }

    weir_status free_block() const noexcept {
        if (!data()) return WEIR_OK;
        const bool out_of_reach = stream() == detail::per_thread_stream() &&
                                  state_.thread != std::this_thread::get_id();
        return weir_pool_free(state_.pool->get(), data(),
                              out_of_reach ? WEIR_STREAM_ANY : detail::exact(stream()));
    }

    state state_;
};

inline buffer pool::allocate(std::size_t bytes, stream_ref stream) const {
    buffer made(*this, stream);
    made.state_.bytes = bytes;
    check(weir_pool_alloc(get(), bytes, stream.exact(), &made.state_.data));
    return made;
}

inline buffer pool::allocate_tensor(weir_dtype dtype, std::vector<std::int64_t> shape,
                                    stream_ref stream, text tag) const {
    buffer made(*this, stream);
    check(weir_tensor_bytes(dtype, shape.data(), shape.size(), &made.state_.bytes));
    check(weir_pool_alloc_tensor(get(), tag.c_str(), dtype, shape.data(), shape.size(),
                                 stream.exact(), &made.state_.data));
    made.state_.dtype = dtype;
    made.state_.shape = std::move(shape);
    return made;
}

/// Charges what this thread allocates to `name` until the scope ends, then restores the last tag.
class tag {
public:
    [[nodiscard]] explicit tag(text name) : outer_(weir_tag_get()) {
        check(weir_tag_set(name.c_str()));
    }
    tag(const tag &) = delete;
    tag &operator=(const tag &) = delete;
    ~tag() { weir_tag_set(outer_.empty() ? nullptr : outer_.c_str()); }

private:
    std::string outer_;
};

/// Until the scope ends, a request that would fail first calls `bool make_room(const weir_oom &)`,
/// and is tried again on true. If `make_room` throws, the request fails as if it had said false.
/// A pool has one handler: this replaces any other, and leaves none behind.
template <class MakeRoom>
class oom_handler {
public:
    [[nodiscard]] oom_handler(const weir::pool &pool, MakeRoom make_room)
        : pool_(pool), make_room_(std::move(make_room)) {
        check(weir_pool_on_oom(pool_.get(), call, this));
    }
    oom_handler(const oom_handler &) = delete;
    oom_handler &operator=(const oom_handler &) = delete;
    ~oom_handler() { weir_pool_on_oom(pool_.get(), nullptr, nullptr); }

private:
    static bool call(weir_pool *, std::size_t, void *self) noexcept {
        try {
            weir_oom verdict{};
            check(weir_last_oom(&verdict, sizeof verdict));
            return static_cast<oom_handler *>(self)->make_room_(verdict);
        } catch (...) {
            return false;  // nothing may unwind through the library
        }
    }

    weir::pool pool_;
    MakeRoom make_room_;
};

}  // namespace weir

#endif
