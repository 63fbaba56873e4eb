# The `weir` command: its report in a real browser, and its memory on a very long log.
apt_install chromium fonts-dejavu-core python3-venv time
python3 -m venv build/browser-venv
build/browser-venv/bin/pip install --quiet --disable-pip-version-check playwright==1.66.1
make cli
build/browser-venv/bin/python cli/tests/browser.py \
    "${CARGO_TARGET_DIR:-target}/release/weir" build/browser
make cli-bench
