# The GPU kit builds, NVIDIA's assembler takes its PTX, and it passes on the simulated driver.
python3 -m venv build/ptxas
build/ptxas/bin/pip install --quiet --disable-pip-version-check --no-deps \
    nvidia-cuda-{nvcc,runtime}==13.2.86
CUDART_STATIC=$(find "$PWD/build/ptxas/lib" -name libcudart_static.a)
export CUDART_STATIC
make -j"$(nproc)" gpu-kit
test -x build/gpu-kit/parts/80-run/static_runtime

ptxas=$(find build/ptxas/lib -name ptxas)
for architecture in sm_75 sm_90 sm_120; do
    find build/gpu-kit -name '*.ptx' -print0 |
        xargs -0 -n 1 "$ptxas" --warning-as-error --gpu-name "$architecture" -o build/ptxas/out.cubin
done

make gpu-kit-dry-run
