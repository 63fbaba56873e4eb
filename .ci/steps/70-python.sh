# The Python package, installed both ways into fresh environments: from a wheel beside the newest
# libraries, and from a git URL beside the ones that the GPU kit must work with.
apt_install build-essential git python3-venv
work=$PWD/build/python-ci
rm -rf "$work"
mkdir -p "$work/target"
trap 'wait; rm -rf "$work"' EXIT # PyTorch takes gigabytes.
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_RETRIES=10
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# Runs two functions at once, a core each. The second one's output follows the first's.
side_by_side() {
    "$1" &
    local first=$! status=0
    "$2" >"$work/second.log" 2>&1 &
    wait $! || status=$?
    wait $first || status=$?
    cat "$work/second.log"
    return $status
}

enter() { export PATH=$work/$1/bin:$PATH XDG_CACHE_HOME=$work/$1/cache; }
install() { pip install --quiet --no-compile "$@"; }

# A stand-in takes the place of NVIDIA's maths libraries: 2.3 GB that cannot run without a card.
create() {
    python3 -m venv "$work/$1"
    enter "$1"
    shift
    install pytest==9.2.0 numpy==2.4.6 filelock fsspec jinja2 networkx sympy typing-extensions \
        cuda-pathfinder
    install --no-deps "$@"
    python sim/python/maths_stand_in.py
}

create_newest() {
    create wheel torch==2.16.0 cupy-cuda13x==14.2.0 nvidia-cuda-{crt,cupti,runtime}==13.2.86
    install rmm-cu13==26.10.0 hypothesis==6.179.0 mypy==2.5.0 ruff==0.17.8 hatchling==1.33.0
}

create_oldest() {
    create git torch==2.11.0 cupy-cuda13x==14.0.1 nvidia-cuda-crt==13.0.88 \
        nvidia-cuda-cupti==13.0.85 nvidia-cuda-runtime==13.0.96
}

create_both() { side_by_side create_newest create_oldest; }

build_wheel() {
    python3 -m pip wheel --quiet --wheel-dir "$work/dist" .
    make --silent sim
    cp -a "${CARGO_TARGET_DIR:-target}/release" "$work/target" # Spares the git build other crates.
}

# A library that failed to import would only make its tests skip.
test_package() {
    python -c "import $1"
    pytest -q -p no:cacheprovider -rs --durations=3
}

test_wheel() {
    enter wheel
    ruff check --no-cache .
    ruff format --no-cache --check .
    git ls-files '*.py' | grep -Ev '(^|/)(tests/|test_[^/]*$)' | xargs mypy --cache-dir "$work/mypy"
    install --no-index "$work"/dist/*.whl
    test_package torch,cupy,rmm
    python python/tests/numpy_suite.py
}

test_git() {
    enter git
    CARGO_TARGET_DIR=$work/target install "git+file://$PWD"
    test_package torch,cupy
}

create_both >"$work/create.log" 2>&1 &
creating=$!
build_wheel
wait $creating || { cat "$work/create.log"; exit 1; }
side_by_side test_wheel test_git
