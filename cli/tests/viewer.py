"""Opens a pool's snapshot in PyTorch's memory viewer, in headless Chromium.

Usage: viewer.py LIBWEIR FOLDER. FOLDER has MemoryViz.js and d3.min.js, and gets the screenshots.
"""

import base64
import ctypes
import json
import pickle
import shutil
import sys
import unittest
from pathlib import Path

from playwright.sync_api import sync_playwright

LIBRARY, FOLDER = ctypes.CDLL(sys.argv[1]), Path(sys.argv[2]).resolve()
MIB = 1 << 20
FORMAT_TORCH_SNAPSHOT, FLOAT16 = 4, 2
# The viewer imports d3 and its parts from the web. One bundle has them all.
D3_MODULE = """
export const {axisLeft, brushX, format, scaleLinear, select, zoom, zoomIdentity} = d3;
export const event = new Proxy({}, {get: (_, key) => d3.event[key]});"""
PAGE = """<!DOCTYPE html><body><script src="d3.min.js"></script><script type="module">
import {add_local_files} from "./MemoryViz.js"; window.load = add_local_files;</script>"""


def snapshot(tensors):
    """Of a virtual pool that holds these (tag, shape), with a hole after the first."""
    pool, hole, block = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert LIBRARY.weir_pool_create(b"virtual", None, ctypes.byref(pool)) == 0
    for at, (tag, shape) in enumerate(tensors):
        sizes, rank = (ctypes.c_int64 * len(shape))(*shape), len(shape)
        arguments = pool, tag.encode(), FLOAT16, sizes, ctypes.c_size_t(rank), None
        assert LIBRARY.weir_pool_alloc_tensor(*arguments, ctypes.byref(block)) == 0
        if at == 0:
            size = ctypes.c_size_t(20 * MIB)
            assert LIBRARY.weir_pool_alloc(pool, size, None, ctypes.byref(hole)) == 0
    assert LIBRARY.weir_pool_free(pool, hole, None) == 0
    text = ctypes.c_char_p()
    assert LIBRARY.weir_pool_report(pool, FORMAT_TORCH_SNAPSHOT, ctypes.byref(text)) == 0
    return json.loads(text.value)


def serve(route):
    name = route.request.url.rsplit("/", 1)[1]
    if name == "index.html":
        route.fulfill(body=PAGE, content_type="text/html")
    elif name.endswith(".js"):
        route.fulfill(path=FOLDER / name)
    else:
        headers = {"Access-Control-Allow-Origin": "*"}
        route.fulfill(body=D3_MODULE, content_type="text/javascript", headers=headers)


class InViewer(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        cls.browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        )

    def open(self, tensors):
        page, errors = self.browser.new_page(viewport={"width": 1200, "height": 800}), []
        self.addCleanup(self.assertEqual, errors, [])
        page.on("pageerror", lambda error: errors.append(error.message))
        page.route("**", serve)
        page.goto("http://localhost/index.html")
        # This release of the viewer reads only pickles. Later ones parse JSON to the same objects.
        content = pickle.dumps(snapshot(tensors), 4)
        content = base64.b64encode(content + bytes(-len(content) % 3)).decode()
        files = [{"name": "pool", "base64": content}]
        page.evaluate("files => load(files, 'Active Memory Timeline')", files)
        return page

    def test_blocks_are_drawn_by_tag_and_by_address(self):
        layers = [("model/layers", [4096, 1024]), ("cache/kv", [8, 512, 1024])] * 4
        page = self.open([("model/embedding", [32000, 1024]), *layers, ("", [MIB])])
        legend = page.locator("svg text[font-family]").all_text_contents()
        tags = ["model/embedding", "cache/kv", "model/layers", "(untagged)", "unknown"]
        self.assertEqual(legend, tags)
        shapes = page.locator("svg").first.locator("polygon")
        # The last shape is the viewer's own, for blocks below its level of detail.
        heights = shapes.evaluate_all("all => all.slice(0, -1).map(e => e.getBBox().height)")
        self.assertAlmostEqual(heights[0] / sum(heights), 62.5 / 128.5, delta=0.001)
        shapes.first.hover()
        self.assertIn("model/embedding", page.locator("pre").text_content())
        self.assertIn("float16 [32000, 1024]", page.locator("pre").text_content())
        page.screenshot(path=FOLDER / "timeline.png")

        page.locator("select").nth(1).select_option("Allocator State History")
        page.get_by_text(f"({257 * MIB // 2} bytes) allocated").wait_for()
        page.screenshot(path=FOLDER / "state.png")
        blocks = page.locator("svg:visible > g > g").nth(1).locator("rect")
        self.assertEqual(blocks.count(), 10)

    def test_more_tags_than_colours_and_more_blocks_than_events(self):
        page = self.open([(f"<b>{at % 40}", [1 + at % 40, 256]) for at in range(10_040)])
        legend = page.locator("svg text[font-family]").all_text_contents()
        self.assertEqual(legend, [f"<b>{at}" for at in range(39, 30, -1)] + ["unknown"])
        self.assertEqual(page.locator("input").get_attribute("max"), "10040")

    def test_an_empty_pool_opens(self):
        self.assertEqual(self.open([]).locator("input").get_attribute("max"), "0")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
