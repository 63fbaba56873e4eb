# The profiler's benchmark, its samples for real consumers, and its part of the GPU kit.
PROFILER_DIR := $(abspath $(BUILD))/profiler
PROFILER_SOURCE := c_tests/profiler_programs
PROFILER_PART := $(BUILD)/gpu-kit/parts/60-profiler
PROFILER_EXAMPLE := $(BUILD)/examples/benchmark

.PHONY: bench-profiler profiler-samples gpu-kit-profiler test-profiler-programs

$(PROFILER_DIR)/%: $(PROFILER_SOURCE)/%.c c_tests/profiler.h $(BUILD)/c_tests/libharness.a | lib
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) $< $(BUILD)/c_tests/libharness.a $(LINK_WEIR) -ldl -o $@

bench-profiler: $(PROFILER_DIR)/bench sim
	$(ON_SIM) $< --no-skips $(FILTER)

profiler-samples: $(PROFILER_DIR)/samples sim
	cd $(PROFILER_DIR) && $(ON_SIM) ./samples --no-skips

gpu-kit-parts: gpu-kit-profiler

gpu-kit-profiler: $(PROFILER_DIR)/on_a_card $(PROFILER_SOURCE)/spin.ptx $(PROFILER_EXAMPLE)
	mkdir -p $(PROFILER_PART)
	cp $^ $(PROFILER_PART)
	cp $(PROFILER_SOURCE)/kit.sh $(PROFILER_PART)/run
	echo 40 >$(PROFILER_PART)/seconds
	for type in i32 i64 f32 f64; do \
	    $(PROFILER_EXAMPLE) --ptx $$type >$(PROFILER_PART)/benchmark-$$type.ptx || exit; \
	done

# The simulated driver, with launches added.
$(PROFILER_DIR)/driver/libcuda.so.1: $(PROFILER_SOURCE)/launches.c \
        $(BUILD)/c_tests/simcupti/libcupti.so.13 $(wildcard c_tests/simcuda/src/*) | sim
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) -fPIC -c $< -o $(@D)/launches.o
	$(CXX) -pthread -shared -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete,-z,defs $(@D)/launches.o \
	    $(patsubst c_tests/simcuda/src/%.cpp,$(SIM_DIR)/%.o,$(wildcard c_tests/simcuda/src/*.cpp)) \
	    $(word 2,$^) -Wl,-rpath,$(abspath $(dir $(word 2,$^))) -ldl -o $@

test: test-profiler-programs

test-profiler-programs: gpu-kit-profiler $(PROFILER_DIR)/driver/libcuda.so.1 $(PROFILER_DIR)/bench
	$(PROFILER_EXAMPLE) host >$(PROFILER_DIR)/benchmark.txt
	cd $(PROFILER_PART) && OUT=$(PROFILER_DIR) LD_LIBRARY_PATH=$(PROFILER_DIR)/driver \
	    SIMCUDA_ABORT=1 ./run >$(PROFILER_DIR)/kit.txt || { cat $(PROFILER_DIR)/kit.txt; exit 1; }
	@# The imitated kernels move 1,000 bytes in a nanosecond.
	grep -Eq '^reduce +f64 +65536 +67.11 .* 1000.01$$' $(PROFILER_DIR)/kit.txt
