/* Seeded sequences of calls. $SEED is the first of $SEQUENCES. */
#include <inttypes.h>

#include "../harness.h"
#include "long_run.h"
#include "model.h"

DECLARE_TEST(keep_the_promises, EVERY_BACKEND, load_sim) {
    watch_for_failure();
    use_gpu(0);
    const uint64_t first = setting("SEED", 1), count = setting("SEQUENCES", 200);
    uint64_t refusals = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        uint8_t choices[4096];
        uint64_t state = seed;
        for (size_t i = 0; i < sizeof choices; i++) choices[i] = (uint8_t)random_below(&state, 256);
        extend_timeout(1);
        describe_failure("SEED=%" PRIu64, seed);
        refusals += run_sequence(choices, sizeof choices);
    }
    CHECK_GE(refusals, count);
    report_count("refusals checked", refusals);
}
