# The libcuda.so.1 that `weir run` puts in front of the driver. driver.h says how it forwards.
FORWARDER := $(BUILD)/forwarder/libweir_run.so
# `weir run` links the machine's driver under this name, beside a link to the forwarder.
DRIVER_ALIAS := libweir_driver.so

# The empty library only gives the linker that name. An old-style rpath comes before the
# program's own search path. -Bsymbolic keeps the forwarder's own addresses in cuGetProcAddress.
$(FORWARDER): $(wildcard forwarder/*.c forwarder/*.h forwarder/*.def) include/weir.h
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-soname,$(DRIVER_ALIAS) -x c /dev/null -o $(@D)/empty.so
	$(CC) -std=gnu11 -D_GNU_SOURCE -DDRIVER_ALIAS='"$(DRIVER_ALIAS)"' -O2 $(CPPFLAGS) $(CFLAGS) \
	    $(filter-out -Wpedantic,$(WARNINGS)) -shared -fPIC -fvisibility=hidden -pthread -Iinclude \
	    $(filter %.c,$^) $(LDFLAGS) -ldl -Wl,--no-as-needed $(@D)/empty.so \
	    -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs \
	    -Wl,--disable-new-dtags,-rpath,'$$ORIGIN' -o $@

.PHONY: forwarder
forwarder: $(FORWARDER)
