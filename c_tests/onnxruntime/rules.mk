# test-onnxruntime ORT=PREFIX ONNX_MODEL=FILE: weir_onnxruntime.h beside the real ONNX Runtime.
# .ci/steps/42-onnxruntime.sh fetches both.
.PHONY: test-onnxruntime

ifndef ORT
test-onnxruntime:
	$(error set ORT and ONNX_MODEL, as .ci/steps/42-onnxruntime.sh does)
else
ORT_OUT := $(BUILD)/onnxruntime/tests-$(notdir $(ORT))
ORT_TESTS := $(wildcard c_tests/onnxruntime/*.c)
ORT_DEPENDS := include/weir.h include/weir_onnxruntime.h
ORT_FLAGS = $(WARNINGS) -Wshadow $(CPPFLAGS) -pthread -Iinclude \
    $(addprefix -isystem $(ORT)/include/onnxruntime,/ /core/session)
ORT_CC = $(CC) -std=c99 $(CFLAGS) $(ORT_FLAGS)
ORT_CXX = $(CXX) -std=c++11 $(CXXFLAGS) $(ORT_FLAGS)
LINK_ORT = $(LINK_WEIR) -L$(ORT)/lib -lonnxruntime -Wl,-rpath,$(abspath $(ORT))/lib -ldl

$(ORT_OUT):
	mkdir -p $@

$(ORT_OUT)/as-c $(ORT_OUT)/as-c++: $(ORT_TESTS) c_tests/onnxruntime/ort_support.h $(ORT_DEPENDS) \
    $(BUILD)/c_tests/libharness.a | lib $(ORT_OUT)
$(ORT_OUT)/as-c:
	$(ORT_CC) $(ORT_TESTS) $(BUILD)/c_tests/libharness.a $(LINK_ORT) -o $@
$(ORT_OUT)/as-c++:
	$(ORT_CXX) -x c++ $(ORT_TESTS) -x none $(BUILD)/c_tests/libharness.a $(LINK_ORT) -o $@

$(ORT_OUT)/manual: packaging/tests/extract_examples.awk docs/onnxruntime.md $(ORT_DEPENDS) \
    | lib $(ORT_OUT)
	awk -v folder=$(@D) -f $< docs/onnxruntime.md
	$(ORT_CC) $(@D)/load.c $(LINK_ORT) -o $@

test-onnxruntime: $(ORT_OUT)/as-c $(ORT_OUT)/as-c++ $(ORT_OUT)/manual sim
	echo '#include <weir_onnxruntime.h>' | $(ORT_CC) -Wconversion -fsyntax-only -x c -
	echo '#include <weir_onnxruntime.h>' | $(ORT_CXX) -fno-exceptions -fsyntax-only -x c++ -
	ONNX_MODEL=$(ONNX_MODEL) $(ON_SIM) $(ORT_OUT)/as-c --no-skips $(FILTER)
	ONNX_MODEL=$(ONNX_MODEL) $(ON_SIM) $(ORT_OUT)/as-c++ --no-skips $(FILTER)
	$(call prints,$(ORT_OUT)/manual $(ONNX_MODEL) limit=256MiB,MiB)
	! $(ORT_OUT)/manual $(ONNX_MODEL) limit=32MiB 2>$(ORT_OUT)/verdict
	grep -q 'limit' $(ORT_OUT)/verdict
endif
