/* A simulated CUPTI: kernel activity records, and nothing else. See README.md. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef NVIDIA_HEADERS
#include <cupti.h>
#else
#include "abi.h"
#endif
#include "simcupti.h"

#if CUPTI_MAJOR == 12
typedef CUpti_ActivityKernel9 kernel_record;
#else
typedef CUpti_ActivityKernel10 kernel_record;
#endif

/* Each buffer starts with a record of another kind and size, which a client must pass over. */
enum { OTHER_RECORD_BYTES = 32 };

typedef struct buffer {
    uint8_t *start;
    size_t size, used, unfinished;
    bool full;
    struct buffer *next;
} buffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Held from taking a buffer off the list until the client has it, so that a flush covers it. */
static pthread_mutex_t delivering = PTHREAD_MUTEX_INITIALIZER;

static simcupti_state state;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static buffer *buffers; /* oldest first; only the last may have room */
static uint64_t clock_ns = UINT64_C(1800000000) * 1000000000;
static uint64_t ticks_per_ns = 1; /* of the client's clock */
static CUpti_TimestampCallbackFunc client_clock;
static size_t dropped;
static uint32_t period_ms;
static bool traces_runtime, held, worker_paused, worker_started, shut_down;
static pthread_t worker;
static pid_t owner;
static const char *failing_function;
static CUptiResult failing_result;

static void require(bool condition, const char *function, const char *rule) {
    if (condition) return;
    fprintf(stderr, "simcupti: VIOLATION in %s: %s\n", function, rule);
    abort();
}

static bool driver_has_started(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *symbol = driver ? dlsym(driver, "cuDeviceGetCount") : NULL;
    int (*count_devices)(int *), count, not_initialized = 3;
    memcpy(&count_devices, &symbol, sizeof symbol);
    return symbol && count_devices(&count) != not_initialized;
}

static void unlock(const int *scope) {
    (void)scope;
    pthread_mutex_unlock(&lock);
}

#define LOCKED __attribute__((cleanup(unlock))) const int scope = pthread_mutex_lock(&lock)

/* Opens a function of the API, and holds the lock until its block ends. */
#define ENTER                                                                \
    require(!owner || owner == getpid(), __func__, "called in a forked child"); \
    LOCKED;                                                                  \
    CUptiResult refusal = admit(__func__);                                   \
    if (refusal) return refusal

static void shut_down_at_exit(void);

static CUptiResult admit(const char *function) {
    require(!shut_down, function, "called after CUPTI's exit handler");
    if (!owner) {
        require(driver_has_started(), function, "called before cuInit");
        owner = getpid();
        atexit(shut_down_at_exit);
    }
    if (!failing_function || strcmp(failing_function, function) != 0) return CUPTI_SUCCESS;
    failing_function = NULL;
    return failing_result;
}

static uint32_t version(void) {
    const char *given = getenv("SIMCUPTI_VERSION");
    return given ? (uint32_t)atoi(given) : CUPTI_MAJOR == 12 ? 27 : 130000;
}

/* ---- Buffers ---- */

typedef enum { FULL_ONES, FINISHED_ONES, EVERY_ONE } selection;

static buffer *take_next(selection which) {
    LOCKED;
    for (buffer **link = &buffers; *link; link = &(*link)->next) {
        buffer *found = *link;
        if (which != EVERY_ONE && (found->unfinished || (which == FULL_ONES && !found->full)))
            continue;
        *link = found->next;
        state.bytes_lent -= found->size;
        return found;
    }
    return NULL;
}

static void deliver(selection which) {
    pthread_mutex_lock(&delivering);
    for (buffer *next; (next = take_next(which)); free(next))
        complete(NULL, 0, next->start, next->size, next->used);
    pthread_mutex_unlock(&delivering);
}

static void *deliver_periodically(void *unused) {
    for (;; usleep(1000)) {
        bool due;
        {
            LOCKED;
            if (shut_down) return unused;
            due = period_ms && !worker_paused;
        }
        if (due) deliver(FULL_ONES);
    }
}

static void shut_down_at_exit(void) {
    if (owner != getpid()) return;
    {
        LOCKED;
        shut_down = true;
    }
    if (worker_started) pthread_join(worker, NULL);
    deliver(EVERY_ONE);
}

/* The buffer that the next record goes into, or NULL if the client lends none. */
static buffer *buffer_with_room(void) {
    buffer **link = &buffers;
    for (; *link; link = &(*link)->next)
        if (!(*link)->full) return *link;
    buffer lent = {NULL, 0, OTHER_RECORD_BYTES, 0, false, NULL};
    size_t most_records = SIZE_MAX;
    request(&lent.start, &lent.size, &most_records);
    require(lent.start || version() >= 27, "request", "before 12.9, no buffer is a crash");
    if (!lent.start) return NULL;
    require((uintptr_t)lent.start % 8 == 0, "request", "the buffer is not 8-byte aligned");
    require(lent.size >= lent.used + sizeof(kernel_record), "request", "no record fits");
    require(most_records == 0, "request", "a limit on records is not simulated");
    memset(lent.start, 0xa5, lent.size);
    ((CUpti_Activity *)lent.start)->kind =
        traces_runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_OVERHEAD;
    state.bytes_lent += lent.size;
    require((*link = malloc(sizeof lent)) != NULL, "request", "malloc failed");
    **link = lent;
    return *link;
}

