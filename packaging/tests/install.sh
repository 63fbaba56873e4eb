#!/usr/bin/env bash
# Installs Weir in every supported way from a copy of the repository, deletes the copy, then builds
# and runs the manual's examples against each result. Needs cmake and pkg-config.
# shellcheck disable=SC2046  # pkg-config's output is meant to be split
set -euo pipefail
cd "$(dirname "$0")/../.."
unset PREFIX LIBDIR DESTDIR SUDO_UID LD_LIBRARY_PATH PKG_CONFIG_PATH MAKEFLAGS

work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
set -o errtrace
readonly tree=$work/tree manual=$work/manual odd="$work/my libs & #1"

same() {
    [[ $1 == "$2" ]] || { printf 'got:\n%s\nwanted:\n%s\n' "$1" "$2" >&2 && return 1; }
}

# fails_with TEXT COMMAND...
fails_with() {
    if "${@:2}" >"$work/output" 2>&1; then echo "should have failed: ${*:2}" >&2 && return 1; fi
    grep -qF -- "$1" "$work/output" || { cat "$work/output" >&2 && return 1; }
}

files_in() {
    (cd "$1" && find . ! -type d | LC_ALL=C sort)
}

needs_libweir() {
    readelf --dynamic "$1" | grep -cF '[libweir.so.0]' || true
}

