import asyncio
import copy
import csv
import dataclasses
import gc
import json
import os
import pickle
import re
import sys
import threading

import pytest
from support import ROOT, MiB, environment, python, run

import weir


def test_statistics_follow_the_blocks():
    pool = weir.Pool("host", limit="64MiB")
    first, second = pool.empty((1000, 3), "float64"), pool.empty(5, "int4")
    del first
    stats = pool.stats()
    assert (stats.allocated_bytes, stats.peak_allocated_bytes) == (second.nbytes, 24003)
    assert (stats.live_blocks, stats.alloc_count, stats.free_count) == (1, 2, 1)
    assert stats.limit_bytes == 64 * MiB
    assert 0 < stats.reserved_bytes <= stats.peak_reserved_bytes
    pool.reset_peaks()
    assert pool.stats().peak_allocated_bytes == 3
    del second
    pool.trim()
    assert pool.stats().reserved_bytes == 0


@pytest.mark.parametrize(
    ("record", "struct"),
    [(weir.Stats, "weir_stats"), (weir.Verdict, "weir_oom"), (weir.Timing, "weir_timing")],
)
def test_records_have_the_fields_of_the_header(record, struct):
    header = re.sub(r"/\*.*?\*/|//[^\n]*", "", (ROOT / "include/weir.h").read_text(), flags=re.S)
    body = re.search(rf"\{{([^{{}}]*)\}} {struct};", header)[1]
    assert re.findall(r"(\w+)[,;]", body) == [field.name for field in dataclasses.fields(record)]
    assert set(re.findall(r"(\w+) \w+[,;]", body)) <= {"uint64_t", "weir_oom_cause"}


def test_out_of_memory_carries_the_verdict_and_leaves_the_pool_usable():
    pool = weir.Pool("host", limit="16MiB")
    index = pool.empty(12 * MiB, "uint8", tag="index")
    with pytest.raises(MemoryError, match="index") as caught:
        pool.empty(8 * MiB, "uint8")
    verdict = caught.value.verdict
    assert verdict == weir.last_oom()
    assert verdict.cause is weir.Cause.POOL_LIMIT
    assert (verdict.requested_bytes, verdict.allocated_bytes) == (8 * MiB, index.nbytes)

    sent = pickle.loads(pickle.dumps(caught.value))
    assert (type(sent), str(sent), sent.verdict) == (caught.type, str(caught.value), verdict)

    pool.set_limit(verdict.limit_bytes + verdict.shortfall_bytes)
    assert pool.empty(8 * MiB, "uint8").ptr


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("1.5 GiB", 3 * 2**29), (4096, 4096), (2e9, 2 * 10**9), (0, 0), (None, weir.NO_LIMIT)],
)
def test_limits_are_text_or_bytes(limit, expected):
    assert weir.Pool("host", limit=limit).stats().limit_bytes == expected
    pool = weir.Pool("host", limit="8MiB")
    pool.set_limit(limit)
    assert pool.stats().limit_bytes == expected


@pytest.mark.parametrize("limit", ["2G", 0.8, 80, -1, True, "", float("nan")])
def test_a_doubtful_limit_is_refused_wherever_it_is_given(limit):
    with pytest.raises(ValueError, match="limit"):
        weir.Pool("host", limit=limit)
    with pytest.raises(ValueError, match=r"refused|empty"):
        weir.Pool("host").set_limit(limit)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda _: weir.Pool("host", limt="1GiB"), ValueError, "limt"),
        (lambda _: weir.Pool("host", name="a,limit=0"), ValueError, "comma"),
        (lambda _: weir.Pool("host\0x"), ValueError, "NUL"),
        (lambda _: weir.Pool("tpu"), ValueError, "tpu"),
        (lambda _: weir.Pool(0), TypeError, "str"),
        (lambda pool: pool.alloc(-1), ValueError, "nbytes"),
        (lambda pool: pool.alloc(2**64 + 8), ValueError, "nbytes"),
        (lambda pool: pool.alloc(1.5), TypeError, "float"),
        (lambda pool: pool.alloc(8, "default"), TypeError, "__cuda_stream__"),
        (lambda pool: pool.free(4096), ValueError, "block"),
        (lambda pool: pool.empty(2**64 + 1), ValueError, "dimension"),
        (lambda pool: pool.empty((2, -1)), ValueError, "negative"),
        (lambda pool: pool.empty(1, "float128"), ValueError, "float128"),
        (lambda pool: pool.empty(2, 3), TypeError, "one argument"),
        (lambda pool: pool.report("chrome_trace"), ValueError, "prometheus, torch_snapshot"),
        (lambda _: weir.tag(len), TypeError, "a tag must be a str"),
        (lambda pool: pool.tag_stats("never"), KeyError, "never"),
        (lambda pool: pool.report("yaml"), ValueError, "yaml"),
        (lambda pool: pool.log_to("/dev/null/log.csv"), OSError, "log.csv"),
        (lambda pool: pool.on_oom(3), TypeError, "callable"),
        (copy.copy, TypeError, "copied"),
        (lambda pool: pickle.dumps(pool.empty(1)), TypeError, "pickled"),
    ],
)
def test_bad_input_names_its_cause_and_takes_nothing(call, error, words):
    pool = weir.Pool("host")
    with pytest.raises(error, match=words):
        call(pool)
    gc.collect()
    assert pool.stats().live_blocks == 0


