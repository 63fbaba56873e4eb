# The safe crate's tests that need a driver. Its others are part of test-rust.
.PHONY: test-crate
test: test-crate

test-crate: sim
	$(ON_SIM) $(CARGO) test --workspace --locked --test on_simulator -- --ignored

test-rust: export RUSTDOC := $(abspath rust/suite/rustdoc.sh)
