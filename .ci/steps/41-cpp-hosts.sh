# The C++ and DLPack headers beside the real Thrust, RMM and DLPack, and under other compilers.
apt_install build-essential clang libdlpack-dev
wheels=build/cpp-wheels
requirements=c_tests/cpp/hosts/requirements.txt
if ! cmp -s "$requirements" "$wheels/requirements.txt"; then
    rm -rf "$wheels"
    python3 -m pip install --quiet --no-deps --no-compile --only-binary :all: \
        --target "$wheels" --requirement "$requirements"
    cp "$requirements" "$wheels"
fi

build() {
    make -j"$(nproc)" --output-sync=target "$@"
}
build test-hosts WHEELS="$wheels"

real_dlpack="-DREAL_DLPACK -isystem $wheels/tvm_ffi/include"
build test-headers HEADERS_OUT=build/headers-clang \
    USER_CC="clang -std=c99 $real_dlpack" USER_CXX="clang++ -std=c++20 $real_dlpack"

sanitize="-fsanitize=address,undefined -fno-sanitize-recover=all"
build test-headers HEADERS_OUT=build/headers-sanitized \
    USER_CC="gcc -std=c99 $sanitize" USER_CXX="g++ -std=c++17 $sanitize"

# Either order compiles, with today's dlpack.h and with Debian's, which predates version 1.
for folder in "$wheels/tvm_ffi/include" /usr/include; do
    for order in "dlpack/dlpack.h weir.hpp" "weir.hpp dlpack/dlpack.h"; do
        printf '#include <%s>\n' $order |
            g++ -std=c++17 -Wall -Werror -Iinclude -I"$folder" -fsyntax-only -x c++ -
    done
done
