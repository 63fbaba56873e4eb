# The GPU kit: see docs/gpu-kit.md. A part is a folder of parts/, with an executable `run` and its
# limit in `seconds`. What it needs built is copied beside those here.
KIT_DIR := $(abspath $(BUILD))/gpu-kit
KIT_WORK := $(abspath $(BUILD))/gpu-kit-work
KIT_MOST_MIB := 60
KIT_MOST_SECONDS := 470
KIT_TRACES := gnn-train llm-generate
KIT_PROFILER := $(KIT_DIR)/parts/60-profiler
KIT_CXX = $(CXX) -std=c++17 -Wall -Wextra -Werror $(CXXFLAGS) -pthread

.PHONY: gpu-kit gpu-kit-parts gpu-kit-profiler gpu-kit-dry-run test-kit-profiler

gpu-kit: gpu-kit-parts
	@size=$$(du -sm --exclude=results $(KIT_DIR) | cut -f1); \
	seconds=$$(cat $(KIT_DIR)/parts/*/seconds | awk '{ sum += $$1 } END { print sum }'); \
	echo "$(KIT_DIR): $$size MiB, at most $$seconds s. Copy it to a GPU machine and start ./run"; \
	[ $$size -lt $(KIT_MOST_MIB) ] && [ $$seconds -le $(KIT_MOST_SECONDS) ] || \
	    { echo "The kit must stay under $(KIT_MOST_MIB) MiB and $(KIT_MOST_SECONDS) s"; exit 1; }

gpu-kit-parts: lib cli suite python bench-replay gpu-kit-profiler $(RUN_DIR)/fill-asked \
    $(addprefix $(KIT_WORK)/,kernels driver-costs conformance)
	rm -rf $(filter-out $(KIT_PROFILER),$(wildcard $(KIT_DIR)/parts/*))
	mkdir -p $(KIT_DIR)/lib $(KIT_DIR)/parts/50-race/build $(KIT_DIR)/parts/50-race/bench/traces
	cp -r include gpu_kit/run gpu_kit/parts $(KIT_DIR)
	cp -r $(PYTHON_PACKAGE) $(KIT_DIR)/parts/70-python
	cp docs/gpu-kit.md $(KIT_DIR)/README.md
	echo "Weir $$(git describe --always --dirty 2>/dev/null)" >$(KIT_DIR)/version.txt
	cp $(LIB_DIR)/libweir.so $(KIT_DIR)/lib/libweir.so.0
	ln -sf libweir.so.0 $(KIT_DIR)/lib/libweir.so
	install -D -s $(LIB_DIR)/weir $(KIT_DIR)/bin/weir
	install -D $(FORWARDER) $(KIT_DIR)/libexec/weir/libweir_run.so
	ln -sf ../../lib/libweir.so.0 $(KIT_DIR)/libexec/weir/libweir.so
	cp $(RUN_DIR)/fill-asked $(KIT_DIR)/parts/80-run
	gpu_kit/parts/80-run/build $(KIT_DIR)/parts/80-run/static_runtime || [ $$? = 77 ]
	cp $(KIT_WORK)/kernels $(KIT_DIR)/parts/10-kernels
	cp $(KIT_WORK)/driver-costs $(KIT_DIR)/parts/40-driver-costs
	cp $(KIT_WORK)/conformance sim/cuda/tests/conformance.expected \
	    $(KIT_DIR)/parts/20-conformance
	cp $(SUITE_DIR)/suite $(KIT_DIR)/parts/30-c-suite
	cp -r $(BENCH_DIR)/replay $(BENCH_DIR)/contenders $(KIT_DIR)/parts/50-race/build
	cp --parents bench/*.py bench/race/*.py bench/contenders/* \
	    $(KIT_TRACES:%=bench/traces/%.csv.gz) $(KIT_DIR)/parts/50-race

gpu-kit-profiler: $(KIT_WORK)/on_a_card $(BUILD)/examples/benchmark
	mkdir -p $(KIT_PROFILER)
	cp $^ gpu_kit/parts/60-profiler/* $(KIT_PROFILER)
	for type in i32 i64 f32 f64; do \
	    $(BUILD)/examples/benchmark --ptx $$type >$(KIT_PROFILER)/benchmark-$$type.ptx || exit; \
	done

$(KIT_WORK)/kernels: gpu_kit/parts/10-kernels/kernels.c $(BUILD)/c_tests/libharness.a | lib
	$(LINK_WITH_HARNESS)

$(KIT_WORK)/on_a_card: gpu_kit/parts/60-profiler/on_a_card.c c_tests/profiler/profiler.h \
    $(BUILD)/c_tests/libharness.a | lib
	$(LINK_WITH_HARNESS)

# The simulator only gives the linker the names. The loader finds the machine's driver.
$(KIT_WORK)/driver-costs: gpu_kit/parts/40-driver-costs/driver_costs.cpp | sim
	@mkdir -p $(@D)
	$(KIT_CXX) -static-libstdc++ $< $(SIM_DIR)/libcuda.so.1 -o $@

$(KIT_WORK)/conformance: sim/cuda/tests/conformance.cpp $(wildcard sim/cuda/src/*.def)
	@mkdir -p $(@D)
	$(KIT_CXX) -static-libstdc++ $< -ldl -o $@

$(KIT_WORK)/driver/libcuda.so.1: gpu_kit/dry_run.cpp $(wildcard sim/cuda/src/*) | sim
	@mkdir -p $(@D)
	$(KIT_CXX) -fPIC -shared -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs \
	    -Wl,--version-script=gpu_kit/dry_run.map $< \
	    $(patsubst sim/cuda/src/%.cpp,$(SIM_DIR)/%.o,$(wildcard sim/cuda/src/*.cpp)) -o $@

gpu-kit-dry-run: gpu-kit $(KIT_WORK)/driver/libcuda.so.1
	gpu_kit/dry_run.sh $(KIT_DIR) $(KIT_WORK)/driver

# The dry run imitates no kernel that CUPTI could report, so that part is tried here.
test: test-kit-profiler

test-kit-profiler: gpu-kit-profiler $(BUILD)/profiler/driver/libcuda.so.1 $(BENCH_DIR)/profiler
	$(BUILD)/examples/benchmark host >$(PROFILER_DIR)/benchmark.txt
	@# The simulated CUPTI must come before any real one that the part finds.
	cd $(KIT_PROFILER) && OUT=$(PROFILER_DIR) \
	    LD_LIBRARY_PATH=$(PROFILER_DIR)/driver:$(abspath $(SIMCUPTI_DIR)) \
	    SIMCUDA_ABORT=1 ./run >$(PROFILER_DIR)/kit.txt || { cat $(PROFILER_DIR)/kit.txt; exit 1; }
	@# The imitated kernels move 1,000 bytes in a nanosecond.
	grep -Eq '^reduce +f64 +65536 +67.11 .* 1000.01$$' $(PROFILER_DIR)/kit.txt
