/* Not tests, but programs for command.sh to look at. */
#include <signal.h>

#include "../../sim/cupti/simcupti.h"
#include "calls.h"

RUN_TEST(launches_kernels) {
    for (int i = 0; i < 3; i++) simcupti_launch(0, 1, "_Z4spinm", 5000);
}

static handle kept;

static void allocate_and_free(void) {
    handle block;
    if (cuMemAlloc_v2(&block, MiB) || cuMemFree_v2(block) || cuMemFree_v2(kept)) _exit(1);
}

RUN_TEST(allocates_at_exit) {
    atexit(allocate_and_free);
    CU(cuMemAlloc_v2(&kept, MiB));
    allow_leaks();
}

RUN_TEST(is_killed) {
    handle block;
    CU(cuMemAlloc_v2(&block, 24 * MiB));
    raise(SIGKILL);
}

RUN_TEST(has_only_its_own_pool) {
    take(new_pool(), 40 * MiB, NULL);
    allow_leaks();
}

RUN_TEST(joins_the_budget_itself) {
    OK(weir_budget_join("cuda:0", "budget", 64 * MiB));
    FAILS(weir_budget_join("cuda:0", "another", 64 * MiB), WRONG_STATE, "already");
    take(new_pool(), 64 * MiB, NULL);
    allow_leaks();
}

RUN_TEST(probes_for_room) {
    handle block;
    for (size_t mib = 100; cuMemAlloc_v2(&block, mib * MiB); mib -= 2) continue;
    CU(cuMemFree_v2(block));
}

RUN_TEST(holds_40_until_its_input_ends) {
    handle block;
    CU(cuMemAlloc_v2(&block, 40 * MiB));
    puts("holding");
    fflush(stdout);
    while (getchar() != EOF) continue;
    CU(cuMemFree_v2(block));
}
