// A device with a contender loaded on it, and the clock that times them.
#pragma once

#include <time.h>

#include <thread>

#include "contender.h"
#include "device.hpp"

constexpr uint64_t kDefaultCard = 80ull << 30;

inline double now_ns(clockid_t clock) {
    timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

inline double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
}

// At most one per process.
struct Bench {
    Device device;
    decltype(&contender_alloc) alloc;
    decltype(&contender_free) free;
    decltype(&contender_close) close;
    // The simulator never blocks, so CPU time is the cost without the noise of other processes.
    // A real driver does block.
    clockid_t clock = device.simulated() ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;

    Bench(const char *path, uint64_t capacity) : device(capacity) {
        // glibc's locks skip their atomics until a second thread has existed. A real CUDA process
        // always has one.
        std::thread([] {}).join();
        void *library = open_library(path);
        alloc = LOOKUP(library, contender_alloc);
        free = LOOKUP(library, contender_free);
        close = LOOKUP(library, contender_close);
        device.reset_counters();
        if (LOOKUP(library, contender_open)(0)) throw std::runtime_error("contender_open failed");
    }
};
