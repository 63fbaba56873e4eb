# Coverage-guided fuzzing, with libFuzzer and AddressSanitizer. Each target runs for FUZZ_SECONDS,
# and keeps its corpus and any failing input under $(FUZZ_DIR).
FUZZ_DIR := $(BUILD)/fuzz
FUZZ_SECONDS ?= 60
FUZZ_TARGETS := fuzz-options fuzz-calls
FUZZ_FLAGS_options := -max_len=400 -dict=fuzz/options.dict
FUZZ_FLAGS_calls := -max_len=2048 -len_control=0
FUZZ_SUPPORT := c_tests/support.c $(addprefix c_tests/reliability/,model.c live.c) \
	$(filter-out %/runner.c %/through_dlopen.c,$(wildcard c_tests/harness/*.c))

.PHONY: fuzz $(FUZZ_TARGETS)

fuzz: $(FUZZ_TARGETS)

# libFuzzer brings the main function, and notices a failed check only if it goes through exit.
$(FUZZ_DIR)/%: fuzz/%.c $(FUZZ_SUPPORT) | lib
	@mkdir -p $@-corpus
	$(CLANG) $(SUITE_CFLAGS) -Dmain=run_tests -c c_tests/harness/runner.c -o $@-runner.o
	$(CLANG) $(SUITE_CFLAGS) -D_exit=exit -fsanitize=fuzzer,address $@-runner.o $^ \
	    $(LINK_WEIR) -o $@

$(FUZZ_TARGETS): fuzz-%: $(FUZZ_DIR)/% sanitized-lib sim
	$(SANITIZED) $< -max_total_time=$(FUZZ_SECONDS) -timeout=60 -verbosity=0 -print_funcs=0 \
	    -print_final_stats=1 -detect_leaks=0 -artifact_prefix=$<- $(FUZZ_FLAGS_$*) $(FUZZ_FLAGS) $<-corpus
