"""The instruments, tried on contenders and logs whose right results are known."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from bench.race.results import read, waits
from bench.race.targets import Target, over

BUILD = Path(os.environ.get("BUILD", "build")).resolve()
HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"
BLOCK = 4 << 20


def row(action, pointer=0x100, size=BLOCK, stream=0):
    return f"1,00:00:00.0,{action},{pointer:#x},{size},{stream:x}\n"


def turns(streams):
    """One block, taken and freed on each of the streams in turn."""
    return HEADER + "".join(row("allocate", stream=s) + row("free", stream=s) for s in streams)


def race(log, *options, reuse="block", contender=f"it={BUILD}/bench/tests/scripted.so"):
    """Returns the finished process, and the contender's result."""
    with tempfile.TemporaryDirectory(prefix="my traces ") as folder:
        Path(folder, "log.csv").write_bytes(log if isinstance(log, bytes) else log.encode())
        saved = Path(folder, "run.json")
        places = [f"--build={BUILD}/bench", f"--sim={BUILD}/simcuda", f"--save={saved}"]
        options = (f"--contenders={contender}", *options)
        done = subprocess.run(
            [sys.executable, "-m", "bench", "run", folder, *places, *options],
            env={**os.environ, "SCRIPTED_REUSE": reuse},
            capture_output=True,
            text=True,
            check=False,
        )
        (result,) = json.loads(saved.read_text())["traces"]["log"].values()
    return done, result


class Lag(unittest.TestCase):
    def lagging(self, log, reuse, lag=200):
        done, result = race(log, f"--lag={lag}", reuse=reuse)
        self.assertEqual(done.returncode, 0, done.stderr)
        return result["lag"]["roomy"]

    def test_polling_and_blocking_count_alike(self):
        polled, blocked = (
            self.lagging(turns([7, 8] * 5), reuse)["steady_waits"] for reuse in ("poll", "block")
        )
        self.assertEqual((polled["polled"], polled["blocked"]), (10, 0))
        self.assertEqual((blocked["polled"], blocked["blocked"]), (0, 10))
        self.assertEqual(polled["ops_waited"], blocked["ops_waited"])

    def test_one_look_is_no_wait_and_costs_memory(self):
        result = self.lagging(turns([7, 8] * 5), "glance")
        self.assertEqual(set(result["cold_waits"].values()), {0})
        self.assertEqual(result["cold_footprint"], 10)

    def test_a_block_is_busy_until_the_lag_has_passed_since_its_free(self):
        log = turns([7, 8] * 5)
        self.assertEqual(self.lagging(log, "poll", lag=1)["steady_waits"]["polled"], 0)
        self.assertEqual(self.lagging(log, "poll", lag=2)["steady_waits"]["polled"], 10)

    def test_unordered_reuse_fails_the_run(self):
        done, _ = race(turns([7, 8]), "--lag=200", reuse="blind")
        self.assertEqual(done.returncode, 1)
        self.assertIn("race", done.stderr)

    def test_reuse_on_the_stream_of_the_free_is_ordered(self):
        log = HEADER + row("allocate", stream=7) + row("free", stream=8)
        log += row("allocate", stream=8) + row("free", stream=7)
        self.assertEqual(self.lagging(log, "blind")["check"], "ok")


class Check(unittest.TestCase):
    def test_overlapping_blocks_fail_the_run(self):
        done, _ = race(HEADER + row("allocate") + row("allocate", 0x200), reuse="twice")
        self.assertEqual(done.returncode, 1)
        self.assertIn("live blocks overlap", done.stderr)

    def test_the_smallest_card_is_the_rounded_size(self):
        _, result = race(HEADER + row("allocate", size=5 << 20), "--tight", contender="raw")
        self.assertEqual(result["tight"]["smallest_ratio"], 1.2)
        self.assertTrue(result["tight"]["at_1.10"]["oom"])

    def test_a_failure_never_counts_as_a_target_held(self):
        self.assertIsNone(read(waits("roomy"), {"lag": {"roomy": {"oom": True}}}))
        crashed = {"trace": {"ours": {"error": "crash"}, "theirs": {}}}
        share = over(crashed, waits("roomy"), "ours", "theirs", sum)
        self.assertFalse(Target("waits", share, "<", 1).holds)
        self.assertFalse(Target("waits", 1, "<", 1).holds)
        self.assertTrue(Target("waits", 0.9, "<", 1).holds)
        self.assertFalse(Target("speed", 9.9, ">=", 10).holds)


class Logs(unittest.TestCase):
    CLEAN = HEADER + row("allocate") + row("allocate", 0x200, 512, 9) + row("free")

    def test_a_log_as_users_save_it_reads_as_the_clean_one(self):
        lines = self.CLEAN.splitlines()
        for name, log in {
            "gzipped": gzip.compress(self.CLEAN.encode()),
            "windows": "\ufeff" + self.CLEAN.replace("\n", "\r\n") + ",,,,,\r\n",
            "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in lines),
            "tagged": self.CLEAN.replace("\n", ',"a,b"\n'),
            "cut off": self.CLEAN + "1,00:00:00.0,alloc",
        }.items():
            with self.subTest(name):
                _, result = race(log, contender="raw")
                self.assertEqual((result["ops"], result["peak_live"]), (3, BLOCK + 512))

    def test_a_block_that_sleeps_or_is_resized_is_freed_and_made_again(self):
        log = self.CLEAN + row("sleep", 0x200, 512) + row("wake", 0x200, 512) + row("end", 0, 0)
        _, result = race(log + row("resize", 0x200, 2 * BLOCK), contender="raw")
        self.assertEqual((result["ops"], result["peak_live"]), (7, 2 * BLOCK))

    def test_a_bad_log_is_refused_with_its_line(self):
        for log, message in {
            "{}": "log.csv:1: the header",
            HEADER: "no allocations",
            self.CLEAN + row("allocate", size="4.2E+06"): "log.csv:5: Size",
            self.CLEAN + row("allocate", 0x200): "log.csv:5: the pointer is already live",
        }.items():
            with self.subTest(message):
                done, _ = race(log, contender="raw")
                self.assertEqual(done.returncode, 1)
                self.assertIn(message, done.stderr)
