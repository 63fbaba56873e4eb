#include "sweep.h"

#include "long_run.h"

enum {
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_NOT_SUPPORTED = 801,
    STICKY_SINCE_CUDA_12_8 = 721,
    NOT_YET_INVENTED = 12345
};

static const struct way {
    unsigned kind;
    int code;
    const char *name;
} WAYS[] = {
    /* The first learns which function each call is of. */
    {ONCE, CUDA_ERROR_UNKNOWN, "once"},
    {ONCE, CUDA_ERROR_OUT_OF_MEMORY, "once"},
    {ONCE, CUDA_ERROR_INVALID_VALUE, "once"},
    {ONCE, CUDA_ERROR_NOT_SUPPORTED, "once"},
    {ONCE, NOT_YET_INVENTED, "once"},
    {FROM_THEN_ON, NOT_YET_INVENTED, "from then on"},
    {FROM_THEN_ON, CUDA_ERROR_OUT_OF_MEMORY, "from then on"},
    {FUNCTION, CUDA_ERROR_UNKNOWN, "whenever it is called"},
    {FUNCTION, CUDA_ERROR_OUT_OF_MEMORY, "whenever it is called"},
    {STICKY, CUDA_ERROR_ILLEGAL_ADDRESS, "for good"},
    {STICKY, STICKY_SINCE_CUDA_12_8, "for good"},
};

typedef char function_name[48];

static struct fault {
    struct way way;
    unsigned step, call; /* from 1; step 0 is no fault */
    unsigned calls_of_function;
    function_name function;
} fault;

static struct {
    void (*scenario)(void), (*check)(void), (*finish)(void);
} swept;

static struct run {
    unsigned steps;
    bool has_struck;
    weir_status status;
    CUcontext contexts[2], caller;
    CUstream streams[80];
    size_t stream_count, heap_bytes;
} run;

bool has_struck(void) {
    return run.has_struck;
}

bool is_context_dead(void) {
    return run.has_struck && fault.way.kind == STICKY;
}

weir_status last_status(void) {
    return run.status;
}

void call_from(CUcontext context) {
    run.caller = context;
}

CUcontext context_of(int gpu) {
    if (!run.contexts[gpu]) CU(cu.DevicePrimaryCtxRetain(&run.contexts[gpu], gpu));
    return run.contexts[gpu];
}

CUstream stream_on(int gpu, unsigned flags) {
    CHECK(run.stream_count < COUNT_OF(run.streams));
    CU(cu.CtxSetCurrent(context_of(gpu)));
    CU(cu.StreamCreate(&run.streams[run.stream_count], flags));
    CU(cu.CtxSetCurrent(context_of(0)));
    return run.streams[run.stream_count++];
}

int64_t heap_growth(void) {
    return (int64_t)(heap_bytes() - run.heap_bytes);
}

void arm(void) {
    const int code = fault.way.code;
    if (is_context_dead()) {
        CUcontext ignored;
        CU(sim.fail("*", 1, code, SIMCUDA_FAIL_CONTEXT));
        CHECK_EQ(cu.CtxGetCurrent(&ignored), code);
    }
    CU(cu.CtxSetCurrent(run.caller));
    const bool is_first = ++run.steps == fault.step;
    if (!is_first && !run.has_struck) return;
    if (fault.way.kind == FROM_THEN_ON)
        CU(sim.fail("*", is_first ? fault.call : 1, code, SIMCUDA_FAIL_ALWAYS));
    else if (fault.way.kind == FUNCTION)
        CU(sim.fail(fault.function, is_first ? fault.calls_of_function : 1, code,
                    SIMCUDA_FAIL_ALWAYS));
    else if (is_first)
        CU(sim.fail("*", fault.call, code,
                    fault.way.kind == STICKY ? SIMCUDA_FAIL_CONTEXT : SIMCUDA_FAIL_ONCE));
}

/* Nobody can put the thread back as it was while the calls for that keep failing. */
static void check_thread_is_as_found(void) {
    const bool is_excused = run.has_struck && (fault.way.kind & (FROM_THEN_ON | FUNCTION));
    int mode = CAPTURE_GLOBAL;
    CU(cu.ThreadExchangeStreamCaptureMode(&mode));
    CUcontext current;
    CU(cu.CtxGetCurrent(&current));
    CHECK(is_excused || (mode == CAPTURE_GLOBAL && current == run.caller));
    while (current) {
        CU(cu.CtxPopCurrent(&current));
        CU(cu.CtxGetCurrent(&current));
    }
    CU(cu.CtxSetCurrent(context_of(0)));
}