def test_a_limit_below_the_live_blocks_is_refused():
    pool = weir.Pool("host")
    block = pool.alloc(8 * MiB)
    with pytest.raises(weir.WrongStateError):
        pool.set_limit("2MiB")
    pool.retain(block)
    pool.free(block)
    assert pool.stats().live_blocks == 1
    pool.free(block)
    pool.set_limit("2MiB")
    assert pool.available() == 2 * MiB


def test_without_a_driver_a_gpu_is_unavailable():
    done = python("import weir; print(weir.gpu_count()); weir.Pool('cuda')", status=1)
    assert done.stdout == "0\n"
    assert "weir.UnavailableError" in done.stderr


def test_tags_nest_survive_errors_and_belong_to_their_thread():
    pool, elsewhere = weir.Pool("host"), []

    @weir.tag("model/kv")
    def fail():
        raise RuntimeError(pool.empty(100, "uint8"))

    with weir.tag("model"):
        with pytest.raises(RuntimeError) as caught:
            fail()
        with weir.tag(None):
            untagged = pool.empty(1, "uint8")
        weights = pool.empty(20, "uint8")
        thread = threading.Thread(target=lambda: elsewhere.append(weir.current_tag()))
        thread.start()
        thread.join()
    assert (weir.current_tag(), elsewhere) == ("", [""])
    assert pool.tag_stats("model/kv").allocated_bytes == caught.value.args[0].nbytes
    assert pool.tag_stats("model").allocated_bytes == 100 + weights.nbytes
    assert pool.stats().allocated_bytes == 120 + untagged.nbytes


def test_tags_follow_tasks_and_the_threads_that_they_call():
    pool = weir.Pool("host", limit="64MiB")

    async def request(name, size):
        with weir.tag(name):
            await asyncio.sleep(0)
            blocks = [pool.empty(size, "uint8"), await asyncio.to_thread(pool.empty, size, "uint8")]
            blocks += await asyncio.create_task(untagged(size))
            return weir.current_tag(), blocks

    async def untagged(size):
        await asyncio.sleep(0)
        return [pool.empty(size, "uint8")]

    async def serve():
        return await asyncio.gather(request("a", 1), request("b", 10), untagged(100))

    with weir.tag("server"):
        served = asyncio.run(serve())
        assert weir.current_tag() == "server"
    assert [served[0][0], served[1][0], weir.current_tag()] == ["a", "b", ""]
    assert [pool.tag_stats(tag).allocated_bytes for tag in ("a", "b", "server")] == [3, 30, 100]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_leaves_its_whole_log(method, tmp_path):
    (script := tmp_path / "workers.py").write_text(f"""
import multiprocessing, weir
def work():
    global pool
    pool = weir.Pool("host", limit="8MiB")
    for _ in range(20000):
        pool.free(pool.alloc(100))
if __name__ == "__main__":
    multiprocessing.get_context({method!r}).Process(target=work).start()
""")
    run([sys.executable, script], environment(WEIR_LOG_DIR=tmp_path))
    assert sum(log.read_text().count(",allocate,") for log in tmp_path.glob("*.csv")) == 20000


def test_a_tag_that_would_do_nothing_objects():
    def generator():
        yield

    async def coroutine():
        pass

    for function in (generator, coroutine):
        with pytest.raises(TypeError, match="`with` block inside"):
            weir.tag("late")(function)
    with pytest.warns(RuntimeWarning, match="does nothing") as warned:
        weir.tag("dropped")
    assert warned[0].filename == __file__


def test_a_tag_may_be_reused_but_not_within_itself():
    tag = weir.tag("step")
    for _ in range(2):
        with tag:
            with pytest.raises(weir.WrongStateError, match="open already"), tag:
                pass
            assert weir.current_tag() == "step"
        assert weir.current_tag() == ""


def test_reports_and_logs_keep_users_text(tmp_path):
    pool, tag = weir.Pool("host", name="größe"), 'naïve "層", <b>'
    pool.log_to(tmp_path / "log é.csv")
    tensor = pool.empty((3, 5), tag=tag)
    pool.log_to(None)
    assert "größe" in pool.report()
    assert json.dumps(tag) in json.dumps(json.loads(pool.report("json")))
    assert "# TYPE" in pool.report("prometheus")
    assert json.loads(pool.report("torch_snapshot"))["segments"]
    with (tmp_path / "log é.csv").open(encoding="utf-8", newline="") as log:
        rows = [(row["Size"], row["Tag"]) for row in csv.DictReader(log) if row["Size"] == "60"]
    assert rows == [(str(tensor.nbytes), tag)]


