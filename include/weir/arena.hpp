// Memory that graphs share.
#ifndef WEIR_ARENA_HPP
#define WEIR_ARENA_HPP

#include "pool.hpp"

namespace weir {

/// A shared handle, which keeps its pool alive. Graphs and buffers may outlive it.
class arena {
public:
    explicit arena(const weir::pool &from, text name = {}) : pool_(from) {
        weir_arena *created = nullptr;
        check(weir_arena_create(from.get(), name.c_str(), &created));
        handle_.reset(created, [from](weir_arena *gone) { weir_arena_destroy(gone); });
    }

    // Moving copies, so that no handle is ever empty.
    arena(const arena &) = default;
    arena &operator=(const arena &) = default;

    weir_arena *get() const noexcept { return handle_.get(); }
    const weir::pool &pool() const noexcept { return pool_; }

    /// From here on, what the capture on `stream` takes from the pool comes from this arena.
    void join(stream_ref stream) const {
        check(weir_pool_join_arena(pool_.get(), get(), stream.exact()));
    }

    [[nodiscard]] buffer allocate(std::size_t bytes, stream_ref stream = {}) const {
        buffer made(pool_, stream);
        made.state_.bytes = bytes;
        check(weir_arena_alloc(get(), bytes, stream.exact(), &made.state_.data));
        return made;
    }

    std::size_t size() const {
        std::size_t bytes = 0;
        check(weir_arena_size(get(), &bytes));
        return bytes;
    }

private:
    weir::pool pool_;
    std::shared_ptr<weir_arena> handle_;
};

}  // namespace weir

#endif
