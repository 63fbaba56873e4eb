/* Control API of the simulated CUPTI. Every function is thread-safe. */
#ifndef SIMCUPTI_H
#define SIMCUPTI_H

#include <stdbool.h>
#include <stdint.h>

/* A kernel is launched. It runs at once unless kernels are held, and moves the clock by its
 * duration. `symbol` must stay valid. A duration of SIMCUPTI_NO_TIMES is a kernel whose times could
 * not be collected. */
void simcupti_launch(uint32_t device, uint32_t stream, const char *symbol, uint64_t duration_ns);
#define SIMCUPTI_NO_TIMES UINT64_MAX
/* Kernels launched while this is on stay unfinished until it is turned off. */
void simcupti_hold(bool held);
/* Moves the clock on. Nothing but this and kernels does. */
void simcupti_idle(uint64_t ns);
/* While this is on, CUPTI's own thread hands back no buffer. */
void simcupti_pause_worker(bool paused);
/* Makes the next call of `function` return `result` and do nothing else. */
void simcupti_fail(const char *function, int result);

typedef struct simcupti_state {
    bool subscribed, enabled;
    uint64_t bytes_lent; /* the client's buffers that are out */
} simcupti_state;

simcupti_state simcupti_get_state(void);

#endif
