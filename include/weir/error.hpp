// Failed calls as exceptions.
#ifndef WEIR_ERROR_HPP
#define WEIR_ERROR_HPP

#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "../weir.h"

namespace weir {

/// Every failure. What is thrown is also a `std::runtime_error` or, for want of memory, a
/// `std::bad_alloc`. This class derives from neither, so that `std::exception` stays unambiguous.
class error {
public:
    virtual ~error() = default;
    virtual const char *what() const noexcept = 0;
    virtual weir_status status() const noexcept = 0;
};

/// A request that did not fit. `what()` names the cause, the largest holders and a remedy.
class out_of_memory : public error {
public:
    weir_status status() const noexcept final { return WEIR_ERROR_OUT_OF_MEMORY; }
    virtual const weir_oom &verdict() const noexcept = 0;
};

namespace detail {

class failure final : public std::runtime_error, public error {
public:
    failure(weir_status code, const std::string &message)
        : std::runtime_error(message), status_(code) {}
    const char *what() const noexcept override { return std::runtime_error::what(); }
    weir_status status() const noexcept override { return status_; }

private:
    weir_status status_;
};

template <class BadAlloc>
class exhausted final : public BadAlloc, public out_of_memory {
public:
    explicit exhausted(const char *message) : BadAlloc(base(message)), message_(message) {
        weir_last_oom(&verdict_, sizeof verdict_);
    }
    const char *what() const noexcept override { return message_.what(); }
    const weir_oom &verdict() const noexcept override { return verdict_; }

private:
    static BadAlloc base([[maybe_unused]] const char *message) {
        if constexpr (std::is_constructible_v<BadAlloc, const char *>) {
            return BadAlloc(message);
        } else {
            return BadAlloc();
        }
    }

    std::runtime_error message_;  // a string whose copy cannot throw
    weir_oom verdict_{};
};

[[noreturn]] inline void refuse(const std::string &why) {
    throw failure(WEIR_ERROR_INVALID_ARGUMENT, why);
}

}  // namespace detail

/// Throws if a C call failed on this thread: `weir::check(weir_device_reset_peaks("cuda:0"))`.
template <class BadAlloc = std::bad_alloc>
void check(weir_status status) {
    if (status == WEIR_OK) return;
    if (status == WEIR_ERROR_OUT_OF_MEMORY) throw detail::exhausted<BadAlloc>(weir_last_error());
    throw detail::failure(status, weir_last_error());
}

/// A string argument: a literal, a `std::string`, or `nullptr` where weir.h allows NULL.
/// Like `std::string_view` it owns nothing.
class text {
public:
    text(const char *chars = nullptr) noexcept : chars_(chars) {}
    text(const std::string &string) : chars_(string.c_str()) {
        // C would stop there, and drop a "limit=" that came after it.
        if (string.find('\0') != std::string::npos) detail::refuse("a string has a NUL inside it");
    }
    const char *c_str() const noexcept { return chars_; }

private:
    const char *chars_;
};

namespace detail {

template <class Report, class Handle>
std::string report(Report write, Handle *handle, weir_format format) {
    char *chars = nullptr;
    check(write(handle, format, &chars));
    return std::unique_ptr<char, void (*)(char *)>(chars, weir_string_free).get();
}

}  // namespace detail
}  // namespace weir

#endif
