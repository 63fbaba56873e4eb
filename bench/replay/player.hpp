// Plays a trace through a contender, and judges the addresses that it hands out.
#pragma once

#include <cstdio>
#include <map>

#include "bench.hpp"
#include "trace.hpp"

class Player {
public:
    Player(Bench &bench, const Trace &trace)
        : bench_(bench), trace_(trace), pointers_(trace.blocks), streams_(1) {
        while (streams_.size() < trace.streams) streams_.push_back(bench.device.new_stream());
    }

    // Each play returns false if the contender ran out of memory.
    bool play(const std::vector<Op> &ops, auto before_free, auto after) {
        const auto alloc = bench_.alloc;
        const auto free = bench_.free;
        void **const pointers = pointers_.data();
        const CUstream *const streams = streams_.data();
        for (const Op &op : ops) {
            if (op.is_free) {
                before_free(op);
                free(pointers[op.block], op.bytes, streams[op.stream]);
            } else if (!(pointers[op.block] = alloc(op.bytes, streams[op.stream]))) {
                return false;
            }
            after(op);
        }
        return true;
    }

    bool play(const std::vector<Op> &ops) { return play(ops, nothing, nothing); }

    bool play_sampling_usage(const std::vector<Op> &ops) {
        return play(ops, nothing, [&](const Op &op) {
            if (!op.is_free) bench_.device.sample_usage();
        });
    }

    // A kernel writes each block after its allocation and another just before its free, so the
    // block is busy for as long as a program may keep it busy. Both run on the stream that
    // allocated it, the only one that PyTorch's allocator orders reuse after. One step passes
    // between any two calls of the contender.
    bool play_with_kernels(const std::vector<Op> &ops) {
        Device &device = bench_.device;
        homes_.resize(trace_.blocks);
        if (!handover_) handover_ = device.new_event();
        auto last_use = [&](const Op &op) {
            device.use(pointers_[op.block], op.bytes, homes_[op.block], "last use");
            if (streams_[op.stream] == homes_[op.block]) return;
            device.record(handover_, homes_[op.block]);
            device.wait(streams_[op.stream], handover_);
        };
        return play(ops, last_use, [&](const Op &op) {
            if (!op.is_free) {
                homes_[op.block] = streams_[op.stream];
                device.use(pointers_[op.block], op.bytes, homes_[op.block], "first use");
            }
            device.step();
        });
    }

    // Judges the last complete pass. Null if all is well.
    const char *find_fault() const {
        if (const std::string violation = bench_.device.violation(); !violation.empty()) {
            fprintf(stderr, "replay: %s\n", violation.c_str());
            return "the simulator found a race or a misuse of the driver";
        }
        std::map<uintptr_t, uintptr_t> live; // start -> end
        for (const Op &op : trace_.ops) {
            const auto start = reinterpret_cast<uintptr_t>(pointers_[op.block]);
            if (op.is_free) {
                live.erase(start);
                continue;
            }
            if (start % 256) return "misaligned block";
            const auto above = live.lower_bound(start);
            if ((above != live.end() && above->first < start + op.bytes) ||
                (above != live.begin() && std::prev(above)->second > start))
                return "live blocks overlap";
            live.emplace_hint(above, start, start + op.bytes);
        }
        return nullptr;
    }

private:
    static constexpr auto nothing = [](const Op &) {};

    Bench &bench_;
    const Trace &trace_;
    std::vector<void *> pointers_;
    std::vector<CUstream> streams_, homes_; // by the trace's stream; by block
    CUevent handover_ = nullptr;
};
