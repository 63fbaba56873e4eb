/* `--kernels`. */
#ifndef FORWARDER_KERNELS_H
#define FORWARDER_KERNELS_H

/* The program has begun to use this GPU. A profiler starts a context, so others get none. */
void time_kernels_on(int gpu);

#endif
