// Weir's failures as PyTorch's exceptions.
#pragma once

#include <c10/util/Exception.h>

#include <cstdio>

#include "weir.h"

namespace weir_torch {

inline void check(weir_status status) { TORCH_CHECK(status == WEIR_OK, "weir: ", weir_last_error()); }

// Deleters cannot throw, and PyTorch's warnings may need an interpreter that is gone.
inline void report_leak() {
    std::fprintf(stderr, "weir: a tensor's memory was not freed: %s\n", weir_last_error());
}

// Python calls the entry points through ctypes, which no exception may cross.
template <typename Body> weir_status guard(Body body) noexcept {
    try {
        body();
        return WEIR_OK;
    } catch (const c10::Error &error) {
        return weir_last_error_set(WEIR_ERROR_WRONG_STATE, error.what_without_backtrace());
    } catch (const std::exception &error) {
        return weir_last_error_set(WEIR_ERROR_INTERNAL, error.what());
    }
}

} // namespace weir_torch
