# Format, lints, and that the committed header is the one that the source gives.
cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings

cbindgen_version=0.29.2
if [ "$(cbindgen --version 2>/dev/null)" != "cbindgen $cbindgen_version" ]; then
    cargo install --quiet --locked --version "$cbindgen_version" --root build/tools cbindgen
    PATH="$PWD/build/tools/bin:$PATH"
fi
make header
git diff --exit-code include/weir.h
