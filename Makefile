# Each folder keeps its own targets in a rules.mk. All output goes to target/ and build/.
CARGO ?= cargo
BUILD ?= build
CFLAGS ?= -O2 -g
CXXFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wpedantic -Werror

LIB_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))/release
SIM_DIR := $(abspath $(BUILD))/simcuda
LINK_WEIR := -L$(LIB_DIR) -lweir -Wl,-rpath,$(LIB_DIR)

.PHONY: lib sim header test test-rust clean

# Programs ask the loader for the SONAME, which cargo does not create.
# --workspace gives other crates the features that the command wants, or each would rebuild the other.
# The command looks for the forwarder beside itself.
lib: forwarder
	$(CARGO) build --release --locked --workspace --lib
	@ln -sf libweir.so $(LIB_DIR)/libweir.so.0
	@cmp -s $(FORWARDER) $(LIB_DIR)/libweir_run.so || install $(FORWARDER) $(LIB_DIR)

sim:
	@$(MAKE) --no-print-directory --silent -C sim/cuda BUILD=$(SIM_DIR)

header:
	WRITE_HEADER=1 $(CARGO) test --quiet --workspace --locked --test header

test: test-rust

test-rust:
	$(CARGO) test --workspace --locked

clean:
	rm -rf $(BUILD) dist
	$(CARGO) clean

include $(sort $(wildcard */rules.mk c_tests/*/rules.mk sim/*/rules.mk))
