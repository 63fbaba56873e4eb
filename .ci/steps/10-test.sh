# The README's test command. C and C++ are built with warnings as errors there.
apt_install build-essential
make -j"$(nproc)" --output-sync=target test
