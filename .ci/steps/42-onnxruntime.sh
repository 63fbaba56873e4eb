# weir_onnxruntime.h beside the real ONNX Runtime, which runs all-MiniLM-L6-v2 on a host pool.
apt_install build-essential curl ca-certificates
folder=build/onnxruntime
mkdir -p "$folder"

# The ONNX export of sentence-transformers/all-MiniLM-L6-v2.
model=$folder/all-MiniLM-L6-v2.onnx
is_whole() {
    echo "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e  $model" |
        sha256sum --check --status 2>/dev/null
}
if ! is_whole; then
    curl --fail --silent --show-error --location --retry 3 --output "$model" \
        "${HF_ENDPOINT:-https://huggingface.co}/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
    is_whole || { echo "$model is not the model that these tests expect" >&2; exit 1; }
fi

# One release from each side of 1.23, which gave allocators streams and statistics.
for version in 1.24.2 1.20.1; do
    prefix=$PWD/$folder/$version
    [ -e "$prefix/lib/libonnxruntime.so" ] ||
        micromamba create --quiet --yes --prefix "$prefix" --override-channels \
            --channel conda-forge "onnxruntime-cpp=$version=*_cpu"
    make -j"$(nproc)" --output-sync=target test-onnxruntime ORT="$prefix" ONNX_MODEL="$model"
done
