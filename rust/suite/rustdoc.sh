#!/bin/sh
# A stable rustdoc ignores the error code of a compile_fail test, so that a typo would pass it.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
