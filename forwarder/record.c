#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "library.h"
#include "process.h"

enum { RECORD_BYTES = 8192, VERDICTS_SHOWN = 3 };

static const char *const UNCOUNTED_NAMES[UNCOUNTED_KINDS] = {
    [UNCOUNTED_MANAGED] = "managed memory",
    [UNCOUNTED_GRAPHS] = "the allocation nodes of graphs",
    [UNCOUNTED_BEYOND_CARD] = "memory beyond the size of the card",
    [UNCOUNTED_NEWER_CALLS] = "calls that are newer than this Weir",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Mapped, so that the forwarder keeps no descriptor that the program could close and reuse. */
static char *page, *path;
static uint64_t peaks[MOST_GPUS], refusals;
static atomic_uint uncounted;
static atomic_bool has_weir;

/* "key value" lines, up to a NUL. */
static void write_page(void) {
    if (!page) return;
    char text[RECORD_BYTES], *end = text;
    const char *name = program_invocation_short_name;
    const size_t name_length = strcspn(name, "\n");
    end += sprintf(end, "pid %d\nname %.*s\nrefusals %" PRIu64 "\n", getpid(),
                   name_length < 60 ? (int)name_length : 60, name, refusals);
    for (int gpu = 0; gpu < MOST_GPUS; gpu++)
        if (peaks[gpu]) end += sprintf(end, "peak %d %" PRIu64 "\n", gpu, peaks[gpu]);
    for (int kind = 0; kind < UNCOUNTED_KINDS; kind++)
        if (uncounted >> kind & 1) end += sprintf(end, "uncounted %s\n", UNCOUNTED_NAMES[kind]);
    memcpy(page, text, (size_t)(end - text) + 1);
}

/* With no folder, as once the command has ended, the limits hold and nothing is recorded. */
static void open_page(void) {
    if (!settings()->records || asprintf(&path, "%s/XXXXXX", settings()->records) < 0) return;
    const int file = mkostemp(path, O_CLOEXEC);
    if (file < 0) return;
    if (posix_fallocate(file, 0, RECORD_BYTES) == 0) {
        void *mapped = mmap(NULL, RECORD_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (mapped != MAP_FAILED) page = mapped;
    }
    close(file);
}

static void write_note(const char *extension, int flags, const char *text) {
    char *note;
    if (!page || asprintf(&note, "%s.%s", path, extension) < 0) return;
    const int file = open(note, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
    free(note);
    if (file < 0) return;
    dprintf(file, "%s", text);
    close(file);
}

static bool enter(void) {
    return !has_inherited_driver() && pthread_mutex_lock(&lock) == 0;
}

static void leave(bool has_changed) {
    if (has_changed) write_page();
    pthread_mutex_unlock(&lock);
}

void start_record(void) {
    static bool has_tried;
    note_driver_started();
    if (!enter()) return;
    const bool is_first = !has_tried;
    has_tried = true;
    if (is_first) open_page();
    leave(is_first);
}

void record_peak(int gpu) {
    weir_stats stats;
    if (weir()->device_stats(name_of(gpu).text, &stats, sizeof stats) || !enter()) return;
    const bool has_risen = stats.peak_reserved_bytes > peaks[gpu];
    if (has_risen) peaks[gpu] = stats.peak_reserved_bytes;
    leave(has_risen);
}

void record_peaks_at_exit(void) {
    has_weir = true;
}

static void record_peaks(void *unused) {
    (void)unused;
    if (!has_weir || has_inherited_driver()) return;
    for (int gpu = 0, count = gpu_count(); gpu < count && gpu < MOST_GPUS; gpu++) record_peak(gpu);
}

/* Weir tells nothing of a GPU once its own exit handler has run, which is registered after any of
 * ours could be. The main thread's destructors, as of a thread_local, come before all of those. */
__attribute__((constructor)) static void watch_main_thread(void) {
    extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
    extern void *__dso_handle;
    __cxa_thread_atexit_impl(record_peaks, NULL, &__dso_handle);
}

/* It may come before the driver starts, when a fork is still allowed and must find no lock held. */
void record_uncounted(enum uncounted kind) {
    const bool is_new = !(atomic_fetch_or(&uncounted, 1u << kind) >> kind & 1);
    if (is_new && page && enter()) leave(true);
}

void record_refusal(const char *verdict) {
    if (!enter()) return;
    const bool is_shown = ++refusals <= VERDICTS_SHOWN;
    if (!is_shown) write_note("verdict", O_TRUNC, verdict);
    leave(true);
    if (is_shown) say("%s", verdict);
}

void record_kernels(const char *table) {
    write_note("kernels", O_APPEND, table);
}
