#include <optional>

#include "support.hpp"

TEST(a_span_ends_once_however_its_scope_ends) {
    const weir::profiler profiler("host");
    { const weir::span stopped(profiler, "step"); }
    profiler.start();
    try {
        const weir::span unwound(profiler, "step");
        throw 1;
    } catch (int) {
    }
    {
        weir::span early(profiler, "step");
        early.end();
        early.end();
        CHECK_EQ(profiler.query("step").count, 2);

        weir::span first(profiler, "step");
        weir::span moved = std::move(first);
        CHECK_EQ(profiler.query("step").count, 2);
        moved = weir::span(profiler, "step/next");
        CHECK_EQ(profiler.query("step").count, 3);
    }
    CHECK_STR(weir_last_error(), "");
    profiler.stop();
    { const weir::span stopped(profiler, "step"); }
    CHECK_EQ(profiler.query_prefix("step").count, 4);
    CHECK_HAS(profiler.report().c_str(), "step/next");
    CHECK_HAS(profiler.report(WEIR_FORMAT_CHROME_TRACE).c_str(), "traceEvents");
    profiler.clear();
    THROWS(profiler.query("step"), NOT_FOUND, "step");
}

SIM_TEST(a_span_times_its_stream) {
    const weir::profiler profiler("cuda:0");
    const CUstream stream = new_stream();
    profiler.start();
    {
        const weir::span span(profiler, "solve", stream);
        CU(sim.kernel(stream, "solve", 2000000, 0, 0));
        CU(sim.kernel(new_stream(), "elsewhere", 9000000, 0, 0));
    }
    CHECK_IN(profiler.query("solve").total_ns, 1999000, 2001000);
    THROWS(weir::span(profiler, "solve", WEIR_STREAM_ANY), INVALID_ARGUMENT, "");
}

SIM_TEST(a_span_keeps_its_profiler_alive) {
    std::optional<weir::profiler> profiler(std::in_place, "cuda:0");
    profiler->start();
    weir::span span(*profiler, "last");
    profiler.reset();
    CHECK_GE(sim_stats().live_events, 1);
    span.end();
}
