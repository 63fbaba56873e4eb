/* Benchmarks kernels the way Taichi does: warm up, clear the profiler, repeat, and take the least
 * time. It runs on a GPU if there is one, else on the host, and needs no CUDA toolkit.
 *
 *     cc benchmark.c -lweir -ldl -o benchmark
 *     ./benchmark [host | cuda]        `--ptx TYPE` prints that type's GPU kernels instead
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { WARM_UPS = 2, REPEATS = 10 };
static const size_t SIZES_KIB[] = {16, 1024, 65536};

static void stop(const char *why) {
    fprintf(stderr, "benchmark: %s\n", why);
    exit(EXIT_FAILURE);
}

static void check(weir_status status) {
    if (status != WEIR_OK) stop(weir_last_error());
}

/* ---- The kernels. `fill` sets every element to 1, and `reduce` adds them all to a total. ---- */

#define HOST_KERNELS(T, Sum)                                        \
    static void fill_##T(void *data, uint64_t count) {              \
        for (uint64_t i = 0; i < count; i++) ((T *)data)[i] = 1;    \
    }                                                               \
    static double reduce_##T(const void *data, uint64_t count) {    \
        Sum sum = 0;                                                \
        for (uint64_t i = 0; i < count; i++) sum += ((const T *)data)[i]; \
        return (double)sum;                                         \
    }

HOST_KERNELS(int32_t, int64_t)
HOST_KERNELS(int64_t, int64_t)
HOST_KERNELS(float, double)
HOST_KERNELS(double, double)

/* Opens a kernel in which each thread runs BODY on every element at %at that is its share. */
#define PTX_LOOP(NAME, T, BYTES, FIRST, BODY)                                                   \
    ".visible .entry " NAME "(.param .u64 data, .param .u64 count, .param .u64 total) {\n"      \
    "  .reg ." T " %value, %sum;\n"                                                             \
    "  .reg .u32 %block, %threads, %thread, %blocks, %low, %high, %lane, %distance;\n"          \
    "  .reg .u64 %data, %count, %total, %index, %stride, %at;\n"                                \
    "  .reg .f64 %wide, %theirs;\n"                                                             \
    "  .reg .pred %p;\n"                                                                        \
    "  ld.param.u64 %data, [data];\n"                                                           \
    "  ld.param.u64 %count, [count];\n"                                                         \
    "  mov.u32 %block, %ctaid.x;\n"                                                             \
    "  mov.u32 %blocks, %nctaid.x;\n"                                                           \
    "  mov.u32 %thread, %tid.x;\n"                                                              \
    "  mov.u32 %threads, %ntid.x;\n"                                                            \
    "  cvt.u64.u32 %index, %thread;\n"                                                          \
    "  mad.wide.u32 %index, %block, %threads, %index;\n"                                        \
    "  mul.wide.u32 %stride, %blocks, %threads;\n"                                              \
    "  " FIRST "\n"                                                                             \
    "next:\n"                                                                                   \
    "  setp.ge.u64 %p, %index, %count;\n"                                                       \
    "  @%p bra done;\n"                                                                         \
    "  mad.lo.u64 %at, %index, " BYTES ", %data;\n"                                             \
    "  " BODY "\n"                                                                              \
    "  add.u64 %index, %index, %stride;\n"                                                      \
    "  bra next;\n"                                                                             \
    "done:\n"

#define PTX(T, BYTES, ZERO, ONE, WIDEN)                                                         \
    ".version 7.0\n.target sm_60\n.address_size 64\n"                                           \
    PTX_LOOP("fill", T, BYTES, "mov." T " %value, " ONE ";", "st.global." T " [%at], %value;")  \
    "  ret;\n}\n"                                                                               \
    PTX_LOOP("reduce", T, BYTES, "mov." T " %sum, " ZERO ";",                                   \
             "ld.global." T " %value, [%at]; add." T " %sum, %sum, %value;")                    \
    "  " WIDEN " %wide, %sum;\n"                                                                \
    "  mov.u32 %distance, 16;\n"                                                                \
    "across_the_warp:\n"                                                                        \
    "  mov.b64 {%low, %high}, %wide;\n"                                                         \
    "  shfl.sync.bfly.b32 %low, %low, %distance, 31, 0xffffffff;\n"                             \
    "  shfl.sync.bfly.b32 %high, %high, %distance, 31, 0xffffffff;\n"                           \
    "  mov.b64 %theirs, {%low, %high};\n"                                                       \
    "  add.f64 %wide, %wide, %theirs;\n"                                                        \
    "  shr.u32 %distance, %distance, 1;\n"                                                      \
    "  setp.ne.u32 %p, %distance, 0;\n"                                                         \
    "  @%p bra across_the_warp;\n"                                                              \
    "  ld.param.u64 %total, [total];\n"                                                         \
    "  mov.u32 %lane, %laneid;\n"                                                               \
    "  setp.eq.u32 %p, %lane, 0;\n"                                                             \
    "  @%p red.global.add.f64 [%total], %wide;\n"                                               \
    "  ret;\n}\n"