# Makes a folder with the manual's examples the current one.
enter_examples() {
    cd "$(mktemp -d "$work/user-XXXX")"
    cp "$manual"/* .
}

make_in_tree() {
    make --silent -C "$tree" "$@" >/dev/null
}

# The compiled crates come along, to save time; Weir's own are rebuilt, being newer.
copy_repository() {
    mkdir -p "$tree/target" "$manual"
    if [[ -d ${CARGO_TARGET_DIR:-target}/release ]]; then
        cp -a "${CARGO_TARGET_DIR:-target}/release" "$tree/target"
    fi
    unset CARGO_TARGET_DIR
    git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$tree"
    awk -v folder="$manual" -f packaging/tests/extract_examples.awk docs/cpp.md docs/install.md
}

install_everywhere() {
    (umask 077 && make_in_tree install PREFIX="$work/plain")
    make_in_tree install PREFIX="$odd" LIBDIR=lib64
    make_in_tree install PREFIX="$work/split" LIBDIR="$work/elsewhere/lib"
    make_in_tree install PREFIX="$work/before-move" LIBDIR=lib/"$(cc -print-multiarch)"
    make_in_tree install PREFIX="$work/final" DESTDIR="$work/stage"
    SOURCE_DATE_EPOCH=1 make_in_tree dist
    mv "$tree"/dist/weir-*.tar.gz "$work/first.tar.gz"
    SOURCE_DATE_EPOCH=1 make_in_tree dist
    cmp "$tree"/dist/weir-*.tar.gz "$work/first.tar.gz"
}

# shellcheck disable=SC2088  # the tilde is the installer's to expand
check_awkward_installs() {
    HOME=$work/home SUDO_UID=$UID make_in_tree install PREFIX='~/.local/' CARGO=false
    grep -qx "prefix=$work/home/.local" "$work/home/.local/lib/pkgconfig/weir.pc"

    touch "$work/home/.local/lib/libweir.so.0.999.0"
    make_in_tree install PREFIX=../home/.local
    same "$(files_in "$work/home/.local")" "$(files_in "$work/plain")"

    fails_with 'cannot use a PREFIX' make_in_tree install PREFIX="$work/a;b"
    fails_with 'run make first' \
        make_in_tree install PREFIX="$work/none" SUDO_UID=$UID CARGO_TARGET_DIR=unbuilt
    [[ ! -e $work/none && ! -e "$work/a;b" ]]
}

check_loader_cache() {
    cat >"$work/ldconfig" <<SCRIPT
#!/bin/sh
if [ \$# = 0 ]; then echo refreshed >>"$work/refreshes"; else echo "$work/system/lib: (x)"; fi
SCRIPT
    chmod +x "$work/ldconfig"
    local -x LDCONFIG=$work/ldconfig
    make_in_tree install PREFIX="$work/system"
    make_in_tree install PREFIX="$work/system" DESTDIR="$work/system-stage"
    make_in_tree install PREFIX="$work/plain"
    same "$(cat "$work/refreshes")" refreshed
    rm -r "$work/system" "$work/system-stage"
}

check_layout() {
    local lib=$work/plain/lib
    same "$("$work/plain/bin/weir" --version)" "weir $version"
    "$work/plain/bin/weir" doctor >/dev/null
    same "$(files_in "$work/plain/include")" "$(files_in "$repository/include")"
    same "$(readlink "$lib/libweir.so") $(readlink "$lib/libweir.so.0")" \
        "libweir.so.0 libweir.so.$version"
    same "$(objdump -p "$lib/libweir.so" | awk '/SONAME|R(UN)?PATH/ { print $2 }')" libweir.so.0
    same "$(find "$work/plain" ! -perm -o=r -o -type d ! -perm -o=x)" ""
}

# check_run PREFIX...: the command finds what it loads into a program, here on the simulated driver.
check_run() {
    local prefix programs=$repository/build/run
    make --silent -C "$repository" "$programs/fill-linked"
    for prefix; do
        same "$(LD_LIBRARY_PATH=$programs/driver XDG_CACHE_HOME=$work/cache \
            "$prefix/bin/weir" run --limit 32MiB "$programs/fill-linked" 2>/dev/null)" \
            "32 of 32 MiB, 0 free"
    done
}

check_pkg_config() (
    enter_examples
    same "$(PREFIX=$work/plain bash -e pkg-config.sh | grep -c "^Weir $version gave 0x")" 2
    same "$(needs_libweir hello) $(needs_libweir hello-static)" "1 0"

    export PKG_CONFIG_PATH=$work/plain/lib/pkgconfig
    pkg-config --validate weir weir-static
    cc -static hello.c $(pkg-config --static --cflags --libs weir) -o all-static 2>/dev/null
    ./all-static >/dev/null

    # A plug-in that embeds the archive stays loaded, and can hide it.
    cc -shared -fPIC hello.c $(pkg-config --cflags --libs weir-static) \
        -Wl,-z,defs,--exclude-libs,libweir.a -o plugin.so
    same "$(nm --dynamic --defined-only --just-symbols plugin.so)" main
    same "$(readelf --dynamic plugin.so | grep -c NODELETE)" 1

    # The flags are written out in install.sh: a new Rust may need more.
    local flag needed
    needed=$(rustc --crate-type=staticlib --print=native-static-libs -o empty.a - </dev/null 2>&1)
    for flag in ${needed##*native-static-libs:}; do
        [[ " -lc -lgcc_s $(pkg-config --static --libs weir) " == *" $flag "* ]]
    done
)

# pkg_config_links LIBDIR [OPTION]. As in a makefile, the shell reads pkg-config's escapes.
pkg_config_links() (
    enter_examples
    sh -c "cc hello.c $(PKG_CONFIG_PATH=$1/pkgconfig pkg-config "${@:2}" --cflags --libs weir)"
    LD_LIBRARY_PATH=$1 ./a.out >/dev/null
)

check_cmake() (
    enter_examples
    PREFIX=$1 bash -e cmake.sh >output
    grep -q '^Short by [1-9]' output
    same "$(needs_libweir out/tour)" 1
    grep -qF "weir_DIR:PATH=$1/" out/CMakeCache.txt
)

# cmake_links_c FIND_ARGUMENTS TARGET CMAKE_OPTION. It looks twice, as nested projects do.
cmake_links_c() (
    enter_examples
    cat >CMakeLists.txt <<PROJECT
cmake_minimum_required(VERSION 3.19)
project(hello C)
find_package(weir $1 REQUIRED)
find_package(weir REQUIRED)
add_executable(hello hello.c)
target_link_libraries(hello PRIVATE $2)
PROJECT
    cmake -S . -B out "$3" >/dev/null && cmake --build out >/dev/null && out/hello >/dev/null &&
        needs_libweir out/hello
)

check_cmake_variants() {
    local plain=-DCMAKE_PREFIX_PATH=$work/plain request
    same "$(cmake_links_c "$version EXACT" weir::static "$plain")" 0
    same "$(cmake_links_c "0.0...$version" weir::weir -Dweir_DIR="$odd/lib64/cmake/weir")" 1
    same "$(cmake_links_c "" weir::weir -DCMAKE_PREFIX_PATH="$work/elsewhere")" 1
    # As where /lib is a link to /usr/lib.
    mkdir "$work/merged" && ln -s ../plain/lib "$work/merged/lib"
    same "$(cmake_links_c "" weir::weir -DCMAKE_PREFIX_PATH="$work/merged")" 1
    for request in "$version.1" 99 "0.0...<$version"; do
        fails_with 'requested version' cmake_links_c "$request" weir::weir "$plain"
    done
}

check_staged() {
    [[ ! -e $work/final ]]
    same "$(grep -rlF "$work/stage" "$work/stage" || true)" ""
    mv "$work/stage$work/final" "$work/final"
    same "$(files_in "$work/final")" "$(files_in "$work/plain")"
    pkg_config_links "$work/final/lib"
    mv "$work/final" "$work/stage$work/final"
}

check_moved() {
    mv "$work/before-move" "$work/moved"
    check_cmake "$work/moved"
    check_run "$work/moved"
    mv "$work/plain" "$work/plain-moved"
    pkg_config_links "$work/plain-moved/lib" --define-prefix
    mv "$work/plain-moved" "$work/plain"
}

check_tarball() {
    tar -xzf "$work/first.tar.gz" -C "$work"
    local unpacked
    unpacked=$work/weir-$version-linux-$(uname -m)
    same "$(files_in "$unpacked")" "$(files_in "$work/plain")"
    pkg_config_links "$unpacked/lib"
    same "$(cmake_links_c "" weir::weir -DCMAKE_PREFIX_PATH="$unpacked")" 1
}

check_uninstall() {
    local uninstall=(make --silent -C "$repository" uninstall CARGO=false)
    touch "$work/plain/lib/libweird.so" "$work/plain/include/weir/theirs.h"
    "${uninstall[@]}" PREFIX="$work/plain"
    same "$(files_in "$work/plain")" $'./include/weir/theirs.h\n./lib/libweird.so'
    "${uninstall[@]}" PREFIX="$odd" LIBDIR=lib64
    "${uninstall[@]}" PREFIX="$work/split" LIBDIR="$work/elsewhere/lib"
    "${uninstall[@]}" PREFIX="$work/final" DESTDIR="$work/stage"
    same "$(find "$odd" "$work"/{split,elsewhere,stage} -mindepth 1 \
        \( ! -type d -o -name weir \))" ""
    [[ $("${uninstall[@]}" PREFIX="$odd" 2>&1) == *"check PREFIX and LIBDIR"* ]]
}

step() {
    echo "install: $*"
    "$@"
}

readonly repository=$PWD
step copy_repository
step install_everywhere
step check_awkward_installs
step check_loader_cache
step rm -r "$tree"
version=$(pkg-config --modversion "$work/plain/lib/pkgconfig/weir.pc")
step check_layout
step check_run "$work"/{plain,split} "$odd"
step check_pkg_config
step pkg_config_links "$odd/lib64"
step pkg_config_links "$work/elsewhere/lib"
step check_cmake "$work/plain"
step check_cmake_variants
step check_staged
step check_moved
step check_tarball
step check_uninstall
