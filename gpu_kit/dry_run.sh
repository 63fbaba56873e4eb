#!/usr/bin/env bash
# dry_run.sh KIT DRIVER: runs a copy of the kit on the stand-in driver in the folder DRIVER.
set -euo pipefail
copy=$(mktemp -d -t 'weir kit.XXXXXX')
trap 'rm -rf "$copy"' EXIT
cp -r "$1/." "$copy"
rm -rf "$copy/results"

# A real context can take a second to create.
SIMCUDA_CONTEXT_MS=1000 KIT_SIMULATED=1 LD_LIBRARY_PATH=$2 "$copy/run"

# With the controls hidden, a violation shows only in what the simulator prints.
if grep -r 'simcuda: VIOLATION' "$copy/results"; then exit 1; fi

for call in $(grep -oP '^    \Kcu\w+(?=\()' src/cuda/driver.rs); do
    grep -qw "^$call" "$copy"/results/*/40-driver-costs/log.txt ||
        { echo "Weir calls $call, which driver_costs.cpp does not time"; exit 1; }
done
