.PHONY: cli cli-bench

# Builds $(LIB_DIR)/weir, which has the library linked in.
cli:
	$(CARGO) build --release --locked -p weir-cli

cli-bench:
	$(CARGO) bench --locked -p weir-cli --bench long_log
