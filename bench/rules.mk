# The benchmarks: see README.md in this folder. None of this is part of `make test`.
PYTHON ?= python3
TRACES ?= bench/traces
BENCH_DIR := $(abspath $(BUILD))/bench
BENCH_RESULTS := $(BENCH_DIR)/results.json
BENCH_RUN = $(PYTHON) -m bench run --build $(BENCH_DIR) --sim $(SIM_DIR) \
    --weir $(LIB_DIR)/libweir.so
BENCH_ANY := --tight --lag 200 --save $(BENCH_RESULTS)
BENCH_ALL := $(BENCH_ANY) --micro --growth --streams bench/traces/streams \
    --survivors bench/traces/survivors --c10 bench/traces --sources bench/traces

BENCH_CONTENDERS := $(patsubst bench/%.c,$(BENCH_DIR)/%.so,$(wildcard bench/contenders/*.c))
BENCH_REPLAY := $(patsubst bench/replay/%.cpp,$(BENCH_DIR)/objects/%.o,\
    $(wildcard bench/replay/*.cpp))

.PHONY: bench bench-lag bench-growth bench-publish bench-tools bench-replay bench-check \
    bench-profiler

# Growth does not depend on the traces, so a run of the user's own leaves it out.
bench: $(if $(filter bench/traces,$(TRACES)),bench-tools,bench-replay lib)
	$(BENCH_RUN) $(if $(filter bench/traces,$(TRACES)),$(BENCH_ALL),$(BENCH_ANY)) \
	    $(BENCH_ARGS) "$(TRACES)"

bench-lag: bench-replay lib
	$(BENCH_RUN) --lag 200 --contenders torch-exp,weir $(BENCH_ARGS) "$(TRACES)"

bench-growth: bench-tools
	$(BENCH_RUN) --growth $(BENCH_ARGS)

bench-publish: bench-tools $(BENCH_DIR)/venv/installed
	$(BENCH_RUN) $(BENCH_ALL) $(BENCH_ARGS) bench/traces
	$(BENCH_DIR)/venv/bin/python -m bench.publish $(BENCH_RESULTS)

$(BENCH_DIR)/venv/installed: bench/publish/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

bench-check: bench-replay $(BENCH_DIR)/tests/scripted.so
	BUILD=$(BUILD) $(PYTHON) -m unittest discover --start-directory bench/tests -t .

BENCH_LOOPS := $(addprefix $(BENCH_DIR)/,growth logging stalls)
bench-tools: bench-replay $(BENCH_LOOPS)

$(BENCH_LOOPS): $(BENCH_DIR)/%: bench/growth/%.c bench/growth/churn.h \
    include/weir.h | lib sim
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 $(WARNINGS) -pthread -Iinclude -Isim/cuda $< $(LINK_WEIR) \
	    $(SIM_DIR)/libcuda.so.1 -o $@

bench-replay: sim $(BENCH_DIR)/replay $(BENCH_CONTENDERS)

$(BENCH_DIR)/objects/%.o: bench/replay/%.cpp $(wildcard bench/replay/*.hpp) \
    bench/contenders/contender.h sim/cuda/simcuda.h
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -O3 $(WARNINGS) -pthread -Ibench/contenders -Isim/cuda -c $< -o $@

# With its own C++ library, the program runs on other machines, in the GPU kit.
$(BENCH_DIR)/replay: $(BENCH_REPLAY)
	$(CXX) -pthread -static-libstdc++ $^ -ldl -o $@

$(BENCH_DIR)/%.so: bench/%.c $(wildcard bench/contenders/*.h) | sim
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O3 -Wall -Werror -shared -fPIC -ftls-model=initial-exec \
	    -Ibench/contenders $< -Wl,--no-as-needed $(SIM_DIR)/libcuda.so.1 -ldl -o $@

$(BENCH_DIR)/profiler: bench/profiler/bench.c c_tests/profiler/profiler.h \
    $(BUILD)/c_tests/libharness.a | lib
	$(LINK_WITH_HARNESS)

bench-profiler: $(BENCH_DIR)/profiler sim
	$(ON_SIM) $< --no-skips $(FILTER)