def test_device_figures_include_accounted_memory():
    gc.collect()
    before = weir.device_stats("host").allocated_bytes
    weir.device_account("host", 100, 200)
    assert weir.device_stats("host").allocated_bytes == before + 100
    weir.device_account("host", -100, -200)
    weir.device_reset_peaks("host")
    assert weir.device_stats("host").peak_allocated_bytes == before


def test_a_handler_makes_room():
    pool, asked = weir.Pool("host", limit="8MiB"), []
    cache = [pool.empty(6 * MiB, "uint8")]

    def evict(nbytes):
        asked.append(nbytes)
        cache.clear()
        return True

    pool.on_oom(evict)
    kept = pool.empty(7 * MiB, "uint8")
    assert (asked, pool.stats().oom_count) == ([kept.nbytes], 0)
    pool.on_oom(None)
    with pytest.raises(MemoryError):
        pool.empty(7 * MiB, "uint8")
    assert len(asked) == 1


def test_a_handler_that_raises_fails_the_request(capsys):
    pool = weir.Pool("host", limit=0)
    pool.on_oom(lambda _: 1 / 0)
    with pytest.raises(MemoryError):
        pool.empty(1)
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_pool_in_a_cycle_outlives_the_finalizers_beside_it():
    class Holder:
        def __del__(self):
            seen.append(self.pool.stats().live_blocks)
            self.pool.free(self.block)

    gc.collect()
    before, seen, holder = weir.device_stats("host").reserved_bytes, [], Holder()
    holder.pool, holder.cycle = weir.Pool("host"), holder
    holder.pool.on_oom(lambda _, holder=holder: holder.pool.trim())
    holder.block = holder.pool.alloc(MiB)
    del holder
    gc.collect()
    assert seen == [1]
    assert weir.device_stats("host").reserved_bytes == before


@pytest.mark.isolated
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_beside_busy_threads():
    pool, stop = weir.Pool("host"), threading.Event()
    inherited = pool.empty(10)

    def churn():
        while not stop.is_set():
            pool.empty(1000)

    thread = threading.Thread(target=churn)
    thread.start()
    statuses = []
    for _ in range(30):
        if (child := os.fork()) == 0:
            del inherited
            os._exit(0 if pool.empty(MiB).ptr else 1)
        statuses.append(os.waitpid(child, 0)[1])
    stop.set()
    thread.join()
    assert statuses == [0] * 30


@pytest.mark.isolated(gpu="driver", SIMCUDA_NO_VMM=1)
def test_a_driver_that_cannot_map_gets_no_context_on_other_gpus(sim):
    for pool in (weir.Pool("cuda:1"), weir.shared_pool("cuda:1")):
        assert pool.empty(1).ptr
        assert "plain" in pool.report()
        assert sim.contexts(0) == 0
    with pytest.raises(weir.UnavailableError):
        weir.Pool("cuda:1", backend="mapped")


@pytest.mark.isolated(gpu="driver")
def test_raw_blocks_follow_their_streams(sim):
    class Stream:
        def __init__(self):
            self.handle = sim.stream()

        def __cuda_stream__(self):
            return 0, self.handle

    sim.enter(1)
    pool, main, side = weir.Pool("cuda"), Stream(), Stream()
    assert pool.device == "cuda:1"
    for _ in range(3):
        block = pool.alloc(MiB, main)
        pool.record_stream(block, side)
        sim.hold(side.handle)
        sim.write(side.handle, block, MiB // 2)
        sim.write(main.handle, block + MiB // 2, MiB // 2)
        pool.free(block, main)
        other = pool.alloc(MiB, main.handle)
        sim.write(main.handle, other, MiB)
        sim.finish()
        pool.free(other, main)
    del pool
    assert (sim.stat("physical_bytes"), sim.contexts(0)) == (0, 0)


def test_an_arena_keeps_its_memory_until_it_and_its_blocks_are_gone():
    pool = weir.Pool("host", limit="64MiB")
    arena = weir.Arena(pool, "scratch")
    block = arena.alloc(4 * 2**20)
    pool.free(block)
    pool.trim()
    assert arena.size() == pool.stats().reserved_bytes == 4 * 2**20
    with pytest.raises(weir.WrongStateError, match="not capturing"):
        arena.join(None)
    arena.claim(block, 1000)
    del arena
    pool.free(block)
    pool.trim()
    assert pool.stats().reserved_bytes == 0
