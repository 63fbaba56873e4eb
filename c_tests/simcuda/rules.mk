.PHONY: test-simcuda

test: test-simcuda

test-simcuda: sim
	@$(MAKE) --no-print-directory --silent -C c_tests/simcuda BUILD=$(SIM_DIR) check
