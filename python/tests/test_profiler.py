import json

import pytest

import weir


def test_spans_nest_and_end_on_errors():
    profiler = weir.Profiler("host")

    @profiler.span("step/inner")
    def fail():
        raise RuntimeError

    for _ in range(3):
        with pytest.raises(RuntimeError), profiler.span("step"):
            fail()
    outer, inner = profiler.query("step"), profiler.query("step/inner")
    assert (outer.count, inner.count, profiler.query_prefix("step").count) == (3, 3, 6)
    assert outer.self_ns == outer.total_ns - inner.total_ns
    assert profiler.query_prefix().self_ns == outer.total_ns
    assert "step/inner" in profiler.report()
    events = json.loads(profiler.report("chrome_trace"))["traceEvents"]
    assert sum(event["name"] == "step" for event in events) == 3


def test_only_a_running_profiler_counts():
    profiler = weir.Profiler("host", start=False, memory="1MiB")

    @profiler.span("work")
    def work():
        pass

    work()
    with profiler:
        work()
    work()
    assert profiler.query("work").count == 1
    profiler.clear()
    with pytest.raises(weir.NotFoundError, match="work"):
        profiler.query("work")


@pytest.mark.isolated(gpu="driver")
def test_a_gpu_span_is_its_streams_time(sim):
    sim.enter(0)
    profiler, stream = weir.Profiler("cuda:0"), sim.stream()
    with profiler.span("kernel", stream):
        sim.write(stream, 0, 0, ns=2_000_000)
    assert profiler.query("kernel").total_ns == pytest.approx(2_000_000, abs=1000)
