// A pool behind the allocator interfaces of the standard library, Thrust, RMM and CCCL.
// Each keeps its pool alive, and refuses a pool whose memory its users could not touch.
#ifndef WEIR_ALLOCATORS_HPP
#define WEIR_ALLOCATORS_HPP

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory_resource>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>

#include "error.hpp"
#include "pool.hpp"
#include "stream.hpp"

namespace weir {

/// Of every block.
inline constexpr std::size_t block_alignment = 256;
/// Of those of "cuda" and "pinned" pools.
inline constexpr std::size_t gpu_block_alignment = 512;

namespace detail {

inline const pool &require(const pool &given, const char *user,
                           std::initializer_list<std::string_view> kinds) {
    const std::string_view device = given.device();
    std::string wanted;
    for (std::string_view kind : kinds) {
        if (kind == device.substr(0, device.find(':'))) return given;
        wanted.append(wanted.empty() ? "\"" : " or \"").append(kind).append("\"");
    }
    refuse(std::string(user) + " needs a " + wanted + " pool, not \"" + std::string(device) + '"');
}

template <class BadAlloc = std::bad_alloc>
void *allocate(const pool &from, std::size_t bytes, stream_ref stream) {
    void *block = nullptr;
    // These interfaces' own allocators wait for queued work, however long it takes.
    const weir_status status =
        weir_pool_alloc_with(from.get(), bytes, stream.exact(), WEIR_ALLOC_PATIENT, &block);
    // To an allocator's callers an impossible size is one more bad_alloc, not a misuse.
    if (status != WEIR_OK && bytes > PTRDIFF_MAX) throw std::bad_array_new_length();
    check<BadAlloc>(status);
    return block;
}

inline bool is_power_of_two(std::size_t n) noexcept { return n != 0 && (n & (n - 1)) == 0; }

}  // namespace detail

/// For `std::pmr` containers, on a "host" or "pinned" pool. Any alignment is honoured.
/// A freed pinned block waits for the copies on every stream, or on `stream` if that is named.
class memory_resource final : public std::pmr::memory_resource {
public:
    explicit memory_resource(const weir::pool &from, stream_ref stream = WEIR_STREAM_ANY)
        : pool_(detail::require(from, "weir::memory_resource", {"host", "pinned"})),
          stream_(stream) {}

    const weir::pool &pool() const noexcept { return pool_; }

private:
    void *do_allocate(std::size_t bytes, std::size_t alignment) override {
        if (!detail::is_power_of_two(alignment)) detail::refuse("alignment is not a power of two");
        // pmr never returns null, even for 0 bytes.
        if (alignment <= block_alignment) {
            return detail::allocate(pool_, std::max<std::size_t>(bytes, 1), stream_);
        }
        if (bytes > SIZE_MAX - alignment) throw std::bad_array_new_length();
        // Skip at least 256 bytes, and keep the block's address in the last of them.
        void *block = detail::allocate(pool_, bytes + alignment, stream_);
        const std::size_t skip = alignment - reinterpret_cast<std::uintptr_t>(block) % alignment;
        char *aligned = static_cast<char *>(block) + skip;
        std::memcpy(aligned - sizeof block, &block, sizeof block);
        return aligned;
    }

    void do_deallocate(void *ptr, std::size_t, std::size_t alignment) override {
        void *block = ptr;
        if (alignment > block_alignment) {
            std::memcpy(&block, static_cast<char *>(ptr) - sizeof block, sizeof block);
        }
        weir_pool_free(pool_.get(), block, stream_.exact());
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override {
        return this == &other;
    }

    weir::pool pool_;
    stream_ref stream_;
};

/// For Thrust's containers and scratch space: `weir::thrust_allocator<float, thrust::device_ptr>`.
///
/// By default its memory is safe on every stream, as with Thrust's own allocator. Naming `stream`
/// is faster, and right if all the work on the memory is queued there.
template <class T, template <class> class Pointer>
class thrust_allocator {
public:
    using value_type = T;
    using pointer = Pointer<T>;
    using const_pointer = Pointer<const T>;
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    // Memory must go back to the pool that it came from.
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    template <class U>
    struct rebind {
        using other = thrust_allocator<U, Pointer>;
    };

    // A "host" pool serves Thrust's CPU back ends.
    thrust_allocator(const weir::pool &from, stream_ref on = WEIR_STREAM_ANY)
        : pool_(detail::require(from, "weir::thrust_allocator", {"cuda", "pinned", "host"})),
          stream_(on) {}
    template <class U>
    thrust_allocator(const thrust_allocator<U, Pointer> &other) noexcept
        : pool_(other.pool()), stream_(other.stream()) {}

