#!/usr/bin/env bash
# dry_run.sh KIT DRIVER: runs a copy of the kit on the stand-in driver in the folder DRIVER.
set -euo pipefail
copy=$(mktemp -d -t 'weir kit.XXXXXX')
trap 'rm -rf "$copy"' EXIT
cp -r "$1/." "$copy"
rm -rf "$copy/results"

# With the controls hidden, only an abort can report a violation.
KIT_SIMULATED=1 SIMCUDA_ABORT=1 LD_LIBRARY_PATH=$2 "$copy/run"

for call in $(grep -oP '^    \Kcu\w+(?=\()' src/device/driver.rs); do
    grep -qw "^$call" "$copy"/results/*/20-driver-costs/log.txt ||
        { echo "Weir calls $call, which driver_costs.cpp does not time"; exit 1; }
done
