.PHONY: test-simcuda

test: test-simcuda

test-simcuda: sim
	@$(MAKE) --no-print-directory --silent -C sim/cuda BUILD=$(SIM_DIR) check
