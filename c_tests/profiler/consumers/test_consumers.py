"""Has Prometheus and Perfetto read the reports that `make profiler-samples` wrote.

Usage: test_consumers.py SAMPLES PERFETTO_UI, with promtool and chromium on the path. It leaves
SAMPLES/trace.png, the picture in docs/profiler.md.
"""

import json
import math
import shutil
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playwright.sync_api import Page, Route, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

SAMPLES, PERFETTO_UI = map(Path, sys.argv[1:3])
DAY_NS = 86_400 * 10**9
NAMES = [
    'quote"',
    "back\\slash",
    "two\nlines",
    '"} 1\nevil{a="',
    "<img src=x onerror=alert(1)>",
    "✓ 😀",
    "\\xff",
    "\\x5cxff",
]
TOTAL_NS = {name: 1001 * number for number, name in enumerate(NAMES, 1)}
TOTAL_NS |= {"outer": sum(TOTAL_NS.values()), "first": 2002, "second": 2002}


def sample(name: str) -> str:
    return (SAMPLES / name).read_text(encoding="utf-8")


class Json(unittest.TestCase):
    def test_names_and_totals_come_back(self) -> None:
        spans = json.loads(sample("awkward.json"))["spans"]
        self.assertEqual({s["name"]: s["total_ns"] for s in spans}, TOTAL_NS | {"captured": 0})


class Prometheus(unittest.TestCase):
    def test_promtool_finds_no_fault(self) -> None:
        command = ["promtool", "check", "metrics"]
        for name in ("awkward.prom", "process.prom"):
            subprocess.run(command, input=sample(name), encoding="utf-8", check=True)

    def test_a_scrape_of_the_process_has_each_series_once(self) -> None:
        families = list(text_string_to_metric_families(sample("process.prom")))
        self.assertEqual(len({family.name for family in families}), len(families))
        series = [one for family in families for one in family.samples]
        self.assertEqual(len({(it.name, *it.labels.items()) for it in series}), len(series))
        tags = [
            (it.labels["tag"], it.value) for it in series if it.name == "weir_tag_allocated_bytes"
        ]
        self.assertEqual(tags, [(NAMES[3], 100), (NAMES[3], 200)])
        self.assertEqual(
            {it.labels["id"] for it in series if it.labels.get("name") == "first"}, {"0", "1"}
        )

    def test_the_official_parser_gives_back_names_and_figures(self) -> None:
        values = {
            (series.name.removeprefix("weir_profiler_"), series.labels["name"]): series.value
            for family in text_string_to_metric_families(sample("awkward.prom"))
            for series in family.samples
        }
        self.assertEqual({name for _, name in values}, {*TOTAL_NS, "captured"})
        for name, ns in TOTAL_NS.items():
            self.assertEqual(values["duration_seconds_sum", name], ns / 1e9)
            self.assertEqual(values["duration_seconds_count", name], 1)
        self.assertEqual(values["dropped_total", "captured"], 1)
        self.assertTrue(math.isnan(values["min_seconds", "captured"]))


class Perfetto(unittest.TestCase):
    """The UI and its trace processor, served from files. No request leaves the browser."""

    page: Page

    def open(self, trace: str) -> None:
        def serve(route: Route) -> None:
            url = urlsplit(route.request.url)
            path = PERFETTO_UI / (url.path.lstrip("/") or "index.html")
            if url.hostname == "perfetto.localhost" and path.is_file():
                route.fulfill(path=path)
            else:
                route.abort()

        playwright = self.enterContext(sync_playwright())
        flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        self.page = browser.new_page(viewport={"width": 1200, "height": 640}, offline=True)
        self.page.set_default_timeout(120_000)
        self.page.route("**/*", serve)
        self.page.add_init_script("delete Navigator.prototype.serviceWorker")
        self.page.add_init_script("localStorage.setItem('cookieAck', 'true')")
        self.page.goto("http://perfetto.localhost/#!/viewer")
        self.page.set_input_files("input.trace_file", SAMPLES / trace)
        self.page.wait_for_function("window.app?.trace && !app.isLoadingTrace")
        errors = "select name, value from stats where value > 0 and severity != 'info'"
        self.assertEqual(self.query(errors), [])

    def query(self, sql: str) -> list[list[Any]]:
        rows: list[list[Any]] = self.page.evaluate(
            """async sql => {
                const result = await app.trace.engine.query(sql), rows = [];
                const plain = value => typeof value == "bigint" ? Number(value) : value;
                for (const row = result.iter({}); row.valid(); row.next())
                    rows.push(result.columns().map(column => plain(row.get(column))));
                return rows;
            }""",
            sql,
        )
        return rows

    def test_names_times_tracks_and_counters_arrive(self) -> None:
        self.open("awkward.trace.json")
        inner = self.query("select name, dur from slice where depth = 1 order by ts")
        for name, (shown, ns) in zip(NAMES, inner, strict=True):
            # This version of Perfetto undoes JSON's escapes only in a string that has a quote.
            self.assertIn(shown, [name, json.dumps(name)[1:-1]])
            self.assertEqual(ns, TOTAL_NS[name])

        (first, stream), (second, lane) = self.query(
            "select ts, thread.name from slice join thread_track on track_id = thread_track.id"
            " join thread using (utid) where slice.name in ('first', 'second') order by ts"
        )
        self.assertAlmostEqual(first / DAY_NS, 30, places=4)
        self.assertAlmostEqual(second - first, 1001, delta=1)
        self.assertEqual(lane, f"{stream}, overlapping")

        grown = self.query(
            "select name, min(ts), value from counter join counter_track"
            " on track_id = counter_track.id where value > 0 group by name order by name"
        )
        at = TOTAL_NS["outer"]
        self.assertEqual(
            grown, [["memory allocated_bytes", at, 3 << 30], ["memory reserved_bytes", at, 5 << 30]]
        )

    def test_a_real_run_is_drawn(self) -> None:
        self.open("pipeline.trace.json")
        nested = "select count(*) from slice where name in ('matmul', 'gradient') and depth = 2"
        self.assertEqual(self.query(nested), [[18]])
        self.page.evaluate(
            """() => {
                if (app.sidebar.visible) app.sidebar.toggleVisibility();
                app.trace.workspace.flatTracks.forEach(track => track.expand());
                raf.scheduleFullRedraw();
                return waitForPerfettoIdle();
            }"""
        )
        tracks = {"x": 0.0, "y": 114.0, "width": 1200.0, "height": 242.0}
        self.page.screenshot(path=SAMPLES / "trace.png", clip=tracks)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
