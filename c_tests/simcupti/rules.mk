# The simulated CUPTI, beside the suite's programs. To build it on NVIDIA's headers, set
# CUPTI_12_FLAGS or CUPTI_13_FLAGS to "-DNVIDIA_HEADERS -isystem FOLDER...".
SIMCUPTI_DIR := $(BUILD)/c_tests/simcupti
SIMCUPTI_CC = $(CC) $(SUITE_CFLAGS) -fPIC -shared -Wl,-soname,$(@F),-z,nodelete

suite: $(addprefix $(SIMCUPTI_DIR)/,libcupti.so.12 libcupti.so.13 empty/libcupti.so.13)

$(SIMCUPTI_DIR)/libcupti.so.%: c_tests/simcupti/simcupti.c $(wildcard c_tests/simcupti/*.h)
	@mkdir -p $(@D)
	$(SIMCUPTI_CC) -DCUPTI_MAJOR=$* $(CUPTI_$*_FLAGS) $< -ldl -o $@

# One that exports nothing.
$(SIMCUPTI_DIR)/empty/libcupti.so.13: c_tests/simcupti/simcupti.c
	@mkdir -p $(@D)
	$(SIMCUPTI_CC) -fvisibility=hidden $< -ldl -o $@
