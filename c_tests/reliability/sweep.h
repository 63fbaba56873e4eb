/* The fault sweep. A scenario is run once for each driver call that Weir makes in it and each way
 * in which that call can fail. Faults are armed only inside STEP, so the scenario's own driver
 * calls always work. */
#ifndef SWEEP_H
#define SWEEP_H

#include "../support.h"

enum {
    ONCE = 1,         /* the call fails, and the driver works again */
    FROM_THEN_ON = 2, /* so does every later call */
    FUNCTION = 4,     /* so does every later call of the same function */
    STICKY = 8,       /* GPU 0's context dies */
    EVERY_FAULT = ONCE | FROM_THEN_ON | FUNCTION | STICKY,
    /* The simulator remembers each destroyed context, so the heap cannot stay as it was. */
    MAKES_CONTEXTS = 16
};

/* The driver must not have been started. After each run the driver is healed, `finish` gives back
 * what the scenario could not, and nothing may be left. `check` is called after every step. */
void sweep(void (*scenario)(void), unsigned faults, void (*check)(void), void (*finish)(void));

/* A Weir call that gives `expected`, or else the fault. After a fault that strikes once it is
 * repeated, and must then give `expected`. The value is the last status. */
#define STEP_GIVING(expected, call)                         \
    ((arm(), must_repeat(HERE, #call, call, expected))      \
         ? (void)(arm(), must_repeat(HERE, #call, call, expected)) \
         : (void)0,                                         \
     last_status())
/* Whether the call succeeded. */
#define STEP(call) (STEP_GIVING(WEIR_OK, call) == WEIR_OK)
void arm(void);
bool must_repeat(const char *file, int line, const char *call, weir_status status,
                 weir_status expected);
weir_status last_status(void);

/* Whether a fault has struck in this run, and whether it was one that kills the context. */
bool has_struck(void);
bool is_context_dead(void);
/* The thread's context during the following steps: GPU 0's unless this is called. */
void call_from(CUcontext context);
/* The GPU's primary context, retained until the end of the run. */
CUcontext context_of(int gpu);
/* A stream that lives until the end of the run. */
CUstream stream_on(int gpu, unsigned flags);
/* What malloc has handed out since the run began. The simulator's pinned memory is malloc's. */
int64_t heap_growth(void);

#endif
