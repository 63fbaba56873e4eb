/* What this process tells `weir run`, in files that outlive it even if it is killed.
 * cli/src/launch/summary.rs reads them. */
#ifndef FORWARDER_RECORD_H
#define FORWARDER_RECORD_H

/* As many as Weir serves. */
enum { MOST_GPUS = 128 };

enum uncounted {
    UNCOUNTED_MANAGED,
    UNCOUNTED_GRAPHS,
    UNCOUNTED_BEYOND_CARD,
    UNCOUNTED_NEWER_CALLS,
    UNCOUNTED_KINDS
};

/* The process has started the driver. It may be called again. */
void start_record(void);
/* These two need Weir to be loaded. */
void record_peak(int gpu);
/* For the program's own pools, which the forwarder does not see grow. */
void record_peaks_at_exit(void);
void record_uncounted(enum uncounted kind);
/* The first few go to standard error at once. Some programs probe for the largest size. */
void record_refusal(const char *verdict);
void record_kernels(const char *table);

#endif
