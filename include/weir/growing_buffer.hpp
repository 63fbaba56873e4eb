// A buffer that grows and shrinks in place.
#ifndef WEIR_GROWING_BUFFER_HPP
#define WEIR_GROWING_BUFFER_HPP

#include "pool.hpp"

namespace weir {

/// Owns addresses, with memory only where it is committed. All its calls are in the order of its
/// stream, which must outlive it.
class growing_buffer {
public:
    growing_buffer(const weir::pool &from, std::size_t capacity, stream_ref stream = {})
        : block_(from, stream) {
        block_.state_.bytes = capacity;
        check(weir_pool_reserve(from.get(), capacity, &block_.state_.data));
    }

    template <class T = void>
    T *data() const noexcept {
        return block_.data<T>();
    }
    std::size_t capacity() const noexcept { return block_.size(); }
    std::size_t committed() const {
        weir_block found{};
        if (data()) check(weir_block_query(data(), &found, sizeof found));
        return static_cast<std::size_t>(found.bytes);
    }
    /// The caller has ordered `next` after the earlier use.
    void set_stream(stream_ref next) noexcept { block_.set_stream(next); }

    void resize(std::size_t bytes) { check(weir_pool_resize(pool(), data(), bytes, stream())); }
    void commit(std::size_t offset, std::size_t bytes) {
        check(weir_pool_commit(pool(), data(), offset, bytes, stream()));
    }
    void decommit(std::size_t offset, std::size_t bytes) {
        check(weir_pool_decommit(pool(), data(), offset, bytes, stream()));
    }

private:
    weir_pool *pool() const { return block_.pool().get(); }
    weir_stream stream() const { return detail::exact(block_.stream()); }

    buffer block_;
};

}  // namespace weir

#endif
