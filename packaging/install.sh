#!/usr/bin/env bash
# install.sh install BUILT | uninstall | dist BUILT
# BUILT is cargo's output folder. Run by make, from the repository's root.
# shellcheck disable=SC2016  # ${prefix} and the like are for pkg-config to expand
set -euo pipefail
umask 022

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
readonly soname=libweir.so.0
readonly library=libweir.so.$version
readonly headers=(include/*.h include/*.hpp include/weir/*.hpp)
# Rust's runtime, less what every C compiler adds. Weir's threads and exit handlers outlive a
# dlclose, so a plug-in that embeds it must stay loaded.
readonly static_flags='-lpthread -ldl -lm -lrt -lutil -Wl,-z,nodelete'

fail() {
    echo "weir: $*" >&2
    exit 1
}

# absolute PATH BASE. Shells other than bash leave the tilde of PREFIX=~/.local to us.
absolute() {
    local path=$1
    [[ $path/ != [~]/* ]] || path=$HOME${path:1}
    [[ $path == /* ]] || path=$2/$path
    realpath --canonicalize-missing --no-symlinks -- "$path"
}

choose_folders() {
    prefix=$(absolute "${PREFIX:-/usr/local}" "$PWD")
    prefix=${prefix%/}
    libdir=$(absolute "${LIBDIR:-lib}" "$prefix")
    destdir=${DESTDIR:+$(absolute "$DESTDIR" "$PWD")}
    [[ $prefix$libdir != *[\$\"\\\;$'\n']* ]] ||
        fail 'pkg-config and CMake cannot use a PREFIX or LIBDIR with $ " \ ; or a line break'
    bin=$destdir$prefix/bin
    include=$destdir$prefix/include
    lib=$destdir$libdir
    libexec=$destdir$prefix/libexec/weir
}

# Every path that an install writes.
installed_files() {
    printf '%s\n' "$bin/weir" "${headers[@]/#include/"$include"}" \
        "$libexec"/{libweir_run.so,libweir.so} \
        "$lib"/{libweir.a,libweir.so,"$soname"} "$lib/$soname".* \
        "$lib"/pkgconfig/weir{,-static}.pc "$lib"/cmake/weir/weir-config{,-version}.cmake
}

# render TEMPLATE FOLDER [NAME VALUE]...: installs the template with each @NAME@ replaced.
render() {
    local target=$2/$1 text
    text=$(<"packaging/templates/$1.in")
    shift 2
    set -- "$@" VERSION "$version" STATIC_FLAGS "$static_flags"
    while (($#)); do
        text=${text//"@$1@"/"$2"}
        shift 2
    done
    install -D -m 644 /dev/stdin "$target" <<<"$text"
}

pc_escape() {
    printf '%s\n' "$1" | sed "s/[[:blank:]#']/\\\\&/g"
}

# copy_files BUILT PC_PREFIX
copy_files() {
    local built=$1 pc_prefix=$2 pc_libdir=$libdir file
    for file in libweir.so libweir.a libweir_run.so weir; do
        [[ -f $built/$file ]] || fail "$built/$file is missing: run make first, without sudo"
    done

    install -D -m 755 "$built/weir" "$bin/weir"
    for file in "${headers[@]}"; do
        install -D -m 644 "$file" "$include/${file#include/}"
    done
    install -D -m 644 "$built/libweir.a" "$lib/libweir.a"
    install -m 755 "$built/libweir.so" "$lib/$library"
    ln -sf "$library" "$lib/$soname"
    ln -sf "$soname" "$lib/libweir.so"
    # ldconfig would point the SONAME back at a higher version left from before.
    find -H "$lib" -maxdepth 1 -name "$soname.*" ! -name "$library" -delete

    # The command finds these from its own path, whatever LIBDIR is. The forwarder's SONAME is the
    # driver's, so it must stay out of the folders that ldconfig reads.
    install -D -m 755 "$built/libweir_run.so" "$libexec/libweir_run.so"
    ln -sf "$(realpath --relative-to="$libexec" "$lib")/$soname" "$libexec/libweir.so"

    [[ $libdir != "$prefix"/* ]] || pc_libdir='${prefix}'${libdir#"$prefix"}
    for file in weir.pc weir-static.pc; do
        render "$file" "$lib/pkgconfig" \
            PREFIX "$(pc_escape "$pc_prefix")" LIBDIR "$(pc_escape "$pc_libdir")"
    done
    render weir-config.cmake "$lib/cmake/weir" LIBRARY "$library" SONAME "$soname" \
        LIB_TO_INCLUDE "$(realpath --relative-to="$lib" "$include")"
    render weir-config-version.cmake "$lib/cmake/weir"
}

remove_files() {
    local folder
    installed_files | xargs --delimiter='\n' rm -f --
    for folder in "$include/weir" "$lib/cmake/weir" "$libexec"; do
        [[ ! -d $folder ]] || rmdir --ignore-fail-on-non-empty "$folder"
    done
}

# In the folders that it is configured for, the loader sees only what is in its cache.
loader_searches_libdir() {
    local folder
    while IFS=: read -r folder _; do
        [[ $folder != /* || ! $folder -ef $libdir ]] || return 0
    done < <($ldconfig -vNX 2>/dev/null)
    return 1
}

refresh_loader() {
    $ldconfig || echo "weir: run ldconfig as root, so that programs see the change" >&2
}

pack() {
    local name
    name=weir-$version-linux-$(uname -m)
    stage=$(mktemp -d)
    trap 'rm -rf "$stage"' EXIT
    PREFIX=/$name LIBDIR=lib DESTDIR=$stage choose_folders
    copy_files "$1" '${pcfiledir}/../..'
    mkdir -p dist
    tar --create --gzip --file="$stage/archive" --directory="$stage" \
        --sort=name --owner=0 --group=0 --numeric-owner \
        ${SOURCE_DATE_EPOCH:+--mtime="@$SOURCE_DATE_EPOCH"} "$name"
    mv "$stage/archive" "dist/$name.tar.gz"
    echo "dist/$name.tar.gz"
}

readonly ldconfig=${LDCONFIG:-/sbin/ldconfig}
case ${1:-} in
install)
    choose_folders
    copy_files "$2" "$prefix"
    echo "Installed Weir $version in $destdir$prefix"
    if [[ -n $destdir ]]; then
        exit
    elif loader_searches_libdir; then
        refresh_loader
    else
        echo "Add $libdir/pkgconfig to PKG_CONFIG_PATH and $libdir to LD_LIBRARY_PATH."
    fi
    ;;
uninstall)
    choose_folders
    [[ -e $lib/$soname ]] || echo "weir: there is no $lib/$soname: check PREFIX and LIBDIR" >&2
    remove_files
    if [[ -z $destdir ]] && loader_searches_libdir; then refresh_loader; fi
    ;;
dist) pack "$2" ;;
*) fail "usage: install.sh install BUILT | uninstall | dist BUILT" ;;
esac
