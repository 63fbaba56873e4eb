// Measures one contender and prints one line of JSON.
#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <stdexcept>
#include <string_view>

#include "modes.hpp"

namespace {

constexpr char kUsage[] =
    "usage: replay CONTENDER.so TRACE [--capacity BYTES]  memory, driver calls, time, check\n"
    "       replay CONTENDER.so TRACE --tight             smallest card; calls at 1.05x, 1.10x\n"
    "       replay CONTENDER.so TRACE --lag N             waits for a device N operations behind\n"
    "       replay CONTENDER.so --micro                   hot loops";

uint64_t positive(std::string_view text) {
    uint64_t value = 0;
    auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error == std::errc{} && end == text.end() && value) return value;
    throw std::runtime_error(std::string(text) + " is not a positive whole number");
}

std::string dispatch(int argc, char **argv) {
    auto is = [&](int index, std::string_view word) { return argv[index] == word; };
    if (argc == 3 && is(2, "--micro")) return micro(argv[1]);
    if (argc == 3) return timed(argv[1], load_trace(argv[2]), 0);
    if (argc == 4 && is(3, "--tight")) return tight(argv[1], load_trace(argv[2]));
    if (argc == 5 && is(3, "--capacity"))
        return timed(argv[1], load_trace(argv[2]), positive(argv[4]));
    if (argc == 5 && is(3, "--lag"))
        return lagging(argv[1], load_trace(argv[2]), positive(argv[4]));
    throw std::runtime_error(std::string("bad arguments\n") + kUsage);
}

} // namespace

int main(int argc, char **argv) {
    int status = 0;
    try {
        puts(dispatch(argc, argv).c_str());
    } catch (const std::exception &error) {
        fprintf(stderr, "replay: %s\n", error.what());
        status = 1;
    }
    fflush(stdout);
    _exit(status); // blocks may still be live: skip the peers' destructors
}
