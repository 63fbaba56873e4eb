// The hot loops. Each returns the number of operations that it made.
#include <sched.h>

#include <barrier>
#include <mutex>
#include <span>

#include "bench.hpp"
#include "json.hpp"
#include "modes.hpp"
#include "process.hpp"

namespace {

constexpr int kRounds = 21, kLoopIterations = 5000;
constexpr double kRoundNs = 20e6;

void *must(void *block) {
    if (!block) throw std::runtime_error("out of memory in a microbenchmark");
    return block;
}

size_t pair_loop(Bench &bench, CUstream stream) {
    for (int i = 0; i < kLoopIterations; ++i)
        bench.free(must(bench.alloc(4096, stream)), 4096, stream);
    return 2 * kLoopIterations;
}

// Keeps 64 blocks of 256 B to 64 KiB live and replaces a random one each step.
size_t churn_loop(Bench &bench, CUstream stream) {
    struct Slot {
        void *block;
        size_t bytes;
    } slots[64] = {};
    uint64_t random = 1;
    for (int i = 0; i < kLoopIterations; ++i) {
        random = random * 6364136223846793005 + 1442695040888963407;
        Slot &slot = slots[random >> 58];
        if (slot.block) bench.free(slot.block, slot.bytes, stream);
        slot.bytes = size_t{256} << (random >> 32 & 0xffff) % 9;
        slot.block = must(bench.alloc(slot.bytes, stream));
    }
    for (Slot &slot : slots)
        if (slot.block) bench.free(slot.block, slot.bytes, stream);
    return 2 * kLoopIterations;
}

// Leaves the contender out: the driver's own cost for one cuEventRecord.
size_t event_loop(Bench &bench, CUstream stream) {
    static const CUevent event = bench.device.new_event();
    for (int i = 0; i < kLoopIterations; ++i) bench.device.record(event, stream);
    return kLoopIterations;
}

// Pins the calling thread to the nth processor that it may use, if there is one.
void pin_thread(int nth) {
    cpu_set_t allowed, chosen;
    CPU_ZERO(&chosen);
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &chosen);
    if (CPU_COUNT(&chosen)) sched_setaffinity(0, sizeof chosen, &chosen);
}

// Wall time per operation as one thread sees it, while `count` threads run `loop` on a
// stream each. Round 0 warms up. `busy_cores` falls short of `count` when the threads
// slept on a lock, or when other processes took their processors.
std::string time_loop(Bench &bench, size_t (*loop)(Bench &, CUstream), int count) {
    struct Round {
        double ops = 0, wall = 0, cpu = 0; // each summed over the threads
    } rounds[kRounds + 1];
    std::mutex rounds_lock;
    std::barrier gate(count, [&, round = 0]() mutable noexcept {
        if (round++ == 1) bench.device.reset_counters();
    });
    std::vector<std::jthread> threads;
    for (int t = 0; t < count; ++t) {
        threads.emplace_back([&, t, stream = bench.device.new_stream()] {
            if (count > 1) pin_thread(t);
            bench.device.bind_thread();
            for (Round &round : rounds) {
                gate.arrive_and_wait();
                const double cpu_start = now_ns(CLOCK_THREAD_CPUTIME_ID),
                             start = now_ns(CLOCK_MONOTONIC);
                double ops = 0, wall;
                do ops += loop(bench, stream);
                while ((wall = now_ns(CLOCK_MONOTONIC) - start) < kRoundNs);
                const double cpu = now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start;
                std::lock_guard guard(rounds_lock);
                round = {round.ops + ops, round.wall + wall, round.cpu + cpu};
            }
        });
    }
    threads.clear();

    std::vector<double> ns, busy;
    double ops = 0, calls = 0;
    for (const Round &round : std::span(rounds).subspan(1)) {
        ns.push_back(round.wall / round.ops);
        busy.push_back(count * round.cpu / round.wall);
        ops += round.ops;
    }
    for (const auto &[kind, made] : bench.device.calls()) calls += made;
    Json json;
    json.number("ns_per_op", median(ns)).number("busy_cores", median(busy));
    return json.number("calls_per_op", calls / ops).str();
}

} // namespace

std::string micro(const char *contender) {
    Json json;
    auto add = [&](const char *name, auto loop, int threads) {
        json.raw(name, in_fresh_process([&] {
                     Bench bench(contender, kDefaultCard);
                     return time_loop(bench, loop, threads);
                 }));
    };
    add("pair", pair_loop, 1);
    add("churn_1", churn_loop, 1);
    add("churn_2", churn_loop, 2);
    add("event_record", event_loop, 1);
    return json.str();
}
