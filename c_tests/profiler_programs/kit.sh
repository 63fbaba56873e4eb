#!/usr/bin/env bash
# Spans and kernels=on against kernels of known length, and the example benchmark.
set -uo pipefail
if [ -n "${KIT_SIMULATED:-}" ]; then
    echo "its kernels are not imitated here; make test-profiler-programs runs it"
    exit 77
fi

# CUPTI comes with the toolkit and with PyTorch, but is seldom on the loader's path.
wheels=$(python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null | head -n 1)
for library in "${CUDA_HOME:-/usr/local/cuda}"/{extras/CUPTI/,}lib64/libcupti.so.1[23] \
    "$wheels"/*/lib/libcupti.so.1[23]; do
    [ -e "$library" ] && echo "found $library" && LD_LIBRARY_PATH+=:${library%/*}
done

status=0
./benchmark cuda || status=1
./on_a_card --verbose --timeout=15 | tee "$OUT/on_a_card.txt" || status=1
if [ $status = 0 ] && ! grep -q ' 0 skipped$' "$OUT/on_a_card.txt"; then
    echo "spans passed, but kernels=on could not be checked: CUPTI is missing or in use"
    exit 77
fi
exit $status
