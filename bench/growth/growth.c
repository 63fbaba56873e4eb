/* Builds a large pool, then makes operations in it that callgrind counts. Prints one JSON object.
 *
 *     growth blocks|holes|streams|busy-streams COUNT attached|unattached
 */
#include <string.h>

#include <simcuda.h>
#include <valgrind/callgrind.h>

#include "churn.h"

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuStreamCreate(weir_stream *stream, unsigned flags);

#define CU(call) ((call) == 0 ? (void)0 : fail(#call " failed"))

enum { OPS = 20000, BLOCKS_PER_STREAM = 8, BLOCKS_AMONG_HOLES = 64, NON_BLOCKING = 1 };
/* Under valgrind a process has few addresses, and the simulator takes the card's from them. */
static const uint64_t CARD = 8ull << 30;

static bool attach, busy;

/* The multiples of 256 B up to 4 KiB. */
static size_t tiny_size(void) { return 256 * (1 + random_below(16)); }
static size_t hole_size(void) { return 16384 + 256 * random_below(9); }

static weir_stream new_stream(void) {
    weir_stream stream;
    CU(cuStreamCreate(&stream, NON_BLOCKING));
    if (attach) OK(weir_pool_attach_stream(pool, stream));
    if (busy) CU(simcuda_hold(stream));
    return stream;
}

/* A new stream starts every `per_stream` slots. */
static slot *new_slots(size_t count, size_t per_stream) {
    slot *slots = calloc(count, sizeof *slots);
    if (!slots) fail("out of host memory");
    for (size_t i = 0; i < count; i++)
        slots[i].stream = i % per_stream ? slots[i - 1].stream : new_stream();
    return slots;
}

static double status_bytes(const char *format) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    double kibibytes = -1;
    while (status && fgets(line, sizeof line, status)) sscanf(line, format, &kibibytes);
    if (kibibytes < 0) fail("cannot read /proc/self/status");
    fclose(status);
    return 1024 * kibibytes;
}

static uint64_t driver_calls(void) {
    simcuda_stats stats;
    CU(simcuda_get_stats(0, &stats));
    return stats.calls.total;
}

int main(int argc, char **argv) {
    size_t items = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (!items) fail("usage: growth blocks|holes|streams|busy-streams COUNT attached|unattached");
    const bool holes = !strcmp(argv[1], "holes"), blocks = !strcmp(argv[1], "blocks");
    busy = !strcmp(argv[1], "busy-streams");
    attach = !strcmp(argv[3], "attached");
    if (!holes && !blocks && !busy && strcmp(argv[1], "streams")) fail("unknown shape");

    void *context;
    CU(simcuda_set_capacity(0, CARD));
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxSetCurrent(context));
    OK(weir_pool_create("cuda:0", NULL, &pool));

    size_t (*size)(void) = blocks ? tiny_size : holes ? hole_size : small_size;
    size_t count = blocks  ? items
                   : holes ? 2 * items + BLOCKS_AMONG_HOLES
                           : items * BLOCKS_PER_STREAM;
    slot *slots = new_slots(count, blocks || holes ? count : BLOCKS_PER_STREAM);
    const double resident = status_bytes("VmRSS: %lf");
    fill(slots, count, size);
    if (holes) {
        for (size_t i = 0; i < 2 * items; i += 2)
            OK(weir_pool_free(pool, slots[i].block, slots[i].stream));
        slots += 2 * items;
        count = BLOCKS_AMONG_HOLES;
    }

    churn(slots, count, size, 10 * OPS);
    const uint64_t calls_before = driver_calls();
    CALLGRIND_START_INSTRUMENTATION;
    churn(slots, count, size, OPS);
    CALLGRIND_STOP_INSTRUMENTATION;

    if (simcuda_violations()) fail(simcuda_last_violation());
    printf("{\"ops\": %d, \"calls_per_op\": %f, \"host_bytes_per_item\": %f}\n", OPS,
           (double)(driver_calls() - calls_before) / OPS,
           (status_bytes("VmHWM: %lf") - resident) / (double)items);
}
