// The C suite's harness declares the driver's types itself, which clashes with CUDA's headers.
#pragma once

#include <cstdio>
#include <cstdlib>

#define EXPECT(condition)                                                         \
    do {                                                                          \
        if (!(condition)) {                                                       \
            std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            std::_Exit(EXIT_FAILURE);                                             \
        }                                                                         \
    } while (false)

template <class Exception, class Call>
bool throws(Call call) {
    try {
        call();
    } catch (const Exception &) {
        return true;
    }
    return false;
}

inline constexpr std::size_t MiB = std::size_t{1} << 20;