    [[nodiscard]] pointer allocate(size_type count) const {
        static_assert(alignof(T) <= block_alignment, "Weir aligns blocks to 256 bytes");
        if (count > max_size()) throw std::bad_array_new_length();
        return pointer(static_cast<T *>(detail::allocate(pool_, count * sizeof(T), stream_)));
    }
    void deallocate(pointer ptr, size_type) const noexcept {
        weir_pool_free(pool_.get(), ptr.get(), stream_.exact());
    }
    size_type max_size() const noexcept { return PTRDIFF_MAX / sizeof(T); }

    const weir::pool &pool() const noexcept { return pool_; }
    stream_ref stream() const noexcept { return stream_; }

    template <class U>
    bool operator==(const thrust_allocator<U, Pointer> &other) const noexcept {
        return pool_ == other.pool() && stream_.get() == other.stream().get();
    }
    template <class U>
    bool operator!=(const thrust_allocator<U, Pointer> &other) const noexcept {
        return !(*this == other);
    }

private:
    weir::pool pool_;
    stream_ref stream_;
};

namespace detail {

/// CCCL's `cuda::mr::resource` concept, but for the properties.
template <class BadAlloc>
class stream_resource {
public:
    [[nodiscard]] void *allocate(stream_ref stream, std::size_t bytes,
                                 std::size_t alignment = block_alignment) const {
        if (!is_power_of_two(alignment) || alignment > gpu_block_alignment) {
            refuse("cannot align to " + std::to_string(alignment) +
                   " bytes: ask for a power of two up to 512, or use an aligning adaptor");
        }
        return detail::allocate<BadAlloc>(pool_, bytes, stream);
    }
    void deallocate(stream_ref stream, void *ptr, std::size_t,
                    std::size_t = block_alignment) const noexcept {
        weir_pool_free(pool_.get(), ptr, stream.exact());
    }
    [[nodiscard]] void *allocate_sync(std::size_t bytes,
                                      std::size_t alignment = block_alignment) const {
        return allocate(WEIR_STREAM_ANY, bytes, alignment);
    }
    void deallocate_sync(void *ptr, std::size_t bytes,
                         std::size_t alignment = block_alignment) const noexcept {
        deallocate(WEIR_STREAM_ANY, ptr, bytes, alignment);
    }

    const weir::pool &pool() const noexcept { return pool_; }

    friend bool operator==(const stream_resource &a, const stream_resource &b) noexcept {
        return a.pool_ == b.pool_;
    }
    friend bool operator!=(const stream_resource &a, const stream_resource &b) noexcept {
        return !(a == b);
    }

protected:
    explicit stream_resource(const weir::pool &from) noexcept : pool_(from) {}

private:
    weir::pool pool_;
};

// A class contains its own name. That identifies CCCL's property tags, which cannot be declared
// here because their namespace changes with CCCL's version.
template <class Property>
using if_device_accessible = std::void_t<struct Property::device_accessible>;
template <class Property>
using if_host_accessible = std::void_t<struct Property::host_accessible>;

}  // namespace detail

/// A "cuda" or "pinned" pool as a device-accessible resource for RMM and CCCL. When it runs out,
/// it throws a `weir::out_of_memory` that is also a `BadAlloc`: name `rmm::out_of_memory` there
/// for RMM's adaptors, which catch that.
template <class BadAlloc = std::bad_alloc>
class device_resource : public detail::stream_resource<BadAlloc> {
public:
    explicit device_resource(const weir::pool &from)
        : detail::stream_resource<BadAlloc>(
              detail::require(from, "weir::device_resource", {"cuda", "pinned"})) {}

    template <class Property, class = detail::if_device_accessible<Property>>
    friend constexpr void get_property(const device_resource &, Property) noexcept {}
};

/// The same for a "pinned" pool, which is host-accessible as well.
template <class BadAlloc = std::bad_alloc>
class pinned_resource : public device_resource<BadAlloc> {
public:
    explicit pinned_resource(const weir::pool &from)
        : device_resource<BadAlloc>(detail::require(from, "weir::pinned_resource", {"pinned"})) {}

    template <class Property, class = detail::if_host_accessible<Property>>
    friend constexpr void get_property(const pinned_resource &, Property) noexcept {}
};

}  // namespace weir

#endif
