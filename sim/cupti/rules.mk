# The simulated CUPTI, beside the suite's programs. To build it on NVIDIA's headers, set
# CUPTI_12_FLAGS or CUPTI_13_FLAGS to "-DNVIDIA_HEADERS -isystem FOLDER...".
SIMCUPTI_DIR := $(BUILD)/c_tests/simcupti
SIMCUPTI_CC = $(CC) $(SUITE_CFLAGS) -fPIC -shared -Wl,-soname,$(@F),-z,nodelete

suite: $(addprefix $(SIMCUPTI_DIR)/,libcupti.so.12 libcupti.so.13 empty/libcupti.so.13)

$(SIMCUPTI_DIR)/libcupti.so.%: sim/cupti/simcupti.c $(wildcard sim/cupti/*.h)
	@mkdir -p $(@D)
	$(SIMCUPTI_CC) -DCUPTI_MAJOR=$* $(CUPTI_$*_FLAGS) $< -ldl -o $@

# One that exports nothing.
$(SIMCUPTI_DIR)/empty/libcupti.so.13: sim/cupti/simcupti.c
	@mkdir -p $(@D)
	$(SIMCUPTI_CC) -DCUPTI_MAJOR=13 -fvisibility=hidden $< -ldl -o $@

# The simulated driver, with launches that this CUPTI reports.
$(BUILD)/profiler/driver/libcuda.so.1: sim/cupti/launches.c $(SIMCUPTI_DIR)/libcupti.so.13 \
        $(wildcard sim/cuda/src/*) | sim
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) -fPIC -c $< -o $(@D)/launches.o
	$(CXX) -pthread -shared -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete,-z,defs $(@D)/launches.o \
	    $(patsubst sim/cuda/src/%.cpp,$(SIM_DIR)/%.o,$(wildcard sim/cuda/src/*.cpp)) \
	    $(word 2,$^) -Wl,-rpath,$(abspath $(dir $(word 2,$^))) -ldl -o $@
