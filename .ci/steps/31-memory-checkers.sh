# The C suite under AddressSanitizer, a short run of both fuzzers, and host pools under Valgrind.
llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
apt_install "clang-$llvm" "libclang-rt-$llvm-dev" valgrind
make -j"$(nproc)" --output-sync=target sanitize memcheck
# Seeded and counted, so that a failure belongs to the change and not to the day.
make fuzz-options FUZZ_FLAGS="-seed=1 -runs=15000"
make fuzz-calls FUZZ_FLAGS="-seed=1 -runs=600"
