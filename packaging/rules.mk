include packaging/tests/rules.mk
