// Device 0 of whichever libcuda.so.1 the loader finds: the simulator or a real driver.
// Loaded at run time, so that a process can fork before it has any driver state.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "simcuda.h"
#include "src/abi.h"

// Declared for their types alone, so that no CUDA header is needed.
#define FUNCTION(name, parameters) extern "C" CUresult name parameters;
#include "src/functions.def"
#undef FUNCTION

#define LOOKUP(library, name) reinterpret_cast<decltype(&name)>(find_symbol(library, #name))
// Calls a function of the driver, which must succeed.
#define DRIVER(name, ...) \
    do { \
        static const auto function = LOOKUP(driver_, name); \
        if (int result = function(__VA_ARGS__)) \
            throw std::runtime_error(#name " returned " + std::to_string(result)); \
    } while (0)

inline void *open_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) throw std::runtime_error(dlerror());
    return library;
}

inline void *find_symbol(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol) throw std::runtime_error(std::string("missing symbol ") + name);
    return symbol;
}

// Driver calls by kind. No call is in two kinds, and kinds with no calls are left out.
using Calls = std::vector<std::pair<const char *, uint64_t>>;

class Device {
public:
    // A real card keeps its own size.
    explicit Device(uint64_t capacity) {
        if (simulated_) DRIVER(simcuda_set_capacity, 0, capacity);
        CUdevice device;
        DRIVER(cuInit, 0);
        DRIVER(cuDeviceGet, &device, 0);
        DRIVER(cuDevicePrimaryCtxRetain, &context_, device);
        bind_thread();
        DRIVER(cuMemGetInfo_v2, &free_at_start_, &capacity_);
    }

    bool simulated() const { return simulated_; }
    uint64_t capacity() const { return capacity_; }

    void bind_thread() { DRIVER(cuCtxSetCurrent, context_); }

    CUstream new_stream() {
        CUstream stream;
        DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        return stream;
    }

    CUevent new_event() {
        CUevent event;
        DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
        return event;
    }

    void record(CUevent event, CUstream stream) { DRIVER(cuEventRecord, event, stream); }
    void wait(CUstream stream, CUevent event) { DRIVER(cuStreamWaitEvent, stream, event, 0); }

    void reset_counters() {
        if (simulated_) DRIVER(simcuda_reset_stats, 0);
        sampled_peak_ = 0;
    }

    // A real driver keeps no peak, so it is asked after every allocation.
    void sample_usage() {
        if (simulated_) return;
        size_t free, total;
        DRIVER(cuMemGetInfo_v2, &free, &total);
        sampled_peak_ = std::max(sampled_peak_, free_at_start_ - std::min(free, free_at_start_));
    }

    uint64_t peak_physical() const {
        return simulated_ ? stats().peak_physical_bytes : sampled_peak_;
    }

    Calls calls() const {
        if (!simulated_) return {};
        const simcuda_calls c = stats().calls;
        Calls calls = {
            {"mem_alloc", c.mem_alloc},
            {"mem_free", c.mem_free},
            {"address_reserve", c.address_reserve},
            {"create", c.create},
            {"map", c.map},
            {"set_access", c.set_access},
            {"unmap", c.unmap},
            {"release", c.release},
            {"sync", c.sync - c.mem_free},
            {"event_create", c.event_create},
            {"event_record", c.event_record},
            {"event_query", c.event_query},
            {"stream_wait", c.stream_wait},
            {"stream_get_id", c.stream_get_id},
            {"capture_query", c.capture_query},
            {"ctx_switch", c.ctx_switch},
            {"mem_get_info", c.mem_get_info},
        };
        uint64_t other = c.total;
        for (const auto &[kind, count] : calls) other -= count;
        calls.emplace_back("other", other);
        std::erase_if(calls, [](const auto &entry) { return entry.second == 0; });
        return calls;
    }

    // The simulator's last complaint about a race or a misuse of the driver API; empty if none.
    std::string violation() const {
        return simulated_ ? LOOKUP(driver_, simcuda_last_violation)() : "";
    }

    // The rest needs the simulator.

    // Also restarts the counts of waits.
    void set_lag(uint64_t operations) { DRIVER(simcuda_set_lag, operations); }
    void step() { DRIVER(simcuda_step); }

    // A stand-in kernel writes the whole block.
    void use(void *block, uint64_t bytes, CUstream stream, const char *name) {
        DRIVER(simcuda_kernel, stream, name, 1, reinterpret_cast<uintptr_t>(block), bytes);
    }

    simcuda_waits waits() const {
        simcuda_waits waits;
        DRIVER(simcuda_get_waits, &waits);
        return waits;
    }

private:
    simcuda_stats stats() const {
        simcuda_stats stats;
        DRIVER(simcuda_get_stats, 0, &stats);
        return stats;
    }

    void *driver_ = open_library("libcuda.so.1");
    bool simulated_ = dlsym(driver_, "simcuda_get_stats");
    CUcontext context_;
    size_t capacity_, free_at_start_, sampled_peak_ = 0;
};
