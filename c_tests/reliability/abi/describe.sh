#!/bin/sh
# Usage: describe.sh HEADER LIBRARY. Prints each fact that a compiled program relies on, one to a
# line. A struct's size is none: callers pass it.
set -eu
header=$1 library=$2
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

objdump -p "$library" | awk '$1 == "SONAME" { print "soname", $2 }'
nm -D --defined-only "$library" | awk '{ print "symbol", $3 }'

gcc -fsyntax-only -aux-info "$scratch/prototypes" -x c "$header"
sed -n 's/.*\*\/ extern \(.*weir_.*\);$/function \1/p' "$scratch/prototypes"

gcc -E -dM -x c "$header" | sed -n '/WEIR_H\b/d; /WEIR_API_VERSION/d; s/^#define \(WEIR_\)/constant \1/p'

gcc -E -P -x c "$header" >"$scratch/declarations"
# Without the names of a callback's parameters.
grep '^typedef .*weir_.*;$' "$scratch/declarations" | sed -E '/\(\*/s/ ?\w+(,|\);)/\1/g; s/;$//'

{
    printf '#include <stdio.h>\nint main(void) {\n'
    awk '/^typedef struct weir_[a-z_]* \{/ { name = $3; next }
         /^}/ { name = "" }
         name && match($0, /[a-z0-9_]+;/) {
             field = substr($0, RSTART, RLENGTH - 1)
             sub(/^ */, "")
             printf "printf(\"field of %s at %%zu: %s\\n\", offsetof(%s, %s));\n", name, $0, name, field
         }' "$scratch/declarations"
    echo '}'
} | gcc -include "$header" -x c - -o "$scratch/layouts"
"$scratch/layouts"
