# Each examples/NAME.c builds to $(BUILD)/examples/NAME.
EXAMPLES_DIR := $(BUILD)/examples

.PHONY: demo test-examples

BUILD_EXAMPLE = $(CC) -std=c99 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -Iinclude

$(EXAMPLES_DIR)/%: examples/%.c include/weir.h | lib
	@mkdir -p $(@D)
	$(BUILD_EXAMPLE) $< $(LINK_WEIR) -ldl -lm -o $@

$(EXAMPLES_DIR)/guide: packaging/tests/extract_examples.awk docs/guide.md | lib
	@mkdir -p $(@D)
	awk -v folder=$(@D) -f $^
	$(BUILD_EXAMPLE) $@.c $(LINK_WEIR) -o $@

demo: $(EXAMPLES_DIR)/demo
	@$<

# $(call check_example,NAME,GPUS,PATTERNS): with that many simulated GPUs, the example succeeds
# without a violation and prints each pattern.
define check_example
$(ON_SIM) SIMCUDA_ABORT=1 SIMCUDA_DEVICES=$(2) $(EXAMPLES_DIR)/$(1) > $(EXAMPLES_DIR)/$(1).$(2).txt
@for pattern in $(3); do grep -q "$$pattern" $(EXAMPLES_DIR)/$(1).$(2).txt \
    || { echo "$(1) did not print $$pattern"; exit 1; }; done
endef

test: test-examples

test-examples: $(addprefix $(EXAMPLES_DIR)/,demo guide neighbour_search server) sim
	$(call check_example,guide,1,)
	$(call check_example,demo,0,"on the host" ^Remedy: Splitting "fill output")
	$(call check_example,demo,1,"on GPU 0" ^Remedy: Splitting "fill output")
	$(call check_example,neighbour_search,0,\"host\" "4.64 GiB" "in batches" ^Found)
	$(call check_example,neighbour_search,1,\"pinned\" "4.64 GiB" "in batches" ^Found)
	$(call check_example,server,1,"code has 120 tokens")
