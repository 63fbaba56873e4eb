/* What the simulator needs of NVIDIA's cupti.h, for builds that do not have it. */
#ifndef SIMCUPTI_ABI_H
#define SIMCUPTI_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct CUctx_st *CUcontext;
typedef struct CUpti_Subscriber_st *CUpti_SubscriberHandle;

typedef enum {
    CUPTI_SUCCESS = 0,
    CUPTI_ERROR_INVALID_PARAMETER = 1,
    CUPTI_ERROR_INVALID_OPERATION = 7,
    CUPTI_ERROR_MAX_LIMIT_REACHED = 12,
    CUPTI_ERROR_INSUFFICIENT_PRIVILEGES = 35,
    CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39
} CUptiResult;

typedef enum {
    CUPTI_ACTIVITY_KIND_RUNTIME = 5,
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10,
    CUPTI_ACTIVITY_KIND_OVERHEAD = 17
} CUpti_ActivityKind;

enum { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1 };

typedef struct {
    CUpti_ActivityKind kind;
} CUpti_Activity;

#define KERNEL_FIELDS                   \
    CUpti_ActivityKind kind;            \
    uint32_t configuration[3];          \
    uint64_t start, end, completed;     \
    uint32_t deviceId, contextId, streamId; \
    uint32_t launch[11];                \
    int64_t gridId;                     \
    const char *name;

typedef struct {
    KERNEL_FIELDS
    uint64_t later[12];
} CUpti_ActivityKernel9;

typedef struct {
    KERNEL_FIELDS
    uint64_t later[13];
} CUpti_ActivityKernel10;

typedef uint64_t (*CUpti_TimestampCallbackFunc)(void);
typedef void (*CUpti_CallbackFunc)(void *, uint32_t, uint32_t, const void *);
typedef void (*CUpti_BuffersCallbackRequestFunc)(uint8_t **, size_t *, size_t *);
typedef void (*CUpti_BuffersCallbackCompleteFunc)(CUcontext, uint32_t, uint8_t *, size_t, size_t);

#endif
