// librmm.so carries a private, statically linked CUDA runtime that only works on
// NVIDIA's driver. The pool and the arena reach it through a few exported one-line
// wrappers. Defining those here makes the dynamic linker bind them to the shared
// runtime instead; no allocation policy is replaced.
#pragma once

#include <cuda_runtime_api.h>
#include <rmm/cuda_device.hpp>

#include <cstdlib>

rmm::cuda_device_id rmm::get_current_cuda_device() {
    int device;
    if (cudaGetDevice(&device) != cudaSuccess) std::abort();
    return rmm::cuda_device_id{device};
}

std::pair<std::size_t, std::size_t> rmm::available_device_memory() {
    std::pair<std::size_t, std::size_t> memory;
    if (cudaMemGetInfo(&memory.first, &memory.second) != cudaSuccess) std::abort();
    return memory;
}

// The largest block that cudaMalloc grants, in whole 2 MiB pages.
inline std::size_t whole_card() {
    constexpr std::size_t page = 2 << 20;
    for (std::size_t bytes = rmm::available_device_memory().first / page * page; bytes;
         bytes -= page) {
        void *probe;
        if (cudaMalloc(&probe, bytes) == cudaSuccess) {
            cudaFree(probe);
            return bytes;
        }
        cudaGetLastError();
    }
    return 0;
}