typedef struct element_type {
    const char *name;
    weir_dtype dtype;
    void (*fill)(void *data, uint64_t count);
    double (*reduce)(const void *data, uint64_t count);
    const char *ptx;
} element_type;

static const element_type TYPES[] = {
    {"i32", WEIR_INT32, fill_int32_t, reduce_int32_t, PTX("s32", "4", "0", "1", "cvt.rn.f64.s32")},
    {"i64", WEIR_INT64, fill_int64_t, reduce_int64_t, PTX("s64", "8", "0", "1", "cvt.rn.f64.s64")},
    {"f32", WEIR_FLOAT32, fill_float, reduce_float, PTX("f32", "4", "0.0", "1.0", "cvt.f64.f32")},
    {"f64", WEIR_FLOAT64, fill_double, reduce_double, PTX("f64", "8", "0.0", "1.0", "mov.f64")},
};

/* ---- As much of the CUDA driver as launches them ---- */

static struct {
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*synchronize)(void);
    int (*load_module)(void **module, const void *image);
    int (*find_kernel)(void **kernel, void *module, const char *name);
    int (*launch)(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned shared_bytes, weir_stream, void **arguments, void **extra);
    int (*set_bytes)(void *device, unsigned char value, size_t bytes);
    int (*copy_to_host)(void *host, const void *device, size_t bytes);
} cuda;

#define CUDA(call) ((call) == 0 ? (void)0 : stop(#call " failed"))

