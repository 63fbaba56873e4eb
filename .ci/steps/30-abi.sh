# No released symbol, constant, prototype or struct field has changed.
make abi
