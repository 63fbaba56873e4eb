// Streams, however the caller's libraries spell them.
#ifndef WEIR_STREAM_HPP
#define WEIR_STREAM_HPP

#include <cstdint>
#include <type_traits>
#include <utility>

#include "../weir.h"

namespace weir {
namespace detail {

inline weir_stream per_thread_stream() noexcept {
    return reinterpret_cast<weir_stream>(std::uintptr_t{2});  // cudaStreamPerThread
}

inline weir_stream exact(weir_stream handle) noexcept {
    return handle ? handle : reinterpret_cast<weir_stream>(std::uintptr_t{1});  // cudaStreamLegacy
}

template <class Stream>
inline constexpr bool converts_to_stream = std::is_convertible_v<const Stream &, weir_stream>;

}  // namespace detail

// A default template argument, so that files built either way each link to their own version.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define WEIR_PER_THREAD_ bool PerThread = true
#else
#define WEIR_PER_THREAD_ bool PerThread = false
#endif

/// A stream argument: a `cudaStream_t`, `WEIR_STREAM_ANY`, or a wrapper such as `cuda::stream_ref`
/// or `rmm::cuda_stream_view`. It owns nothing.
///
/// The null stream means what it means to the caller's kernel launches: the legacy stream or,
/// under `nvcc --default-stream per-thread`, the calling thread's.
class stream_ref {
public:
    template <WEIR_PER_THREAD_>
    stream_ref(weir_stream handle = nullptr) noexcept
        : handle_(PerThread && !handle ? detail::per_thread_stream() : handle) {}

    template <class Stream, WEIR_PER_THREAD_,
              std::enable_if_t<std::is_class_v<Stream> && detail::converts_to_stream<Stream>,
                               int> = 0>
    stream_ref(const Stream &stream) : stream_ref(static_cast<weir_stream>(stream)) {}

    template <class Stream, WEIR_PER_THREAD_,
              class Handle = decltype(std::declval<const Stream &>().get()),
              std::enable_if_t<std::is_same_v<Handle, weir_stream> &&
                                   !detail::converts_to_stream<Stream>,
                               int> = 0>
    stream_ref(const Stream &stream) : stream_ref(stream.get()) {}

    weir_stream get() const noexcept { return handle_; }
    /// For the C API, where NULL depends on how each file was built.
    weir_stream exact() const noexcept { return detail::exact(handle_); }

private:
    weir_stream handle_;
};

#undef WEIR_PER_THREAD_

}  // namespace weir

#endif
