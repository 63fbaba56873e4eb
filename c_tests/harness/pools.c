#include <stdarg.h>

#include "../harness.h"

weir_pool *new_pool_with(const char *options, ...) {
    char text[1024];
    const char *separator = *backend->options && *options ? "," : "";
    int used = snprintf(text, sizeof text, "%s%s", backend->options, separator);
    va_list arguments;
    va_start(arguments, options);
    vsnprintf(text + used, sizeof text - (size_t)used, options, arguments);
    va_end(arguments);

    weir_pool *pool;
    OK(weir_pool_create(backend->device, text, &pool));
    return pool;
}

weir_pool *new_pool(void) {
    weir_pool *pool;
    OK(weir_pool_create(backend->device, backend->options, &pool));
    return pool;
}

void *take_at(const char *file, int line, weir_pool *pool, size_t bytes, weir_stream stream) {
    void *block = NULL;
    check_status(file, line, "take", weir_pool_alloc(pool, bytes, stream, &block), WEIR_OK, "");
    if (!block || (uintptr_t)block % 256 != 0) fail_at(file, line, "bad block %p", block);
    return block;
}

weir_stats pool_stats(const weir_pool *pool) {
    weir_stats stats;
    OK(weir_pool_stats(pool, &stats, sizeof stats));
    return stats;
}

weir_stats device_stats(const char *device) {
    weir_stats stats;
    OK(weir_device_stats(device, &stats, sizeof stats));
    return stats;
}
