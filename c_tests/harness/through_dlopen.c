/* Linked in place of libweir, this makes the same tests reach it through dlopen and dlsym. */
#include <dlfcn.h>

#include "../harness.h"

/* Loads on first use, so each test's process loads the library itself, with its threads running. */
static void resolve(void **cache, const char *name, void *function) {
    void *symbol = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (!symbol) {
        void *library = dlopen("libweir.so.0", RTLD_NOW | RTLD_LOCAL);
        if (!library || !(symbol = dlsym(library, name))) FAIL("%s", dlerror());
        __atomic_store_n(cache, symbol, __ATOMIC_RELEASE);
    }
    memcpy(function, &symbol, sizeof symbol);
}

#define FORWARD(result, name, parameters, call) \
    result name parameters {                    \
        static void *cache;                     \
        result(*function) parameters;           \
        resolve(&cache, #name, &function);      \
        call;                                   \
    }
#define FUNCTION(result, name, parameters, arguments) \
    FORWARD(result, name, parameters, return function arguments)
#define PROCEDURE(name, parameters, arguments) FORWARD(void, name, parameters, function arguments)
#include "api.def"
