"""Opens reports in headless Chromium, and tries what needs Python's pickles or a terminal.

Usage: browser.py WEIR FOLDER. FOLDER gets the pages and report.png, the manual's picture.
"""

import contextlib
import itertools
import json
import os
import pickle
import pty
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from playwright.sync_api import sync_playwright

WEIR, FOLDER = sys.argv[1], Path(sys.argv[2]).resolve()
MIB = 1 << 20
HEADER = "Thread,Time,Action,Pointer,Size,Stream,Tag,Source,Reuse,Graph,Arena,Notes"


def training_log():
    """A made-up job: six steps of a 24-layer transformer, on sequences of changing length."""
    rows, pointers = [HEADER], itertools.count(256, 256)

    def write(action, pointer, size, tag):
        micros = len(rows) * 1900
        time = f"09:30:{micros // 10**6:02}.{micros % 10**6:06}"
        rows.append(f"1,{time},{action},{pointer:#x},{size},0,{tag}")
        return pointer, size, tag

    def take(tag, *sizes):
        return [write("allocate", next(pointers), size, tag) for size in sizes]

    def free(blocks):
        for block in blocks:
            write("free", *block)

    layer = [27 * MIB, 9 * MIB, 36 * MIB, 36 * MIB]
    take("model/embedding", 294 * MIB)
    take("model/layers", *layer * 24)
    for step, length in enumerate([640, 768, 512, 1024, 704, 896]):
        hidden, scores, saved = 4 * length * 1536 * 4, 4 * 12 * length * length * 2, []
        for _ in range(24):
            scratch = take("scratch", scores)
            blocks = take("activations/attention", 3 * hidden, scores)
            free(scratch)
            saved.append(blocks + take("activations/mlp", hidden, 4 * hidden))
        free(take("logits", *[4 * length * 50257 * 4] * 2))
        gradients = []
        while saved:
            scratch = take("scratch", 4 * hidden, scores)
            gradients += take("gradients", *layer)
            free(scratch + saved.pop())
        if step == 0:
            take("optimizer/momentum", *layer * 24)
            take("optimizer/variance", *layer * 24)
        free(gradients)
    return "\n".join(rows).encode() + b"\n"


def leaky_log():
    """Steps that each keep their output, and then a failure."""
    rows = [
        HEADER,
        f"1,,allocate,0x10,{900 * MIB},0,,load (job.py:8),,,,device=cuda:0 limit={2048 * MIB}",
    ]
    for step in range(1, 42):
        rows += [
            f"1,,allocate,0x20,{400 * MIB},0,,forward (net.py:12)",
            f"1,,allocate,{step << 8:#x},{18 * MIB},0,,train (job.py:31)",
            f"1,,free,0x20,{400 * MIB},0",
        ]
    notes = f"cause=pool_limit refused_at={2048 * MIB} others=0"
    rows.append(f"1,,allocate failure,0x0,{420 * MIB},0,,forward (net.py:12),,,,{notes}")
    return "\n".join(rows).encode() + b"\n"


def snapshot(function):
    """As PyTorch builds one: events share their frames, which Python's pickler memoizes."""
    frames = [{"filename": "/job/net.py", "line": line, "name": function} for line in range(300)]
    base = 0x7F00_0000_0000
    trace = [{"action": "segment_alloc", "addr": base, "size": 900 * MIB}]
    for at in range(300):
        event = {"action": "alloc", "addr": base + at * MIB, "size": MIB, "time_us": 10**15 + at}
        trace.append(event | {"frames": frames[at % 3 :]})
    segment = {"device": 0, "address": base, "total_size": 900 * MIB, "segment_pool_id": (0, 0)}
    extras = {"settings": [0.5, None, True, -1, 1 << 80, (1, 2, 3, 4)]}
    return {"segments": [segment | {"blocks": []}], "device_traces": [trace]} | extras


def weir(*arguments, content, status=0):
    run = subprocess.run([WEIR, *arguments, "-"], input=content, capture_output=True, check=False)
    assert run.returncode == status, run.stderr
    return run.stdout


