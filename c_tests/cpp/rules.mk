# test-headers: weir.hpp, weir_dlpack.h and the manual's examples, with nothing else installed.
# test-hosts WHEELS=DIR: the same beside the real Thrust, RMM and DLPack; see .ci/steps.
HEADERS_OUT := $(BUILD)/headers
PUBLIC_HEADERS := $(wildcard include/*.h include/*.hpp include/weir/*.hpp)
HEADER_TESTS := $(wildcard c_tests/cpp/*.c c_tests/cpp/*.cpp)
HEADER_TEST_DEPENDS := $(PUBLIC_HEADERS) $(wildcard c_tests/cpp/*.h* c_tests/harness*.h \
                         c_tests/harness/*.h c_tests/harness/*.def)
# CI varies these two and HEADERS_OUT, which leaves the rest of the build alone.
USER_CC = $(CC) -std=c99
USER_CXX = $(CXX) -std=c++17
HEADERS_CC = $(USER_CC) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -Iinclude
HEADERS_CXX = $(USER_CXX) $(WARNINGS) $(CPPFLAGS) $(CXXFLAGS) -pthread -Iinclude
MANUAL := $(HEADERS_OUT)/manual
MANUAL_PROGRAMS := $(MANUAL)/tour $(MANUAL)/spans $(MANUAL)/pmr

.PHONY: test-headers test-hosts
test: test-headers

$(HEADERS_OUT)/%.c.o: c_tests/cpp/%.c $(HEADER_TEST_DEPENDS)
	@mkdir -p $(@D)
	$(HEADERS_CC) -c $< -o $@

$(HEADERS_OUT)/%.cpp.o: c_tests/cpp/%.cpp $(HEADER_TEST_DEPENDS)
	@mkdir -p $(@D)
	$(HEADERS_CXX) -c $< -o $@

$(HEADERS_OUT)/tests: $(HEADER_TESTS:c_tests/cpp/%=$(HEADERS_OUT)/%.o) \
                      $(BUILD)/c_tests/libharness.a | lib
	$(HEADERS_CXX) $^ $(LINK_WEIR) -ldl -o $@

# Each header stands alone, and is quiet under warnings stricter than ours.
$(HEADERS_OUT)/alone: $(PUBLIC_HEADERS)
	@mkdir -p $(@D)
	$(HEADERS_CXX) -Wshadow -Wconversion -fno-rtti -fsyntax-only -x c++ $(filter %.hpp,$^)
	echo '#include <weir_dlpack.h>' | $(HEADERS_CC) -Wshadow -Wconversion -fsyntax-only -x c -
	echo '#include <weir_dlpack.h>' | $(HEADERS_CXX) -std=c++11 -fsyntax-only -x c++ -
	@touch $@

$(MANUAL)/extracted: packaging/tests/extract_examples.awk docs/cpp.md
	@rm -rf $(@D) && mkdir -p $(@D)
	awk -v folder=$(@D) -f $^
	@touch $@

$(MANUAL_PROGRAMS): $(MANUAL)/extracted $(PUBLIC_HEADERS) | lib
	$(HEADERS_CXX) $@.cpp $(LINK_WEIR) -o $@

# $(call prints,COMMAND,TEXT): on the simulated driver it succeeds, and prints TEXT.
prints = output=$$(SIMCUDA_ABORT=1 $(ON_SIM) $(1)) && echo "$$output" | grep -q '$(2)'

test-headers: $(HEADERS_OUT)/tests $(HEADERS_OUT)/alone $(MANUAL_PROGRAMS) sim
	$(ON_SIM) $(HEADERS_OUT)/tests --no-skips $(FILTER)
	$(call prints,$(MANUAL)/tour,model/kv)
	$(call prints,$(MANUAL)/spans,100 measured)
	$(call prints,$(MANUAL)/pmr,^4194304 bytes)

ifdef WHEELS
include c_tests/cpp/hosts/rules.mk
endif