static bool find(void *driver, const char *name, void *function) {
    void *symbol = dlsym(driver, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

/* False if there is no GPU that can run kernels. */
static bool open_gpu(void) {
    uint32_t gpus;
    check(weir_gpu_count(&gpus));
    void *driver = gpus > 0 ? dlopen("libcuda.so.1", RTLD_NOW) : NULL, *context;
    if (!(driver && find(driver, "cuDevicePrimaryCtxRetain", &cuda.retain_context) &&
          find(driver, "cuCtxSetCurrent", &cuda.set_context) &&
          find(driver, "cuCtxSynchronize", &cuda.synchronize) &&
          find(driver, "cuModuleLoadData", &cuda.load_module) &&
          find(driver, "cuModuleGetFunction", &cuda.find_kernel) &&
          find(driver, "cuLaunchKernel", &cuda.launch) &&
          find(driver, "cuMemsetD8_v2", &cuda.set_bytes) &&
          find(driver, "cuMemcpyDtoH_v2", &cuda.copy_to_host)))
        return false;
    CUDA(cuda.retain_context(&context, 0));
    CUDA(cuda.set_context(context));
    return true;
}

/* ---- The benchmark ---- */

static bool on_gpu;
static weir_pool *pool;
/* One times the work on the device, the other the launch and the wait as the host sees them. */
static weir_profiler *device_time, *wall_time;

typedef struct job {
    const element_type *type;
    bool reduces;
    void *gpu_kernel; /* NULL on the host */
    void *data;
    uint64_t count;
    double *total;
} job;

static void run(job *j) {
    enum { THREADS = 256, MOST_BLOCKS = 1024 };
    if (on_gpu) {
        uint64_t blocks = (j->count + THREADS - 1) / THREADS;
        void *arguments[] = {&j->data, &j->count, &j->total};
        CUDA(cuda.launch(j->gpu_kernel, blocks < MOST_BLOCKS ? (unsigned)blocks : MOST_BLOCKS, 1, 1,
                         THREADS, 1, 1, 0, NULL, arguments, NULL));
    } else if (j->reduces) {
        *j->total += j->type->reduce(j->data, j->count);
    } else {
        j->type->fill(j->data, j->count);
    }
}

static void run_timed(job *j, const char *name) {
    weir_span wall, device;
    check(weir_profiler_begin(wall_time, name, NULL, &wall));
    check(weir_profiler_begin(device_time, name, NULL, &device));
    run(j);
    check(weir_profiler_end(device_time, device));
    if (on_gpu) CUDA(cuda.synchronize());
    check(weir_profiler_end(wall_time, wall));
}

static void measure(job *j, void *module, size_t kib) {
    const char *name = j->reduces ? "reduce" : "fill";
    if (on_gpu) CUDA(cuda.find_kernel(&j->gpu_kernel, module, name));

    for (int i = 0; i < WARM_UPS; i++) run_timed(j, name);
    check(weir_profiler_clear(device_time));
    check(weir_profiler_clear(wall_time));
    for (int i = 0; i < REPEATS; i++) run_timed(j, name);

    weir_timing device, wall;
    check(weir_profiler_query(device_time, name, &device, sizeof device));
    check(weir_profiler_query(wall_time, name, &wall, sizeof wall));
    if (device.count != REPEATS) stop("a span was dropped");
    printf("%-7s %-4s %8zu %12.2f %12.2f %10.2f\n", name, j->type->name, kib,
           (double)device.min_ns / 1e3, (double)wall.min_ns / 1e3,
           (double)kib * 1024 / (double)device.min_ns);
}

static void measure_size(const element_type *type, void *module, size_t kib) {
    size_t element_bytes;
    check(weir_tensor_bytes(type->dtype, NULL, 0, &element_bytes));
    const int64_t shape[] = {(int64_t)(kib * 1024 / element_bytes)};
    void *data, *total;
    check(weir_pool_alloc_tensor(pool, "data", type->dtype, shape, 1, NULL, &data));
    check(weir_pool_alloc_tensor(pool, "total", WEIR_FLOAT64, NULL, 0, NULL, &total));
    if (on_gpu) CUDA(cuda.set_bytes(total, 0, sizeof(double)));
    else memset(total, 0, sizeof(double));

    job j = {type, false, NULL, data, (uint64_t)shape[0], total};
    measure(&j, module, kib);
    j.reduces = true;
    measure(&j, module, kib);

    double sum;
    if (on_gpu) CUDA(cuda.copy_to_host(&sum, total, sizeof sum));
    else sum = *j.total;
    if (sum != (double)j.count * (WARM_UPS + REPEATS)) stop("the kernels gave a wrong sum");
    check(weir_pool_free(pool, data, NULL));
    check(weir_pool_free(pool, total, NULL));
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (argc == 3 && strcmp(argv[1], "--ptx") == 0 && strcmp(argv[2], TYPES[i].name) == 0)
            return fputs(TYPES[i].ptx, stdout) == EOF;
    bool wants_host = argc == 2 && strcmp(argv[1], "host") == 0;
    bool wants_gpu = argc == 2 && strcmp(argv[1], "cuda") == 0;
    if (argc > 1 && !wants_host && !wants_gpu)
        stop("usage: benchmark [host | cuda | --ptx i32|i64|f32|f64]");
    on_gpu = !wants_host && open_gpu();
    if (wants_gpu && !on_gpu) stop("there is no GPU that can run kernels");

    const char *device = on_gpu ? "cuda:0" : "host";
    check(weir_pool_create(device, NULL, &pool));
    check(weir_profiler_create(device, NULL, &device_time));
    check(weir_profiler_create("host", NULL, &wall_time));
    check(weir_profiler_start(device_time));
    check(weir_profiler_start(wall_time));

    printf("On %s: the least time of %d runs, after %d to warm up\n", device, REPEATS, WARM_UPS);
    printf("%-7s %-4s %8s %12s %12s %10s\n", "kernel", "type", "KiB", "device us", "wall us",
           "GB/s");
    for (size_t t = 0; t < COUNT_OF(TYPES); t++) {
        void *module = NULL;
        if (on_gpu) CUDA(cuda.load_module(&module, TYPES[t].ptx));
        for (size_t s = 0; s < COUNT_OF(SIZES_KIB); s++)
            measure_size(&TYPES[t], module, SIZES_KIB[s]);
    }

    check(weir_profiler_destroy(wall_time));
    check(weir_profiler_destroy(device_time));
    check(weir_pool_destroy(pool));
    return EXIT_SUCCESS;
}
