"""Write the run that `make bench` saved into docs/performance.md, its chart and the targets."""

import argparse
import json
import re
import sys
from pathlib import Path

from ..race.results import measured, problems
from .chart import draw
from .summary import recorded_blocks, targets_block

BENCH = Path(__file__).resolve().parent.parent
DOCS = BENCH.parent / "docs"


def fill(page: str, name: str, text: str) -> str:
    """Replace what stands between the block's two marks."""
    start, end = f"<!-- figures: {name} -->", "<!-- end -->"
    block = re.compile(f"{start}.*?{end}", re.DOTALL)
    page, found = block.subn(lambda _: f"{start}\n\n{text}\n\n{end}", page)
    if found != 1:
        sys.exit(f"publish: the page needs exactly one block called {name!r}")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.publish", description=__doc__)
    parser.add_argument("results", type=Path)
    run = json.loads(parser.parse_args().results.read_text())
    recorded = json.loads((BENCH / "traces/manifest.json").read_text())
    whole = all(measured(run["traces"], mode) for mode in ("tight", "lag")) and "c10" in run
    if not (whole and run["micro"] and run["growth"] and recorded.keys() <= run["traces"].keys()):
        sys.exit("publish: this is not a whole run of `make bench`")
    if any(problems(run)):
        sys.exit("publish: a contender failed in this run")

    own = {**run, "traces": {label: run["traces"][label] for label in recorded}}
    pages = {
        DOCS / "performance.md": recorded_blocks(own),
        BENCH / "README.md": {"targets": targets_block(own)},
    }
    for path, blocks in pages.items():
        page = path.read_text(encoding="utf-8")
        for name, text in blocks.items():
            page = fill(page, name, text)
        path.write_text(page, encoding="utf-8")
    draw(own, DOCS / "performance.svg")


if __name__ == "__main__":
    main()
