/* Blocks that outlive their larger neighbours do not pin the card. */
#include <unistd.h>

#include "support.h"

/* Fills most of the card with large blocks, keeping a smaller one after each. Gives what is held
 * once the large ones have gone. */
static uint64_t held_for_survivors(size_t card, size_t least, size_t most, uint64_t *live) {
    static void *large[2000], *kept[2000];
    weir_pool *pool = new_pool_on_card(card, "");
    uint64_t seed = 5, held = 0;
    for (int burst = 0; burst < 2; burst++) {
        size_t count = 0;
        for (; pool_stats(pool).allocated_bytes < card / 10 * 9; count++) {
            large[count] = take(pool, 24 * MiB + random_below(&seed, 136 * MiB), NULL);
            kept[count] = take(pool, least + random_below(&seed, most - least), NULL);
        }
        for (size_t i = 0; i < count; i++) give(pool, large[i], NULL);
        if (burst == 1) OK(weir_pool_trim(pool, 0));
        held = reserved(pool), *live = pool_stats(pool).allocated_bytes;
        for (size_t i = 0; i < count; i++) give(pool, kept[i], NULL);
    }
    DESTROY(pool);
    return held;
}

SIM_POOL_TEST(small_ones_hold_their_own_size, ON_GPU | VIRTUAL) {
    uint64_t live, held = held_for_survivors(80 * GiB, 256, MiB, &live);
    CHECK_LE(held, live + live / 8 + 32 * MiB);
}

SIM_POOL_TEST(medium_ones_keep_off_large_pages, MAPPED | VIRTUAL) {
    uint64_t live, held = held_for_survivors(80 * GiB, 2 * MiB, 6 * MiB, &live);
    CHECK_LE(held, live + 80 * GiB / 50);
}

SIM_POOL_TEST(a_full_pool_puts_a_block_in_either_zone, ON_GPU | VIRTUAL) {
    weir_pool *pool = new_pool_on_card(GiB, "wait=0");
    void *large = take(pool, GiB - MiB / 2, NULL);
    give(pool, take(pool, MiB / 2, NULL), NULL);
    give(pool, large, NULL);
    OK(weir_pool_trim(pool, 0));
    void *small = take(pool, KiB, NULL);
    large = take(pool, GiB - PAGE, NULL);
    give(pool, take(pool, PAGE - KiB, NULL), NULL);
    give(pool, small, NULL), give(pool, large, NULL);
    DESTROY(pool);
}

TEST(a_large_host_block_asks_for_huge_pages) {
    if (access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0) skip("no huge pages");
    weir_pool *pool = new_pool_on("host", "limit=128MiB");
    char *block = take(pool, 64 * MiB, NULL), line[512];
    FILE *maps = fopen("/proc/self/smaps", "r");
    bool is_ours = false, is_advised = false;
    for (uintptr_t start, end; fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
            is_ours = start <= (uintptr_t)block && (uintptr_t)block < end;
        is_advised |= is_ours && strstr(line, "VmFlags:") && strstr(line, " hg");
    }
    fclose(maps);
    CHECK(is_advised);
    give(pool, block, NULL);
    DESTROY(pool);
}
