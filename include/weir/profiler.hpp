// The profiler and its spans.
#ifndef WEIR_PROFILER_HPP
#define WEIR_PROFILER_HPP

#include <memory>
#include <string>
#include <utility>

#include "error.hpp"
#include "stream.hpp"

namespace weir {

/// A shared handle, as a pool is. It starts out stopped.
class profiler {
public:
    /// `weir::profiler("cuda:0", "memory=4MiB")`
    explicit profiler(text device, text options = {}) {
        weir_profiler *created = nullptr;
        check(weir_profiler_create(device.c_str(), options.c_str(), &created));
        handle_.reset(created, weir_profiler_destroy);
    }
    profiler(const profiler &) = default;
    profiler &operator=(const profiler &) = default;

    weir_profiler *get() const noexcept { return handle_.get(); }

    void start() const { check(weir_profiler_start(get())); }
    void stop() const { check(weir_profiler_stop(get())); }
    void clear() const { check(weir_profiler_clear(get())); }

    weir_timing query(text name) const {
        weir_timing timing{};
        check(weir_profiler_query(get(), name.c_str(), &timing, sizeof timing));
        return timing;
    }
    weir_timing query_prefix(text prefix) const {
        weir_timing timing{};
        check(weir_profiler_query_prefix(get(), prefix.c_str(), &timing, sizeof timing));
        return timing;
    }
    std::string report(weir_format format = WEIR_FORMAT_TEXT) const {
        return detail::report(weir_profiler_report, get(), format);
    }

private:
    std::shared_ptr<weir_profiler> handle_;
};

/// Times the work queued on `stream` until the scope ends, and keeps its profiler alive.
class span {
public:
    [[nodiscard]] span(const profiler &owner, text name, stream_ref stream = {})
        : profiler_(owner) {
        check(weir_profiler_begin(owner.get(), name.c_str(), stream.exact(), &id_));
    }
    span(span &&other) noexcept : profiler_(other.profiler_), id_(std::exchange(other.id_, 0)) {}
    span &operator=(span &&other) noexcept {
        span old(std::move(other));
        std::swap(profiler_, old.profiler_);
        std::swap(id_, old.id_);
        return *this;
    }
    ~span() { finish(); }

    /// Ends it early and, unlike the destructor, reports a failure. A second call does nothing.
    void end() { check(finish()); }

private:
    weir_status finish() noexcept {
        if (!id_) return WEIR_OK;
        return weir_profiler_end(profiler_.get(), std::exchange(id_, 0));
    }

    profiler profiler_;
    weir_span id_ = 0;
};

}  // namespace weir

#endif
