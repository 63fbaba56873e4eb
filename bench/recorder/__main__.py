"""Record workloads as RMM logs, without a GPU."""

import argparse
import gzip
import json
from importlib.metadata import version
from pathlib import Path

import torch

from .capture import peak_bytes, record
from .common import Spec
from .specs import SPECS


def save(name: str, spec: Spec, out: Path) -> None:
    """Write NAME.csv.gz and its entry in manifest.json."""
    events, steps = record(spec)
    rows = (f"1,00:00:00.000000,{action},{ident:#x},{size},0\n" for action, ident, size in events)
    text = "Thread,Time,Action,Pointer,Size,Stream\n" + "".join(rows)
    out.mkdir(parents=True, exist_ok=True)
    partial = out / f".{name}.partial"
    partial.write_bytes(gzip.compress(text.encode(), mtime=0))
    partial.replace(out / f"{name}.csv.gz")

    path = out / "manifest.json"
    manifest = json.loads(path.read_text()) if path.exists() else {}
    manifest[name] = {
        "steps": steps,
        "ops": len(events),
        "peak_live_bytes": peak_bytes(events),
        "versions": {lib: version(lib) for lib in ("torch", "transformers", "timm", "numpy")},
    }
    path.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n")
    print(f"{name}: {steps} steps, {len(events)} ops, peak {peak_bytes(events) / 2**30:.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.recorder", description=__doc__)
    parser.add_argument("names", nargs="+", choices=SPECS, metavar="NAME", help=", ".join(SPECS))
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.names:
        save(name, SPECS[name], args.out)


if __name__ == "__main__":
    main()