/* Whether the status and the message own up to the fault. */
static bool reports_fault(weir_status status) {
    const int code = fault.way.code;
    const bool means_no = code == CUDA_ERROR_OUT_OF_MEMORY || code == CUDA_ERROR_INVALID_VALUE ||
                          code == CUDA_ERROR_NOT_SUPPORTED;
    /* A driver that never grants access cannot map, whatever its code. */
    if (status == WEIR_ERROR_UNAVAILABLE && fault.way.kind == FUNCTION &&
        strcmp(fault.function, "cuMemSetAccess") == 0)
        return strstr(weir_last_error(), fault.function);
    if (status == WEIR_ERROR_OUT_OF_MEMORY || status == WEIR_ERROR_UNAVAILABLE) return means_no;
    const bool is_one_function = fault.way.kind & (ONCE | FUNCTION);
    char number[16];
    snprintf(number, sizeof number, "(%d)", code);
    return status == WEIR_ERROR_DRIVER && strstr(weir_last_error(), number) &&
           strstr(weir_last_error(), is_one_function ? fault.function : "cu");
}

bool must_repeat(const char *file, int line, const char *call, weir_status status,
                 weir_status expected) {
    const bool strikes_now = run.steps == fault.step && *sim.last_failed();
    if (strikes_now && fault.way.kind == ONCE)
        snprintf(fault.function, sizeof fault.function, "%s", sim.last_failed());
    run.has_struck |= strikes_now;
    run.status = status;
    CU(sim.fail(NULL, 0, 0, 0));
    check_thread_is_as_found();

    /* Once calls have been given up, later ones find other blocks live than was planned. */
    const bool is_lasting = run.has_struck && fault.way.kind != ONCE;
    const bool is_off_plan = is_lasting && (status == WEIR_OK || status == WEIR_ERROR_WRONG_STATE ||
                                            status == WEIR_ERROR_OUT_OF_MEMORY);
    if (status != expected && !is_off_plan && !((strikes_now || is_lasting) && reports_fault(status)))
        check_status(file, line, call, status, expected, "");
    if (sim.violations() > 0) fail_at(file, line, "%s: %s", call, sim.last_violation());
    if (status != WEIR_OK) swept.check();
    return status != expected && !is_lasting;
}

static void end_run(void) {
    while (run.stream_count > 0) CU(cu.StreamDestroy(run.streams[--run.stream_count]));
    OK(weir_pool_destroy(NULL)); /* "a later call", which returns what the driver had refused */
    check_driver_is_clean();
    CHECK_EQ(device_stats("cuda:0").reserved_bytes, 0);
    CHECK_EQ(device_stats("pinned:0").reserved_bytes, 0);
    CU(cu.CtxSetCurrent(NULL));
    for (int gpu = 0; gpu < 2; gpu++) {
        unsigned flags;
        int is_active;
        if (run.contexts[gpu]) CU(cu.DevicePrimaryCtxRelease(gpu));
        CU(cu.DevicePrimaryCtxGetState(gpu, &flags, &is_active));
        if (is_active) FAIL("GPU %d's primary context is still retained", gpu);
    }
}

static void run_once(void) {
    run = (struct run){.heap_bytes = heap_bytes()};
    CU(cu.CtxSetCurrent(run.caller = context_of(0)));
    swept.scenario();
    CU(sim.release_all());
    CU(sim.drain());
    swept.finish();
    end_run();
}

/* Says whether the fault struck. */
static bool run_with_fault(void) {
    describe_failure("step %u, whose driver call %u %s gave %d %s", fault.step, fault.call,
                     fault.function, fault.way.code, fault.way.name);
    run_once();
    return run.has_struck;
}

/* Returns how many faults struck the step. */
static unsigned sweep_step(unsigned step, unsigned kinds) {
    static function_name functions[4096];
    unsigned struck = 0;
    for (unsigned call = 1; call < COUNT_OF(functions); call++) {
        fault = (struct fault){.way = WAYS[0], .step = step, .call = call};
        extend_timeout(1);
        if (!run_with_fault()) return struck;
        struck++;
        strcpy(functions[call], fault.function);
        for (unsigned earlier = 1; earlier <= call; earlier++)
            fault.calls_of_function += strcmp(functions[earlier], functions[call]) == 0;
        for (size_t i = 1; i < COUNT_OF(WAYS); i++) {
            fault.way = WAYS[i];
            if (fault.way.kind & kinds) struck += run_with_fault();
        }
    }
    FAIL("step %u makes too many driver calls", step);
}

/* The names of native frames are cached for the process, which would look like a leak. */
static size_t name_the_sweep(char *text, size_t size) { return (size_t)snprintf(text, size, "sweep"); }

void sweep(void (*scenario)(void), unsigned faults, void (*check)(void), void (*finish)(void)) {
    swept.scenario = scenario, swept.check = check, swept.finish = finish;
    count_heap_exactly();
    watch_for_failure();
    CU(cu.Init(0));
    describe_failure("no fault");
    OK(weir_set_source_finder(name_the_sweep));
    run_once();
    const unsigned steps = run.steps;
    const size_t warm_heap_bytes = heap_bytes();
    unsigned struck = 0;
    for (unsigned step = 1; step <= steps; step++) struck += sweep_step(step, faults);
    describe_failure("all faults together");
    CHECK_GE(struck, 1);
    if (!(faults & MAKES_CONTEXTS)) CHECK_LE(heap_bytes(), warm_heap_bytes + 4 * KiB); /* Lists keep their capacity. */
    report_count("faults", struck);
}
