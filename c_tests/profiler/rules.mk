# Reports for consumers/test_consumers.py to hand to other people's software.
PROFILER_DIR := $(abspath $(BUILD))/profiler

.PHONY: profiler-samples

$(PROFILER_DIR)/samples: c_tests/profiler/consumers/samples.c c_tests/profiler/profiler.h \
    $(BUILD)/c_tests/libharness.a | lib
	$(LINK_WITH_HARNESS)

profiler-samples: $(PROFILER_DIR)/samples sim
	cd $(PROFILER_DIR) && $(ON_SIM) ./samples --no-skips
