# The searching tests, which docs/reliability.md describes.
RELIABILITY_DIR := $(BUILD)/c_tests/reliability
RELIABILITY := $(RELIABILITY_DIR)/tests
RELIABILITY_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard c_tests/reliability/*.c))
RELIABILITY_SUPPORT := $(BUILD)/c_tests/support.o $(BUILD)/c_tests/libharness.a

# For builds of the library with more flags, which must not take the real one's place.
INSTRUMENTED_DIR := $(abspath $(BUILD))/instrumented
BUILD_INSTRUMENTED = CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
	$(CARGO) rustc --release --locked -p weir-gpu --target-dir $(INSTRUMENTED_DIR)
# LLVM's tools must be as new as rustc's own LLVM.
LLVM_SUFFIX ?= -$(shell rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
COVERAGE_DIR := $(abspath $(BUILD))/coverage
COVERED = LLVM_PROFILE_FILE=$(COVERAGE_DIR)/%m.profraw LD_LIBRARY_PATH=$(COVERAGE_DIR):$(SIM_DIR)
COVERAGE_FLAGS = $(COVERAGE_DIR)/libweir.so.0 -instr-profile=$(COVERAGE_DIR)/all.profdata src

.PHONY: test-reliability soak abi abi-record memcheck coverage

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

$(RELIABILITY_DIR)/misuse: c_tests/reliability/memcheck/misuse.c | lib
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) $< $(LINK_WEIR) -o $@

memcheck: $(RELIABILITY_DIR)/misuse suite sim
	sh c_tests/reliability/memcheck/check.sh $<
	$(ON_SIM) valgrind --quiet --error-exitcode=1 --fair-sched=yes --leak-check=full \
	    --show-leak-kinds=definite --errors-for-leak-kinds=definite \
	    $(SUITE_DIR)/suite --no-skips --timeout=600 $(FILTER)

coverage: $(RELIABILITY) suite sim
	$(BUILD_INSTRUMENTED) --crate-type cdylib -- -C instrument-coverage
	rm -rf $(COVERAGE_DIR) && mkdir $(COVERAGE_DIR)
	cp $(INSTRUMENTED_DIR)/release/libweir.so $(COVERAGE_DIR)/libweir.so.0
	$(COVERED) $(SUITE_DIR)/suite --no-skips
	$(COVERED) $(RELIABILITY) --no-skips
	llvm-profdata$(LLVM_SUFFIX) merge $(COVERAGE_DIR)/*.profraw -o $(COVERAGE_DIR)/all.profdata
	llvm-cov$(LLVM_SUFFIX) show -format=html -output-dir=$(COVERAGE_DIR)/html $(COVERAGE_FLAGS)
	llvm-cov$(LLVM_SUFFIX) report -show-region-summary=false -show-branch-summary=false \
	    $(COVERAGE_FLAGS)

-include $(RELIABILITY_OBJECTS:.o=.d)
