# The searching tests, which docs/reliability.md describes.
RELIABILITY_DIR := $(BUILD)/c_tests/reliability
RELIABILITY := $(RELIABILITY_DIR)/tests
RELIABILITY_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard c_tests/reliability/*.c))
RELIABILITY_SUPPORT := $(BUILD)/c_tests/support.o $(BUILD)/c_tests/libharness.a

# LLVM's tools must be as new as rustc's own LLVM.
LLVM_SUFFIX ?= -$(shell rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
CLANG ?= clang$(LLVM_SUFFIX)
# $(call build_instrumented,FOLDER,FLAGS) builds the library with more flags, apart from the real
# one. RUSTC_BOOTSTRAP lets a stable compiler take the sanitizer's.
define build_instrumented
RUSTC_BOOTSTRAP=1 CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
    $(CARGO) rustc --release --locked -p weir-gpu --target-dir $(BUILD)/instrumented \
    --crate-type cdylib -- -C debuginfo=line-tables-only $(2)
mkdir -p $(1) && cp $(BUILD)/instrumented/release/libweir.so $(1)/libweir.so.0
endef

# One build serves the sanitized suite and the fuzzers.
SANITIZED_DIR := $(abspath $(BUILD))/sanitized
SANITIZER_FLAGS := -Z sanitizer=address -C debug-assertions -C passes=sancov-module \
    -C llvm-args=-sanitizer-coverage-level=3 -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
    -C llvm-args=-sanitizer-coverage-pc-table
SANITIZED = LD_LIBRARY_PATH=$(SANITIZED_DIR):$(SIM_DIR)
COVERAGE_DIR := $(abspath $(BUILD))/coverage
COVERED = LLVM_PROFILE_FILE=$(COVERAGE_DIR)/%m.profraw LD_LIBRARY_PATH=$(COVERAGE_DIR):$(SIM_DIR)
COVERAGE_FLAGS = $(COVERAGE_DIR)/libweir.so.0 -instr-profile=$(COVERAGE_DIR)/all.profdata src

.PHONY: test-reliability soak abi abi-record sanitized-lib sanitize memcheck coverage

$(RELIABILITY_OBJECTS): $(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) -MMD -MP -c $< -o $@

$(RELIABILITY): $(RELIABILITY_OBJECTS) $(RELIABILITY_SUPPORT) | lib
	$(CC) $(CFLAGS) $^ $(LINK_WEIR) -pthread -ldl -o $@

test: test-reliability

test-reliability: $(RELIABILITY) suite sim
	$(ON_SIM) $(RELIABILITY) --no-skips $(FILTER)

soak: $(RELIABILITY) sim
	$(ON_SIM) COUNTS=1 CALLS=100000000 DURATION=600 $< --no-skips 'stress/with_graphs[mapped]'

abi: lib
	sh c_tests/reliability/abi/check.sh include/weir.h $(LIB_DIR)/libweir.so

abi-record: lib
	sh c_tests/reliability/abi/check.sh include/weir.h $(LIB_DIR)/libweir.so --record

sanitized-lib:
	$(call build_instrumented,$(SANITIZED_DIR),$(SANITIZER_FLAGS))

$(BUILD)/c_tests/suite-sanitized: $(BUILD)/c_tests/suite
	$(CLANG) -fsanitize=address $(SUITE_OBJECTS) $(SUITE_DIR)/libharness.a $(LINK_WEIR) \
	    -pthread -ldl -o $@

# The sanitizer's quarantine has a lock that a forked child can inherit held, so the fork tests stay
# out. Over a thousand loads, the quarantine would look like growth.
# The sanitizer's strstr measures the whole text in each call, which is too slow for long logs.
sanitize: $(BUILD)/c_tests/suite-sanitized sanitized-lib suite sim
	$(SANITIZED) ASAN_OPTIONS=intercept_strstr=0 $< --no-skips -fork -a_thousand_loads
	$(SANITIZED) ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=1 $< --no-skips a_thousand_loads

$(RELIABILITY_DIR)/misuse: c_tests/reliability/memcheck/misuse.c | lib
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) $< $(LINK_WEIR) -o $@

# Valgrind takes a second for each test, so it gets a choice of those with host pools.
MEMCHECKED := pool/ handler/ sharing/ tags/ tensors/ -mapped] -plain] -pinned] -virtual] \
    -threads -is_traced
memcheck: $(RELIABILITY_DIR)/misuse suite sim
	sh c_tests/reliability/memcheck/check.sh $<
	$(ON_SIM) valgrind --quiet --error-exitcode=1 --fair-sched=yes --leak-check=full \
	    --show-leak-kinds=definite --errors-for-leak-kinds=definite \
	    $(SUITE_DIR)/suite --no-skips --timeout=600 $(or $(FILTER),$(MEMCHECKED))

coverage: $(RELIABILITY) suite sim
	rm -rf $(COVERAGE_DIR)
	$(call build_instrumented,$(COVERAGE_DIR),-C instrument-coverage)
	$(COVERED) $(SUITE_DIR)/suite --no-skips
	$(COVERED) $(RELIABILITY) --no-skips
	llvm-profdata$(LLVM_SUFFIX) merge $(COVERAGE_DIR)/*.profraw -o $(COVERAGE_DIR)/all.profdata
	llvm-cov$(LLVM_SUFFIX) show -format=html -output-dir=$(COVERAGE_DIR)/html $(COVERAGE_FLAGS)
	llvm-cov$(LLVM_SUFFIX) report -show-region-summary=false -show-branch-summary=false \
	    $(COVERAGE_FLAGS)

-include $(RELIABILITY_OBJECTS:.o=.d)
