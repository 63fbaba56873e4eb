// Measurements on a trace: footprint, driver calls, time, the smallest card, waits.
#include "json.hpp"
#include "modes.hpp"
#include "player.hpp"
#include "process.hpp"

namespace {

constexpr int kPasses = 3; // the first is cold, the last is the steady state

// Tight cards are sized in thousandths of the live peak above it.
constexpr std::pair<const char *, int> kTightCards[] = {{"at_1.05", 50}, {"at_1.10", 100}};

uint64_t tight_card(const Trace &trace, int64_t extra) {
    return trace.peak_live + uint64_t(double(trace.peak_live) * extra / 1000);
}

uint64_t roomy_card(const Trace &trace) { return std::max(kDefaultCard, 8 * trace.peak_live); }

std::string to_json(const Calls &calls) {
    Json json;
    for (const auto &[name, count] : calls) json.number(name, count);
    return json.str();
}

std::string to_json(const simcuda_waits &waits) {
    Json json;
    json.number("blocked", waits.blocked).number("polled", waits.polled);
    json.number("stalled_ops", waits.stalled_steps);
    return json.number("ops_waited", waits.steps_waited).str();
}

// The counted passes. With a lag they run kernels. Returns false if memory ran out.
bool count(Bench &bench, Player &player, const Trace &trace, uint64_t lag, Json &json) {
    Device &device = bench.device;
    auto play = [&](const std::vector<Op> &ops, int pass) {
        if (lag) return player.play_with_kernels(ops);
        return pass == 1 ? player.play_sampling_usage(ops) : player.play(ops);
    };
    json.number("capacity", device.capacity());

    uint64_t peak = 0;
    const char *fault = nullptr;
    for (int pass = 1; pass <= kPasses; ++pass) {
        if (lag) device.set_lag(lag);
        if (!play(trace.ops, pass)) {
            json.flag("oom", true).number("oom_pass", pass).text("check", fault ? fault : "ok");
            return false;
        }
        peak = std::max(peak, device.peak_physical());
        if (pass == 1 || pass == kPasses) {
            const std::string state = pass == 1 ? "cold_" : "steady_";
            json.number(state + "footprint", double(peak) / trace.peak_live);
            json.number(state + "peak_bytes", peak).raw(state + "calls", to_json(device.calls()));
            if (lag) json.raw(state + "waits", to_json(device.waits()));
        }
        if (!fault) fault = player.find_fault();
        play(trace.leftovers, pass);
        device.reset_counters();
    }
    json.flag("oom", false).text("check", fault ? fault : "ok");
    return true;
}

std::string on_card(const char *contender, const Trace &trace, uint64_t capacity, uint64_t lag) {
    return in_fresh_process([&] {
        Bench bench(contender, capacity);
        Player player(bench, trace);
        Json json;
        if (count(bench, player, trace, lag, json)) bench.close();
        return json.str();
    });
}

} // namespace

std::string timed(const char *contender, const Trace &trace, uint64_t capacity) {
    Json json;
    json.number("ops", trace.ops.size()).number("streams", trace.streams);
    json.number("skipped", trace.skipped).number("peak_live", trace.peak_live);
    Bench bench(contender, capacity ? capacity : roomy_card(trace));
    Player player(bench, trace);
    if (!count(bench, player, trace, 0, json)) return json.str();

    // Further passes, with nothing but the contender inside the clock.
    std::vector<double> samples;
    for (double spent = 0; samples.size() < 5 || (spent < 2e8 && samples.size() < 101);) {
        const double start = now_ns(bench.clock);
        if (!player.play(trace.ops))
            return json.number("oom_pass", kPasses + 1 + samples.size()).str();
        const double elapsed = now_ns(bench.clock) - start;
        samples.push_back(elapsed / trace.ops.size());
        spent += elapsed;
        player.play(trace.leftovers);
    }
    bench.close();
    return json.number("ns_per_op", median(samples)).number("timed_passes", samples.size()).str();
}

std::string tight(const char *contender, const Trace &trace) {
    std::string check; // of the last try that completed
    auto completes = [&](int64_t extra) {
        const std::string verdict = in_fresh_process([&] {
            Bench bench(contender, tight_card(trace, extra));
            Player player(bench, trace);
            if (!player.play(trace.ops)) return "oom";
            const char *fault = player.find_fault();
            return fault ? fault : "ok";
        });
        if (verdict != "oom") check = verdict;
        return verdict != "oom";
    };

    int64_t fails = -1, fits = 7;
    while (!completes(fits)) {
        if (tight_card(trace, fits) > std::max(kDefaultCard, 64 * trace.peak_live))
            throw std::runtime_error("no card is big enough");
        fails = fits;
        fits = 2 * fits + 1;
    }
    while (fits - fails > 1) {
        const int64_t middle = (fails + fits) / 2;
        (completes(middle) ? fits : fails) = middle;
    }

    Json json;
    json.number("smallest_card", tight_card(trace, fits));
    json.number("smallest_ratio", 1 + fits / 1000.0).text("check", check);
    for (auto [name, extra] : kTightCards)
        json.raw(name, on_card(contender, trace, tight_card(trace, extra), 0));
    return json.str();
}

std::string lagging(const char *contender, const Trace &trace, uint64_t lag) {
    Json json;
    json.raw("roomy", on_card(contender, trace, roomy_card(trace), lag));
    for (auto [name, extra] : kTightCards)
        json.raw(name, on_card(contender, trace, tight_card(trace, extra), lag));
    return json.str();
}
