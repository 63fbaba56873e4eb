#!/bin/sh
# Usage: list_api.sh HEADER. Prints the whole C API, one function to a line, as
# FUNCTION(result, name, (parameters), (arguments)), or PROCEDURE(name, ...) where it gives nothing.
set -eu
${CC:-cc} -E -P -x c "$1" | awk '
    BEGIN { RS = ";" }
    !/typedef/ && match($0, /weir_[a-z_]+\(/) {
        gsub(/[ \n]+/, " ")
        match($0, /weir_[a-z_]+\(/)
        result = substr($0, 2, RSTART - 2)
        name = substr($0, RSTART, RLENGTH - 1)
        parameters = arguments = substr($0, RSTART + RLENGTH - 1)
        gsub(/[^(,]*[ *]/, "", arguments)
        sub(/^\(void\)$/, "()", arguments)
        head = result == "void " ? "PROCEDURE(" : "FUNCTION(" result ", "
        print head name ", " parameters ", " arguments ")"
    }'
