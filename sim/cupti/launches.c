/* The launches that the simulated driver lacks, so that the programs for a card can be tried
 * without one. No PTX runs: the kernels of spin.ptx and examples/benchmark.c are imitated. */
#include <stdlib.h>
#include <string.h>

#include "../cuda/simcuda.h"
#include "simcupti.h"

int cuStreamIsCapturing(void *stream, int *status);
int cuMemcpyDtoH_v2(void *host, uint64_t device, size_t bytes);
int cuMemcpyHtoD_v2(uint64_t device, const void *host, size_t bytes);

enum { NOT_FOUND = 500, BYTES_PER_NS = 1000 };

int cuModuleLoadData(void **module, const void *image) {
    *module = strdup(image);
    return 0;
}

/* A kernel is the text from its name on. */
int cuModuleGetFunction(void **kernel, void *module, const char *name) {
    const char *const entry = ".entry ";
    for (char *at = module; (at = strstr(at, entry));) {
        *kernel = at += strlen(entry);
        if (strncmp(at, name, strlen(name)) == 0 && at[strlen(name)] == '(') return 0;
    }
    return NOT_FOUND;
}

static int spin(void *stream, uint64_t ns) {
    int capturing, error = cuStreamIsCapturing(stream, &capturing);
    if (!error && !capturing) simcupti_launch(0, 1, "_Z4spinm", ns);
    return error ? error : simcuda_kernel(stream, "spin", ns, 0, 0);
}

static int add(uint64_t total, uint64_t count) {
    double sum;
    int error = cuMemcpyDtoH_v2(&sum, total, sizeof sum);
    sum += (double)count;
    return error ? error : cuMemcpyHtoD_v2(total, &sum, sizeof sum);
}

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads,
                   unsigned thread_y, unsigned thread_z, unsigned shared, void *stream,
                   void **arguments, void **extra) {
    (void)blocks, (void)y, (void)z, (void)threads, (void)thread_y, (void)thread_z, (void)shared;
    (void)extra;
    uint64_t *const *argument = (uint64_t **)arguments;
    if (*(char *)kernel == '_') return spin(stream, *argument[0]);

    uint64_t data = *argument[0], count = *argument[1];
    uint64_t bytes = count * (uint64_t)atoi(strstr(kernel, ".reg .") + strlen(".reg .f")) / 8;
    if (*(char *)kernel == 'f')
        return simcuda_kernel(stream, "fill", bytes / BYTES_PER_NS, data, bytes);
    int error = simcuda_kernel_read(stream, "reduce", bytes / BYTES_PER_NS, data, bytes);
    return error ? error : add(*argument[2], count);
}
