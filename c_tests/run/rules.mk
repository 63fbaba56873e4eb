# The tests of `weir run` and `weir top`. `make test-run FILTER=signals` runs part of them.
RUN_DIR := $(abspath $(BUILD))/run
RUN_DRIVER := $(RUN_DIR)/driver/libcuda.so.1
RUN_CUPTI := $(BUILD)/c_tests/simcupti/libcupti.so.13
FIND_RUN_CUPTI := -Wl,-rpath,$(abspath $(dir $(RUN_CUPTI)))
RUN_TESTS := $(addprefix c_tests/run/,counting.c pooling.c programs.c) \
    $(BUILD)/c_tests/support.o $(BUILD)/c_tests/libharness.a
RUN_FILLS := $(addprefix $(RUN_DIR)/fill-,linked linked-by-rpath opened asked)
CUDARC_EXAMPLE := $(dir $(LIB_DIR))debug/examples/plain_cudarc

.PHONY: test-run bench-run

$(RUN_DRIVER): c_tests/run/wider_driver.c sim/cupti/launches.c $(RUN_CUPTI) \
        $(wildcard sim/cuda/src/*) | sim
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) -fPIC -shared $(filter %.c,$^) $(RUN_CUPTI) \
	    $(patsubst sim/cuda/src/%.cpp,$(SIM_DIR)/%.o,$(wildcard sim/cuda/src/*.cpp)) \
	    -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete,-z,defs $(FIND_RUN_CUPTI) \
	    -lstdc++ -lm -ldl -o $@
	ln -sf $(@F) $(@D)/libcuda.so

$(RUN_DIR)/fill-linked: RUN_WAY = -DLINKED $(RUN_DRIVER)
$(RUN_DIR)/fill-linked-by-rpath: RUN_WAY = -DLINKED $(RUN_DRIVER) \
    -Wl,--disable-new-dtags,-rpath,$(dir $(RUN_DRIVER))
$(RUN_DIR)/fill-opened: RUN_WAY = -DOPENED -ldl
$(RUN_DIR)/fill-asked: RUN_WAY = -DASKED -ldl
$(RUN_FILLS): c_tests/run/fill.c | $(RUN_DRIVER)
	$(CC) $(SUITE_CFLAGS) -g $< $(RUN_WAY) -o $@

$(RUN_DIR)/tests: RUN_WEIR = $(LINK_WEIR)
$(RUN_DIR)/tests-static: RUN_WEIR = $(LIB_DIR)/libweir.a -lm
$(RUN_DIR)/tests $(RUN_DIR)/tests-static: $(RUN_TESTS) c_tests/run/calls.h $(RUN_DRIVER)
	$(CC) $(SUITE_CFLAGS) $(RUN_TESTS) $(RUN_DRIVER) $(RUN_CUPTI) $(FIND_RUN_CUPTI) \
	    $(RUN_WEIR) -ldl -o $@
$(RUN_DIR)/tests: | lib
$(RUN_DIR)/tests-static: lib

test: test-run

# `cargo test` builds the example in the same way.
test-run: lib cli $(RUN_FILLS) $(RUN_DIR)/tests $(RUN_DIR)/tests-static
	$(CARGO) build --quiet --locked --workspace --example plain_cudarc
	c_tests/run/command.sh $(LIB_DIR)/weir $(RUN_DIR) $(CUDARC_EXAMPLE) $(FILTER)

$(RUN_DIR)/cost: c_tests/run/cost.c | sim
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) $< $(SIM_DIR)/libcuda.so.1 -o $@

bench-run: lib cli $(RUN_DIR)/cost
	@export $(ON_SIM); echo "On the simulated driver:" && $(RUN_DIR)/cost && \
	for options in --limit=8GiB --budget=$(RUN_DIR)/budget:8GiB --pool; do \
	    echo "weir run $$options" && $(LIB_DIR)/weir run $$options $(RUN_DIR)/cost || exit; \
	done