/* Until a kernel has run, its record keeps its duration in `completed`. */
static void run(kernel_record *record) {
    if (record->completed != SIMCUPTI_NO_TIMES) {
        record->start = clock_ns * ticks_per_ns;
        record->end = (clock_ns += record->completed) * ticks_per_ns;
    }
    record->completed = 0;
}

/* ---- Controls ---- */

void simcupti_launch(uint32_t device, uint32_t stream, const char *symbol, uint64_t duration_ns) {
    LOCKED;
    buffer *into = state.enabled ? buffer_with_room() : NULL;
    kernel_record unseen, *record = into ? (kernel_record *)(into->start + into->used) : &unseen;
    record->kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    record->start = record->end = 0;
    record->completed = duration_ns;
    record->deviceId = device;
    record->streamId = stream;
    record->name = symbol;
    if (!held) run(record);
    if (!into) {
        dropped += state.enabled;
        return;
    }
    into->unfinished += held;
    into->used += sizeof *record;
    into->full = into->used + sizeof *record > into->size;
}

void simcupti_hold(bool hold) {
    LOCKED;
    held = hold;
    for (buffer *each = buffers; each && !held; each = each->next)
        for (; each->unfinished; each->unfinished--)
            run((kernel_record *)(each->start + each->used) - each->unfinished);
}

void simcupti_idle(uint64_t ns) {
    LOCKED;
    clock_ns += ns;
}

void simcupti_pause_worker(bool paused) {
    LOCKED;
    worker_paused = paused;
}

void simcupti_fail(const char *function, int result) {
    LOCKED;
    failing_function = function;
    failing_result = (CUptiResult)result;
}

simcupti_state simcupti_get_state(void) {
    LOCKED;
    return state;
}

/* ---- CUPTI's API ---- */

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                           void *user) {
    ENTER;
    (void)callback, (void)user;
    if (!handle) return CUPTI_ERROR_INVALID_PARAMETER;
    if (state.subscribed) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    state.subscribed = true;
    *handle = (CUpti_SubscriberHandle)&state;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    ENTER;
    require(state.subscribed && (void *)handle == &state, __func__, "no subscriber");
    state.subscribed = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requested,
                                           CUpti_BuffersCallbackCompleteFunc completed) {
    ENTER;
    if (!requested || !completed) return CUPTI_ERROR_INVALID_PARAMETER;
    request = requested;
    complete = completed;
    if (!worker_started)
        worker_started = !pthread_create(&worker, NULL, deliver_periodically, NULL);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    ENTER;
    if (kind == CUPTI_ACTIVITY_KIND_RUNTIME) return traces_runtime = true, CUPTI_SUCCESS;
    require(kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, __func__, "that kind is not simulated");
    require(request, __func__, "no callbacks");
    state.enabled = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    ENTER;
    if (kind == CUPTI_ACTIVITY_KIND_RUNTIME) return traces_runtime = false, CUPTI_SUCCESS;
    require(kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, __func__, "that kind is not simulated");
    state.enabled = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    {
        ENTER;
        if (!complete) return CUPTI_ERROR_INVALID_OPERATION;
    }
    deliver(flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? EVERY_ONE : FINISHED_ONES);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushPeriod(uint32_t milliseconds) {
    ENTER;
    period_ms = milliseconds;
    return CUPTI_SUCCESS;
}

/* Takes no lock, and works during the last delivery at exit. */
CUptiResult cuptiActivityGetNextRecord(uint8_t *start, size_t valid, CUpti_Activity **record) {
    if (!start) return CUPTI_ERROR_INVALID_PARAMETER;
    uint8_t *next = (uint8_t *)*record;
    if (next) next += next == start ? (size_t)OTHER_RECORD_BYTES : sizeof(kernel_record);
    else next = start;
    if (next >= start + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    ENTER;
    if (!count) return CUPTI_ERROR_INVALID_PARAMETER;
    require(!context && !stream, __func__, "only the global queue exists");
    *count = dropped;
    dropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp) {
    ENTER;
    if (!timestamp) return CUPTI_ERROR_INVALID_PARAMETER;
    if (client_clock) client_clock();
    *timestamp = clock_ns * ticks_per_ns;
    return CUPTI_SUCCESS;
}

static uint64_t real_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Only the clock's rate matters here. It is measured again if the thread was held up. */
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    ENTER;
    if (!clock) return CUPTI_ERROR_INVALID_PARAMETER;
    client_clock = clock;
    uint64_t outer, inner, ticks;
    do {
        const uint64_t before = real_ns(), first = clock(), from = real_ns();
        while ((inner = real_ns() - from) < 100000) {}
        ticks = clock() - first;
        outer = real_ns() - before;
    } while (outer > inner + inner / 10);
    ticks_per_ns = (ticks + inner / 2) / inner;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t *number) {
    ENTER;
    *number = version();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
#define NAME(code) if (result == code) return *text = #code, CUPTI_SUCCESS
    NAME(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES);
    NAME(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    return CUPTI_ERROR_INVALID_PARAMETER;
}
