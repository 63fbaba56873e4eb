// Prints the host time of each driver call that Weir makes, on an otherwise idle GPU.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "../../../sim/cuda/src/abi.h"

#define FUNCTION(name, parameters) extern "C" CUresult name parameters;
#include "../../../sim/cuda/src/functions.def"
#undef FUNCTION
#pragma weak cuStreamGetGreenCtx // since CUDA 12.4
extern "C" CUresult cuEventElapsedTime(float *, CUevent, CUevent);

namespace {

constexpr size_t MiB = 1 << 20;
constexpr int kCheapRounds = 2000, kCostlyRounds = 30;

std::map<std::string, std::vector<double>> samples; // microseconds, by call and variant
std::string variant;

template <class Call> double microseconds(Call call) {
    auto start = std::chrono::steady_clock::now();
    call();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
        .count();
}

template <class Call> void time_call(const char *name, Call call) {
    CUresult result;
    double spent = microseconds([&] { result = call(); });
    if (result) {
        fprintf(stderr, "%s%s returned %d\n", name, variant.c_str(), result);
        exit(1);
    }
    samples[name + variant].push_back(spent);
}
#define TIME(name, ...) time_call(#name, [&] { return name(__VA_ARGS__); })

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

void device_queries(CUcontext context) {
    int number;
    unsigned flags;
    size_t free, total;
    char name[256];
    const char *error_name;
    CUcontext current;
    unsigned long long id;
    TIME(cuDriverGetVersion, &number);
    TIME(cuGetErrorName, CUDA_ERROR_NOT_READY, &error_name);
    TIME(cuDeviceGetCount, &number);
    TIME(cuDeviceGet, &number, 0);
    TIME(cuDeviceGetName, name, sizeof name, 0);
    TIME(cuDeviceTotalMem_v2, &total, 0);
    CUuuid uuid;
    TIME(cuDeviceGetUuid_v2, &uuid, 0);
    TIME(cuDeviceGetAttribute, &number, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 0);
    TIME(cuDevicePrimaryCtxGetState, 0, &flags, &number);
    TIME(cuDevicePrimaryCtxRetain, &current, 0);
    TIME(cuDevicePrimaryCtxRelease_v2, 0);
    TIME(cuCtxGetCurrent, &current);
    TIME(cuCtxGetDevice, &number);
    TIME(cuCtxGetId, context, &id);
    TIME(cuCtxPushCurrent_v2, context);
    TIME(cuCtxPopCurrent_v2, &current);
    TIME(cuCtxSynchronize);
    TIME(cuMemGetInfo_v2, &free, &total);
}

void stream_queries(CUstream stream) {
    int status, mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    ull id;
    CUcontext context;
    TIME(cuStreamIsCapturing, stream, &status);
    TIME(cuStreamGetId, stream, &id);
    TIME(cuStreamGetCtx, stream, &context);
    TIME(cuStreamQuery, stream);
    CUgreenCtx green;
    if (cuStreamGetGreenCtx) TIME(cuStreamGetGreenCtx, stream, &green);
    for (int i = 0; i < 2; i++) TIME(cuThreadExchangeStreamCaptureMode, &mode);
}

void events(CUstream stream, bool timing) {
    variant = timing ? ", with timing" : ", without timing";
    CUevent pair[2];
    for (CUevent &event : pair) {
        TIME(cuEventCreate, &event, timing ? 0 : CU_EVENT_DISABLE_TIMING);
        TIME(cuEventRecord, event, stream);
        TIME(cuStreamWaitEvent, stream, event, 0);
        TIME(cuEventSynchronize, event);
        TIME(cuEventQuery, event);
    }
    float milliseconds;
    if (timing) TIME(cuEventElapsedTime, &milliseconds, pair[0], pair[1]);
    for (CUevent event : pair) TIME(cuEventDestroy_v2, event);
    variant = "";
}

void graph_ownership(CUstream stream) {
    int status;
    uint64_t id;
    CUgraph graph;
    CUuserObject object;
    TIME(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    CUhostFn nothing = [](void *) {};
    const void *tail;
    size_t count;
    TIME(cuLaunchHostFunc, stream, nothing, nullptr);
    TIME(cuStreamGetCaptureInfo_v2, stream, &status, &id, &graph, &tail, &count);
    TIME(cuGraphNodeGetDependencies, *static_cast<const CUgraphNode *>(tail), nullptr, &count);
    TIME(cuUserObjectCreate, &object, &samples, nothing, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    TIME(cuGraphRetainUserObject, graph, object, 1, 0);
    TIME(cuUserObjectRelease, object, 1);
    TIME(cuStreamEndCapture, stream, &graph);
    TIME(cuGraphDestroy, graph);
}

void plain_and_pinned(size_t bytes, CUstream stream) {
    CUdeviceptr block;
    void *pinned;
    TIME(cuMemAlloc_v2, &block, bytes);
    if (bytes <= 32 * MiB) { // pinning is slow, and its cost is linear
        TIME(cuMemHostAlloc, &pinned, bytes, 1);
        ull id;
        TIME(cuPointerGetAttribute, &id, CU_POINTER_ATTRIBUTE_BUFFER_ID, uintptr_t(pinned));
        // The copies of a sleep and a wake. Their time shows in the wait.
        TIME(cuMemcpyDtoHAsync_v2, pinned, block, bytes, stream);
        TIME(cuMemcpyHtoDAsync_v2, block, pinned, bytes, stream);
        TIME(cuStreamSynchronize, stream);
        TIME(cuMemFreeHost, pinned);
    }
    TIME(cuMemFree_v2, block);
}

void one_page(size_t bytes) {
    const CUmemLocation gpu{CU_MEM_LOCATION_TYPE_DEVICE, 0};
    const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, 0, gpu, nullptr, {}};
    const CUmemAccessDesc access{gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t granularity;
    CUdeviceptr range;
    CUmemGenericAllocationHandle page;
    TIME(cuMemGetAllocationGranularity, &granularity, &properties, 0);
    TIME(cuMemAddressReserve, &range, 2 * bytes, 0, 0, 0);
    TIME(cuMemCreate, &page, bytes, &properties, 0);
    const std::string size = variant;
    for (CUdeviceptr address : {range, range + bytes}) {
        variant = address == range ? size : size + ", as an alias";
        TIME(cuMemMap, address, bytes, 0, page, 0);
        TIME(cuMemSetAccess, address, bytes, &access, 1);
    }
    TIME(cuMemUnmap, range + bytes, bytes);
    variant = size;
    TIME(cuMemUnmap, range, bytes);
    TIME(cuMemRelease, page);
    TIME(cuMemAddressFree, range, 2 * bytes);
}

void peer_access() {
    int gpus, reachable = 0;
    TIME(cuDeviceGetCount, &gpus);
    if (gpus > 1) TIME(cuDeviceCanAccessPeer, &reachable, 0, 1);
    if (!reachable) {
        puts("No second GPU is reachable, so the calls for peers are left out.");
        return;
    }
    CUcontext peer;
    variant = ", making a context";
    TIME(cuDevicePrimaryCtxRetain, &peer, 1);
    variant = "";
    TIME(cuCtxEnablePeerAccess, peer, 0);
}

// At exit, so that a call that fails leaves the figures of those before it.
void print_costs() {
    std::vector<double> clock(kCheapRounds);
    for (double &sample : clock) sample = microseconds([] {});
    const double overhead = median(clock);
    printf("%-48s %12s %12s %6s\n", "Microseconds, less the clock's own", "median", "most",
           "calls");
    for (const auto &[call, spent] : samples)
        printf("%-48s %12.3f %12.3f %6zu\n", call.c_str(), std::max(0.0, median(spent) - overhead),
               *std::max_element(spent.begin(), spent.end()) - overhead, spent.size());
}

} // namespace

int main() {
    atexit(print_costs);
    CUcontext context;
    CUstream stream;
    int can_map;
    TIME(cuInit, 0);
    variant = ", making a context";
    TIME(cuDevicePrimaryCtxRetain, &context, 0);
    variant = "";
    TIME(cuCtxSetCurrent, context);
    TIME(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    TIME(cuDeviceGetAttribute, &can_map, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
         0);

    for (int round = 0; round < kCheapRounds; round++) {
        stream_queries(stream);
        events(stream, false);
        events(stream, true);
    }
    for (int round = 0; round < kCostlyRounds; round++) {
        device_queries(context);
        graph_ownership(stream);
        for (size_t megabytes : {2, 16, 128}) {
            variant = ", " + std::to_string(megabytes) + " MiB";
            plain_and_pinned(megabytes * MiB, stream);
            if (can_map) one_page(megabytes * MiB);
        }
        variant = "";
    }
    TIME(cuStreamDestroy_v2, stream);
    peer_access();
}
