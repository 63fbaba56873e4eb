// What the kit calls on a card and the simulator lacks, for the dry run. Linked with the simulator
// into a driver that hides the controls, so the kit takes the paths that it takes on a real one.
//
// No PTX runs. The two kernels of pattern.ptx are imitated, late, as on a busy card: the race
// detector sees the whole block, and the data is checked at its two ends.
#include <cstring>

#include "../sim/cuda/src/sim.h"
using namespace sim;

constexpr uint64_t kLaunchesBehind = 64;

API cuModuleLoadData(void **module, const void *image) {
    *module = strdup(static_cast<const char *>(image));
    return simcuda_set_lag(kLaunchesBehind);
}

API cuModuleGetFunction(void **function, void *module, const char *name) {
    std::string entry = std::string(".entry ") + name + "(";
    char *found = strstr(static_cast<char *>(module), entry.c_str());
    if (!found) return CUDA_ERROR_NOT_FOUND;
    *function = found;
    return CUDA_SUCCESS;
}

// 0, which is no block's seed, if nothing is mapped there.
static uint32_t word_at(uint64_t address) {
    uint32_t word = 0;
    if (Mapping *mapping = find_mapping(address))
        mapping->memory->data.read(address - mapping->start, &word, sizeof word);
    return word;
}

static CUresult check_ends(CUstream handle, uint64_t block, uint32_t words, uint32_t seed,
                           uint64_t damaged) {
    ENTER(Need::Context);
    std::shared_ptr<Stream> stream;
    TRY(use_stream(call, handle, stream));
    return submit(call, *stream, [=](Call &, Stream &on) {
        begin_work(on);
        end_op(on, [=] {
            if (word_at(block) == seed && word_at(block + 4 * uint64_t(words - 1)) == seed) return;
            Mapping &flag = *find_mapping(damaged);
            flag.memory->data.fill(damaged - flag.start, seed, sizeof seed);
        });
        return CUDA_SUCCESS;
    });
}

API cuLaunchKernel(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned, CUstream stream, void **arguments, void **) {
    auto wide = [&](int index) { return *static_cast<uint64_t *>(arguments[index]); };
    auto narrow = [&](int index) { return *static_cast<uint32_t *>(arguments[index]); };
    const uint64_t block = wide(0);
    const uint32_t words = narrow(1), seed = narrow(2);
    TRY(simcuda_step());
    if (!strncmp(static_cast<char *>(function), ".entry fill(", strlen(".entry fill(")))
        return cuMemsetD32Async(block, seed, words, stream);
    TRY(simcuda_kernel_read(stream, "check", 1, block, 4 * size_t(words)));
    return check_ends(stream, block, words, seed, wide(4));
}

// The driver's own pool, with no pooling.
API cuDeviceGetDefaultMemPool(void **pool, CUdevice) {
    *pool = nullptr;
    return CUDA_SUCCESS;
}
API cuMemPoolSetAttribute(void *, int, void *) { return CUDA_SUCCESS; }
API cuMemAllocAsync(CUdeviceptr *block, size_t bytes, CUstream) {
    return cuMemAlloc_v2(block, bytes);
}
API cuMemFreeAsync(CUdeviceptr block, CUstream) { return cuMemFree_v2(block); }
