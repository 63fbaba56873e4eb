/* One thread's sequence of pool calls, checked against what the header promises: the figures, the
 * fit promise, verdicts and weir_pool_available. */
#ifndef MODEL_H
#define MODEL_H

#include <stddef.h>
#include <stdint.h>

/* Any bytes are a valid sequence. It runs on the test's backend, in GPU 0's context of the
 * simulator, and leaves nothing behind. Returns how many refusals it checked. */
uint64_t run_sequence(const uint8_t *choices, size_t size);

#endif
