# The GPU kit: see docs/gpu-kit.md. Another folder adds a part with `gpu-kit-parts: its-target`,
# which fills $(BUILD)/gpu-kit/parts/NN-name/ with an executable `run` and its limit in `seconds`.
KIT_DIR := $(abspath $(BUILD))/gpu-kit
KIT_WORK := $(abspath $(BUILD))/gpu-kit-work
KIT_MOST_MIB := 60
KIT_MOST_SECONDS := 470
KIT_TRACES := gnn-train llm-generate
KIT_OWN_PARTS := $(notdir $(wildcard c_tests/gpu_kit/parts/*))
KIT_CXX = $(CXX) -std=c++17 -Wall -Wextra -Werror $(CXXFLAGS) -pthread

.PHONY: gpu-kit gpu-kit-parts gpu-kit-own-parts gpu-kit-dry-run

gpu-kit: gpu-kit-parts
	@size=$$(du -sm --exclude=results $(KIT_DIR) | cut -f1); \
	seconds=$$(cat $(KIT_DIR)/parts/*/seconds | awk '{ sum += $$1 } END { print sum }'); \
	echo "$(KIT_DIR): $$size MiB, at most $$seconds s. Copy it to a GPU machine and start ./run"; \
	[ $$size -lt $(KIT_MOST_MIB) ] && [ $$seconds -le $(KIT_MOST_SECONDS) ] || \
	    { echo "The kit must stay under $(KIT_MOST_MIB) MiB and $(KIT_MOST_SECONDS) s"; exit 1; }

gpu-kit-parts: gpu-kit-own-parts

gpu-kit-own-parts: lib suite bench-replay $(addprefix $(KIT_WORK)/,kernels driver-costs conformance)
	rm -rf $(addprefix $(KIT_DIR)/parts/,$(KIT_OWN_PARTS))
	mkdir -p $(KIT_DIR)/lib $(KIT_DIR)/parts/50-arena/build $(KIT_DIR)/parts/50-arena/bench/traces
	cp -r include c_tests/gpu_kit/run c_tests/gpu_kit/parts $(KIT_DIR)
	cp docs/gpu-kit.md $(KIT_DIR)/README.md
	echo "Weir $$(git describe --always --dirty 2>/dev/null)" >$(KIT_DIR)/version.txt
	cp $(LIB_DIR)/libweir.so $(KIT_DIR)/lib/libweir.so.0
	ln -sf libweir.so.0 $(KIT_DIR)/lib/libweir.so
	cp $(KIT_WORK)/kernels $(KIT_DIR)/parts/10-kernels
	cp $(KIT_WORK)/driver-costs $(KIT_DIR)/parts/20-driver-costs
	cp $(KIT_WORK)/conformance c_tests/simcuda/tests/conformance.expected \
	    $(KIT_DIR)/parts/30-conformance
	cp $(SUITE_DIR)/suite $(KIT_DIR)/parts/40-c-suite
	cp -r $(BENCH_DIR)/replay $(BENCH_DIR)/contenders $(KIT_DIR)/parts/50-arena/build
	cp --parents bench/*.py bench/arena/*.py bench/contenders/* \
	    $(KIT_TRACES:%=bench/traces/%.csv.gz) $(KIT_DIR)/parts/50-arena

$(KIT_WORK)/kernels: c_tests/gpu_kit/kernels.c $(BUILD)/c_tests/libharness.a | lib
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) $^ -L$(LIB_DIR) -lweir -ldl -o $@

# The simulator only gives the linker the names. The loader finds the machine's driver.
$(KIT_WORK)/driver-costs: c_tests/gpu_kit/driver_costs.cpp | sim
	@mkdir -p $(@D)
	$(KIT_CXX) -static-libstdc++ $< $(SIM_DIR)/libcuda.so.1 -o $@

$(KIT_WORK)/conformance: c_tests/simcuda/tests/conformance.cpp $(wildcard c_tests/simcuda/src/*.def)
	@mkdir -p $(@D)
	$(KIT_CXX) -static-libstdc++ $< -ldl -o $@

$(KIT_WORK)/driver/libcuda.so.1: c_tests/gpu_kit/dry_run.cpp $(wildcard c_tests/simcuda/src/*) | sim
	@mkdir -p $(@D)
	$(KIT_CXX) -fPIC -shared -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs \
	    -Wl,--version-script=c_tests/gpu_kit/dry_run.map $< \
	    $(patsubst c_tests/simcuda/src/%.cpp,$(SIM_DIR)/%.o,$(wildcard c_tests/simcuda/src/*.cpp)) -o $@

gpu-kit-dry-run: gpu-kit $(KIT_WORK)/driver/libcuda.so.1
	c_tests/gpu_kit/dry_run.sh $(KIT_DIR) $(KIT_WORK)/driver
