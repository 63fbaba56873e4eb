/* Fuzzes sequences of pool calls on the simulated driver, against the model of the promises. */
#include "../c_tests/harness.h"
#include "../c_tests/reliability/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const test_backend BACKENDS[] = {
        {MAPPED, "mapped", "cuda:0", "backend=mapped"},
        {PLAIN, "plain", "cuda:0", "backend=plain"},
        {PINNED, "pinned", "pinned:0", ""},
        {HOST, "host", "host", ""},
        {VIRTUAL, "virtual", "virtual", ""},
    };
    if (!on_sim()) need_sim();
    if (size == 0) return 0;
    backend = &BACKENDS[data[0] % COUNT_OF(BACKENDS)];
    run_sequence(data + 1, size - 1);
    return 0;
}
