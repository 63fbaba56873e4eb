# See docs/install.md.
.PHONY: all install uninstall dist

# What install needs, so that `make && sudo make install` works.
.DEFAULT_GOAL := all
all: lib cli

# Through the environment, a path needs no quoting. packaging/install.sh has the defaults.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export LIBDIR := $(LIBDIR)
install uninstall: export DESTDIR := $(DESTDIR)

# Under sudo, cargo is seldom on the PATH, and root should not write to the user's build tree.
OWNER_USED_SUDO := $(and $(SUDO_UID),$(filter $(SUDO_UID),$(shell stat -c %u Makefile)))
install: $(if $(OWNER_USED_SUDO),,all)
	@packaging/install.sh install '$(LIB_DIR)'

uninstall:
	@packaging/install.sh uninstall

dist: all
	@packaging/install.sh dist '$(LIB_DIR)'
