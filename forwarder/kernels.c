#include "kernels.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "library.h"
#include "process.h"
#include "record.h"

static weir_profiler *_Atomic profilers[MOST_GPUS];

static void report(void) {
    for (int gpu = 0; gpu < MOST_GPUS && !has_inherited_driver(); gpu++) {
        weir_profiler *profiler = atomic_exchange(&profilers[gpu], NULL);
        char *table;
        if (!profiler) continue;
        if (weir()->profiler_report(profiler, WEIR_FORMAT_TEXT, &table) == WEIR_OK)
            record_kernels(table);
        else
            say("no kernel table for GPU %d: %s", gpu, weir()->last_error());
        weir()->string_free(table);
    }
}

/* No lock, since CUPTI may call the driver, and so the forwarder, while it starts. */
void time_kernels_on(int gpu) {
    static atomic_bool has_tried[MOST_GPUS];
    if (!settings()->times_kernels || gpu < 0 || gpu >= MOST_GPUS ||
        atomic_exchange(&has_tried[gpu], true) || !weir())
        return;
    weir_profiler *profiler;
    if (weir()->profiler_create(name_of(gpu).text, "kernels=on", &profiler) ||
        weir()->profiler_start(profiler)) {
        say("cannot time the kernels of GPU %d: %s", gpu, weir()->last_error());
        return;
    }
    profilers[gpu] = profiler;
    /* Registered last, it runs before CUPTI and the driver shut down. */
    atexit(report);
}
