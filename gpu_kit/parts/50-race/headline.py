"""Print Weir's speed beside each other contender's, from the runs that are named."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

from bench.race.results import figure
from bench.race.targets import WEIR, over

NAMES = {"cuda-async": "cudaMallocAsync", "torch-exp": "PyTorch", "rmm-pool": "RMM"}

for path in sys.argv[1:]:
    run = json.loads(Path(path).read_text())
    for name in sorted(run["contenders"].keys() - {WEIR}):
        ratio = over(run["traces"], figure("ns_per_op"), name, WEIR, geometric_mean)
        times = f"{ratio:.2f} times" if ratio else "not measured beside"
        print(f"Weir's speed on the traces: {times} that of {NAMES.get(name, name)}")
