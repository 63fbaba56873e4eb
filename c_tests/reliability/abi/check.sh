#!/bin/sh
# Usage: check.sh HEADER LIBRARY [--record]. Fails if a recorded fact no longer holds, or a new one
# is not recorded. With --record it adds the new ones under the header's WEIR_API_VERSION.
set -eu
export LC_ALL=C
here=$(dirname "$0")
facts=$(sh "$here/describe.sh" "$1" "$2")
recorded=$(cat "$here"/version-*.txt)

lost=$(echo "$recorded" | grep -vxF "$facts" || true)
if [ -n "$lost" ]; then
    printf 'The ABI may only grow, but these are gone or have changed:\n%s\n' "$lost"
    exit 1
fi

new=$(echo "$facts" | grep -vxF "$recorded" | sort)
if [ -z "$new" ]; then
    echo "All $(echo "$facts" | wc -l) facts of the ABI are as recorded"
elif [ "${3-}" = --record ]; then
    echo "$new" >>"$here/version-$(sed -n 's/^#define WEIR_API_VERSION //p' "$1").txt"
else
    printf 'These are new:\n%s\n' "$new"
    echo "Raise WEIR_API_VERSION if that version has been released, then run make abi-record."
    exit 1
fi
