/* A host pool has no driver, so here it is the kernel that refuses, at each size in turn. */
#include <sys/resource.h>

#include "../support.h"

static rlim_t data_bytes(void) {
    char *status = read_file("/proc/self/status");
    const rlim_t bytes = strtoull(strstr(status, "VmData:") + strlen("VmData:"), NULL, 10) * KiB;
    free(status);
    return bytes;
}

static void limit_data(rlim_t bytes) {
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_DATA, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_DATA, &limit), 0);
}

POOL_TEST(a_refusal_by_the_kernel_is_out_of_memory_and_nothing_is_lost, HOST) {
    enum { BLOCKS = 6, BYTES = 5 * MiB };
    for (size_t room = PAGE + MiB; room < BLOCKS * BYTES; room += PAGE) {
        weir_pool *pool = new_pool_with("limit=32MiB");
        void *blocks[BLOCKS];
        size_t count = 0;
        limit_data(data_bytes() + room);
        while (count < BLOCKS && weir_pool_alloc(pool, BYTES, NULL, &blocks[count]) == WEIR_OK)
            stamp(blocks[count++], BYTES, 1, NULL);
        limit_data(RLIM_INFINITY);

        CHECK_IN(count * BYTES + BYTES + 2 * PAGE, room, room + BYTES + 2 * PAGE);
        CHECK_EQ(last_oom().cause, WEIR_OOM_DEVICE_FULL);
        CHECK_EQ(pool_stats(pool).oom_count, 1);
        CHECK_EQ(pool_stats(pool).allocated_bytes, count * BYTES);
        while (count > 0) {
            check_stamp(blocks[--count], BYTES, 1);
            give(pool, blocks[count], NULL);
        }
        void *all = take(pool, 32 * MiB, NULL);
        stamp(all, 32 * MiB, 2, NULL);
        give(pool, all, NULL);
        DESTROY(pool);
    }
}
