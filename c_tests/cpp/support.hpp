// The C suite's harness, for C++ tests.
#pragma once

#include <weir.hpp>

#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {
#include "../harness.h"
}

/// `statement` throws a weir::error with WEIR_ERROR_<code> and a message that contains `part`.
#define THROWS(statement, code, part)                  \
    try {                                              \
        static_cast<void>(statement);                  \
        FAIL("%s did not throw", #statement);          \
    } catch (const weir::error &thrown) {              \
        CHECK_EQ(thrown.status(), WEIR_ERROR_##code);  \
        CHECK_HAS(thrown.what(), part);                \
    }

/// `statement` throws something that a handler for `Exception` catches.
#define THROWS_A(statement, Exception)        \
    try {                                     \
        static_cast<void>(statement);         \
        FAIL("%s did not throw", #statement); \
    } catch (const Exception &) {             \
    }

/// A pool on the test's backend.
inline weir::pool make_pool(const std::string &options = "") {
    const char *separator = *backend->options && !options.empty() ? "," : "";
    return weir::pool(backend->device, backend->options + (separator + options));
}

/// The simulator reports a race if this is not ordered after the bytes' earlier use.
inline void write_on(weir_stream stream, const void *block, std::size_t bytes) {
    CU(sim.kernel(stream, "write", 1, ADDRESS(block), bytes));
}

/// CCCL's stream_ref, as far as Weir relies on it.
struct wrapped_stream {
    weir_stream get() const { return handle; }
    weir_stream handle;
};
