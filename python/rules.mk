# The Python package, ready for $PYTHONPATH, in $(BUILD)/python. Wheels take their files from here.
PYTHON_PACKAGE := $(BUILD)/python/weir

.PHONY: python

# The hooks link to nothing: Python and libweir.so are both loaded before them.
python: lib forwarder
	mkdir -p $(PYTHON_PACKAGE)
	rm -rf $(PYTHON_PACKAGE)/*
	mkdir $(PYTHON_PACKAGE)/lib $(PYTHON_PACKAGE)/include
	cp -R python/weir/*.py python/weir/py.typed python/weir/adapters $(PYTHON_PACKAGE)/
	cp include/weir.h $(PYTHON_PACKAGE)/include/
	cp "$(LIB_DIR)/libweir.so" $(FORWARDER) $(PYTHON_PACKAGE)/lib/
	$(CC) -std=gnu11 -O2 $(CFLAGS) $(WARNINGS) -shared -fPIC -pthread -Iinclude -Ipython/weir/adapters \
		python/native/*.c $(LDFLAGS) -o $(PYTHON_PACKAGE)/lib/libweir_python.so
