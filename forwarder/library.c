#include "library.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "process.h"
#include "record.h"

static struct weir *_Atomic bound;

static const struct weir *bind(void *library) {
    struct weir *found = checked(malloc(sizeof *found)), *known = NULL;
    bool is_whole = dlsym(library, "weir_budget_join");
#define FIND(name) is_whole = is_whole && (found->name = dlsym(library, "weir_" #name));
    WEIR_FUNCTIONS(FIND)
    if (is_whole && atomic_compare_exchange_strong(&bound, &known, found)) return found;
    free(found);
    return known;
}

/* A copy that the program has loaded comes first, since each copy has a limit of its own. */
static const struct weir *loaded_copy(void) {
    if (bound) return bound;
    void *library = dlopen("libweir.so.0", RTLD_LAZY | RTLD_NOLOAD);
    return library ? bind(library) : NULL;
}

const struct weir *weir(void) {
    static atomic_flag has_complained = ATOMIC_FLAG_INIT;
    const struct weir *found = loaded_copy();
    if (!found && dlopen(settings()->library ?: "libweir.so.0", RTLD_NOW)) found = loaded_copy();
    if (found) return found;
    const char *why = dlerror();
    if (!atomic_flag_test_and_set(&has_complained))
        say("cannot load a libweir.so.0 as new as the command: %s", why ?: "no reason given");
    return NULL;
}

struct device_name name_of(int gpu) {
    struct device_name name;
    snprintf(name.text, sizeof name.text, "cuda:%d", gpu);
    return name;
}

static void *object_at(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : NULL;
}

void *weir_run_driver(const void *address_in_weir) {
    const struct weir *ours = loaded_copy();
    dlerror();
    if (!ours || object_at((void *)ours->pool_create) != object_at(address_in_weir)) return NULL;
    start_record();
    record_peaks_at_exit();
    return driver()->library;
}