class InBrowser(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        cls.browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        )

    def open(self, name, content, *options, status=0):
        trace, path = FOLDER / name, FOLDER / f"{name}.html"
        trace.write_bytes(content)
        command = [WEIR, "report", trace, "-o", path, *options]
        run = subprocess.run(command, capture_output=True, check=False)
        self.assertEqual(run.returncode, status, run.stderr)
        page = self.browser.new_page(viewport={"width": 1200, "height": 800})
        events = []
        for kind in ["request", "dialog", "console", "pageerror"]:
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(path.as_uri())
        self.assertEqual(events, [path.as_uri()], "the page loads nothing and logs nothing")
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 1200)
        return page

    def test_the_page_draws_what_fit_says(self):
        page = self.open("train.csv", training_log())
        page.screenshot(path=FOLDER / "report.png", full_page=True)
        answer = json.loads(weir("fit", "--json", content=training_log()))
        names = page.locator("#holders bdi").all_text_contents()
        self.assertEqual(names, [holder["name"] for holder in answer["holders"]])

        def box(selector):
            return page.eval_on_selector(selector, "e => e.getBoundingClientRect().toJSON()")

        allocated, reserved = box("path.band"), box(".reserved-area")
        replayed = json.loads(weir("replay", "--json", content=training_log()))
        ratio = replayed["peak_reserved_bytes"] / replayed["peak_allocated_bytes"]
        self.assertGreater(allocated["height"], 150)
        self.assertAlmostEqual(reserved["height"] / allocated["height"], ratio, delta=0.01)
        where = (box(".marker")["x"] - allocated["x"]) / allocated["width"]
        self.assertAlmostEqual(where, answer["peak_operation"] / answer["operations"], delta=0.01)

        def drawn_width(rank):
            outlines = page.eval_on_selector_all(
                f"#map .c{rank}", "all => all.map(e => e.getAttribute('d')).join('')"
            )
            return sum(float(part.split("v")[0]) for part in outlines.split("h")[1:])

        scale = drawn_width(0) / answer["holders"][0]["bytes"]
        for rank, holder in enumerate(answer["holders"][:8]):
            self.assertAlmostEqual(drawn_width(rank) / holder["bytes"] / scale, 1, delta=0.08)

    def test_frames_stay_text(self):
        name = "</title></svg><img src=x onerror=alert(1)><script>alert(2)</script>&lt;" + "W" * 300
        page = self.open("<b>.pickle", pickle.dumps(snapshot(name), 4))
        self.assertEqual(page.locator("h1").text_content(), "<b>.pickle")
        self.assertEqual(page.locator("#holders bdi").first.text_content(), f"{name} (net.py:0)")
        self.assertEqual(page.locator("img, script, b").count(), 0)
        self.assertIn("900.00 MiB", page.locator("#figures").text_content())
        self.assertGreater(page.eval_on_selector("path.recorded", "e => e.getBBox().width"), 900)

    def test_a_failure_shows_its_verdict(self):
        page = self.open("small.csv", training_log(), "--capacity", "12GiB", status=1)
        page.screenshot(path=FOLDER / "failure.png", full_page=True)
        self.assertIn("does not fit", page.locator("#verdict").text_content())

    def test_a_run_that_leaked_and_died_shows_the_line_and_the_failure(self):
        page = self.open("leaky.csv", leaky_log(), status=1)
        page.screenshot(path=FOLDER / "leaky.png", full_page=True)
        self.assertEqual(page.locator("circle.failed").count(), 1)
        self.assertRegex(page.locator("body").text_content(), r"Leaks.*train \(job.py:31\)")


class Elsewhere(unittest.TestCase):
    def test_every_binary_protocol_of_python_is_read(self):
        for protocol in range(2, 6):
            content = pickle.dumps(snapshot("f"), protocol)
            answer = json.loads(weir("fit", "--json", content=content))
            self.assertEqual(answer["peak_allocated_bytes"], 300 * MIB)
            self.assertEqual([holder["blocks"] for holder in answer["holders"]], [100] * 3)

    def test_a_terminal_gets_a_progress_bar(self):
        trace = FOLDER / "progress.csv"
        trace.write_bytes(training_log())
        ours, theirs = pty.openpty()
        command, shown = [WEIR, "replay", "--json", trace], b""
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=theirs, env={"TERM": "xterm"}
        ) as run:
            os.close(theirs)
            # Reading fails once the command has closed its end.
            with contextlib.suppress(OSError):
                while piece := os.read(ours, 4096):
                    shown += piece
            self.assertTrue(json.load(run.stdout)["fits"])
        os.close(ours)
        self.assertRegex(shown.decode(), r"Reading .* \d+%")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    unittest.main(argv=sys.argv[:1])
