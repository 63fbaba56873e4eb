/* The card as the program sees it: no larger than its limit, nor than its budget. */
#include "pools.h"
#include "process.h"

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Programs ask this of every GPU, so it makes no pool, which would take a seat and start a log. */
static size_t shown_total(int gpu, size_t card, weir_stats *stats) {
    const struct settings *chosen = settings();
    if (!weir() || weir()->device_stats(name_of(gpu).text, stats, sizeof *stats))
        *stats = (weir_stats){.limit_bytes = UINT64_MAX};
    const size_t share = (size_t)((unsigned __int128)card * chosen->budget_share >> 40);
    const size_t budget = chosen->budget_bytes ?: share ?: SIZE_MAX;
    return least(card, least(stats->limit_bytes, budget));
}

CUresult cuDeviceTotalMem_v2(size_t *total, int gpu) {
    TRY(driver()->cuDeviceTotalMem_v2(total, gpu));
    weir_stats stats;
    if (settings()->is_limited) *total = shown_total(gpu, *total, &stats);
    return CUDA_SUCCESS;
}

/* To the program, what it has freed is free. */
static size_t idle_in_pool(int gpu) {
    weir_pool *pool = existing_pool(SERVING, gpu);
    weir_stats stats;
    if (!pool || weir()->pool_stats(pool, &stats, sizeof stats)) return 0;
    return stats.reserved_bytes - stats.allocated_bytes;
}

static CUresult limit_figures(int gpu, size_t idle, size_t *free, size_t *total) {
    weir_stats stats;
    *total = shown_total(gpu, *total, &stats);
    const size_t used = stats.reserved_bytes - least(idle, stats.reserved_bytes);
    *free = least(*free, *total - least(used, *total));
    if (!settings()->has_budget) return CUDA_SUCCESS;

    weir_pool *pool;
    size_t room;
    TRY(open_pool(existing_pool(SERVING, gpu) ? SERVING : COUNTING, gpu, &pool));
    if (pool && weir()->pool_available(pool, &room) == WEIR_OK) *free = least(*free, room);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_out, size_t *total_out) {
    size_t free, total;
    TRY(driver()->cuMemGetInfo_v2(&free, &total));
    const int gpu = current_gpu();
    const size_t idle = idle_in_pool(gpu);
    free = least(free + idle, total);
    if (settings()->is_limited) TRY(limit_figures(gpu, idle, &free, &total));
    if (free_out) *free_out = free;
    if (total_out) *total_out = total;
    return CUDA_SUCCESS;
}
