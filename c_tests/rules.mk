# The C suite. `make test-c FILTER=graphs` runs part of it.
SUITE_DIR := $(BUILD)/c_tests
SUITE_CFLAGS = -std=c99 -D_GNU_SOURCE $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -Iinclude
SUITE_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard c_tests/*.c))
HARNESS_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard c_tests/harness/*.c))
DLOPEN_SHIM := $(SUITE_DIR)/harness/through_dlopen.o
ON_SIM = LD_LIBRARY_PATH=$(SIM_DIR)

.PHONY: suite test-c

$(SUITE_OBJECTS) $(HARNESS_OBJECTS): $(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) -MMD -MP -c $< -o $@

$(SUITE_DIR)/libharness.a: $(filter-out $(DLOPEN_SHIM),$(HARNESS_OBJECTS))
	$(AR) rcs $@ $^

$(SUITE_DIR)/suite: $(SUITE_OBJECTS) $(SUITE_DIR)/libharness.a | lib
	$(CC) $(CFLAGS) $^ $(LINK_WEIR) -pthread -ldl -o $@

$(SUITE_DIR)/suite-dlopen: $(SUITE_OBJECTS) $(DLOPEN_SHIM) $(SUITE_DIR)/libharness.a
	$(CC) $(CFLAGS) $^ -Wl,-rpath,$(LIB_DIR) -pthread -ldl -o $@

suite: lib $(SUITE_DIR)/suite $(SUITE_DIR)/suite-dlopen

test-c: suite sim
	$(ON_SIM) $(SUITE_DIR)/suite --no-skips $(FILTER)
	$(ON_SIM) $(SUITE_DIR)/suite-dlopen --no-skips $(FILTER)

-include $(SUITE_OBJECTS:.o=.d) $(HARNESS_OBJECTS:.o=.d)
