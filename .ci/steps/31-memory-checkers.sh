# The C suite under AddressSanitizer, a short run of both fuzzers, and host pools under Valgrind.
llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
apt_install "clang-$llvm" "libclang-rt-$llvm-dev" valgrind
make -j"$(nproc)" --output-sync=target sanitize memcheck
make -j"$(nproc)" --output-sync=target fuzz FUZZ_SECONDS=20
