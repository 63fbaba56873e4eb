# The C suite. `make test-c FILTER=graphs` runs part of it.
SUITE_DIR := $(BUILD)/c_tests
SUITE_CFLAGS = -std=c99 -D_GNU_SOURCE $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -Iinclude \
    -I$(SUITE_DIR)
SUITE_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard c_tests/*.c c_tests/profiler/*.c))
HARNESS_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard c_tests/harness/*.c))
DLOPEN_SHIM := $(SUITE_DIR)/harness/through_dlopen.o
define LINK_WITH_HARNESS
@mkdir -p $(@D)
$(CC) $(SUITE_CFLAGS) $< $(BUILD)/c_tests/libharness.a $(LINK_WEIR) -ldl -o $@
endef
ON_SIM = LD_LIBRARY_PATH=$(SIM_DIR)

.PHONY: suite test-c test-static-destructor

$(SUITE_OBJECTS) $(HARNESS_OBJECTS): $(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(SUITE_CFLAGS) -MMD -MP -c $< -o $@

$(SUITE_DIR)/api.def: include/weir.h c_tests/harness/list_api.sh
	@mkdir -p $(@D)
	c_tests/harness/list_api.sh $< >$@

$(SUITE_DIR)/loading.o $(DLOPEN_SHIM): $(SUITE_DIR)/api.def

$(SUITE_DIR)/libharness.a: $(filter-out $(DLOPEN_SHIM),$(HARNESS_OBJECTS))
	$(AR) rcs $@ $^

$(SUITE_DIR)/suite: $(SUITE_OBJECTS) $(SUITE_DIR)/libharness.a | lib
	$(CC) $(CFLAGS) $^ $(LINK_WEIR) -pthread -ldl -o $@

$(SUITE_DIR)/suite-dlopen: $(SUITE_OBJECTS) $(DLOPEN_SHIM) $(SUITE_DIR)/libharness.a
	$(CC) $(CFLAGS) $^ -Wl,-rpath,$(LIB_DIR) -pthread -ldl -o $@

$(SUITE_DIR)/static_destructor: c_tests/cpp/exit/static_destructor.cpp include/weir.h | lib
	@mkdir -p $(@D)
	$(CXX) -std=c++11 $(WARNINGS) $(CPPFLAGS) $(CXXFLAGS) -Iinclude $< $(LINK_WEIR) -pthread -o $@

suite: lib $(SUITE_DIR)/suite $(SUITE_DIR)/suite-dlopen

test: test-c test-static-destructor

test-c: suite sim
	$(ON_SIM) $(SUITE_DIR)/suite --no-skips $(FILTER)
	$(ON_SIM) $(SUITE_DIR)/suite-dlopen --no-skips $(FILTER)

test-static-destructor: $(SUITE_DIR)/static_destructor sim
	$(ON_SIM) SIMCUDA_TEARDOWN=1 SIMCUDA_ABORT=1 $<

-include $(SUITE_OBJECTS:.o=.d) $(HARNESS_OBJECTS:.o=.d)
