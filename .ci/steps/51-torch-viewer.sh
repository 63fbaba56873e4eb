# A pool's snapshot in PyTorch's memory viewer. No wheel has the viewer, but Debian's source does.
apt_install chromium fonts-dejavu-core python3-venv xz-utils
command -v npm >/dev/null || apt_install npm
python3 -m venv build/browser-venv
build/browser-venv/bin/pip install --quiet --disable-pip-version-check playwright==1.66.1
work=$PWD/build/torch-viewer
if [ ! -f "$work/MemoryViz.js" ]; then (
    mkdir -p "$work/lists/partial" && cd "$work"
    npm pack --silent d3@5.16.0
    tar -xf d3-5.16.0.tgz --strip-components=2 package/dist/d3.min.js

    apt-get update -qq
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb-src $mirror trixie main" >sources.list
    apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work")
    "${apt[@]}" update
    "${apt[@]}" source --download-only pytorch
    tar -xf pytorch_2.6.*.orig.tar.xz --wildcards --transform 's,.*/,,' '*/viz/MemoryViz.js'
) fi
make lib
build/browser-venv/bin/python cli/tests/viewer.py \
    "${CARGO_TARGET_DIR:-target}/release/libweir.so" "$work"
