#!/bin/sh
# Usage: check.sh MISUSE. Checks that memcheck reports each mistake, and nothing without one.
set -eu
misuse=$1

expect() {
    mistake=$1
    shift
    report=$(valgrind --quiet "$misuse" "$mistake" 2>&1)
    for words in "$@"; do
        case $report in
        *"$words"*) ;;
        *) printf 'memcheck did not say "%s" of %s:\n%s\n' "$words" "$mistake" "$report" && exit 1 ;;
        esac
    done
}

valgrind --quiet --error-exitcode=1 --leak-check=full "$misuse" none
expect overrun "Invalid write of size 1" "0 bytes after a block of size 1,024"
expect overrun-into-padding "Invalid write of size 1" "0 bytes after a block of size 1,000"
expect use-after-free "Invalid write of size 1" "8 bytes inside a block of size 1,024 free'd"
expect uninitialised "depends on uninitialised value"
echo "memcheck reports all four mistakes"
