# Installs from a copy of the repository, deletes the copy, and uses what was installed.
apt_install build-essential cmake pkg-config shellcheck
shellcheck packaging/install.sh packaging/tests/install.sh c_tests/run/command.sh gpu_kit/parts/80-run/{run,build}
# Built here first, the dependencies serve both the copy and the later steps.
make all
packaging/tests/install.sh
