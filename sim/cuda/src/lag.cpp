// A device that runs a number of steps behind the host, and the count of the host's waits for it.
// Lag only delays completion: order, and so every verdict of the race detector, is as without it.
#include <utility>

#include "sim.h"
using namespace sim;

// The latest step whose work has completed with nobody waiting for it.
static uint64_t due_step(const Lag &lag) { return lag.now - std::min(lag.now, lag.steps); }

static void complete_due_work() {
    uint64_t due = due_step(state().lag);
    for (auto &[id, line] : state().pending)
        while (!line->lagging.empty() && line->lagging.front().step <= due)
            line->lagging.pop_front();
    run_ready_work();
    state().progress.notify_all();
}

Epoch sim::begin_work(Stream &stream, uint64_t duration_ns) {
    Epoch epoch = begin_op(stream, duration_ns);
    if (const Lag &lag = state().lag; lag.steps)
        stream.line->lagging.push_back({epoch.tick, lag.now});
    return epoch;
}

void sim::catch_up(const Clock &work, uint64_t simcuda_waits::*kind) {
    uint64_t newest = 0;
    for (const Epoch &epoch : work.epochs()) {
        std::list<Lagging> &lagging = epoch.line->lagging;
        for (; !lagging.empty() && lagging.front().tick <= epoch.tick; lagging.pop_front())
            newest = std::max(newest, lagging.front().step);
    }
    if (!newest) return;
    Lag &lag = state().lag;
    lag.waits.*kind += 1;
    lag.waits.stalled_steps += std::exchange(lag.last_stalled, lag.now) != lag.now;
    uint64_t reached = std::max(lag.caught_up_to, due_step(lag));
    lag.caught_up_to = std::max(reached, newest);
    lag.waits.steps_waited += lag.caught_up_to - reached;
    run_ready_work();
}

CUresult sim::query(const Clock &work, uint64_t &refused_in) {
    uint64_t now = state().lag.now;
    if (refused_in == now) catch_up(work, &simcuda_waits::polled);
    if (!work.done()) {
        refused_in = now;
        return CUDA_ERROR_NOT_READY;
    }
    refused_in = 0;
    work.mark_seen();
    return CUDA_SUCCESS;
}

int simcuda_set_lag(uint64_t steps) {
    ENTER(Need::Control);
    if (state().forked) return CUDA_ERROR_NOT_INITIALIZED;
    state().lag.steps = steps;
    state().lag.waits = {};
    state().lag.last_stalled = 0;
    complete_due_work();
    return CUDA_SUCCESS;
}

int simcuda_step() {
    ENTER(Need::Control);
    if (state().forked) return CUDA_ERROR_NOT_INITIALIZED;
    state().lag.now++;
    complete_due_work();
    return CUDA_SUCCESS;
}

int simcuda_get_waits(simcuda_waits *out) {
    ENTER(Need::Control);
    REQUIRE(out);
    *out = state().lag.waits;
    return CUDA_SUCCESS;
}
