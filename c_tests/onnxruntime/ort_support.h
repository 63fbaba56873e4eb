/* What these tests share. They are built as C and as C++, which throw in different ways. */
#ifndef ORT_SUPPORT_H
#define ORT_SUPPORT_H

#include <weir_onnxruntime.h>

#ifdef __cplusplus
extern "C" {
#endif
#include "../harness.h"
#ifdef __cplusplus
}
#endif

#define ort (OrtGetApiBase()->GetApi(ORT_API_VERSION))
/* An ONNX Runtime call succeeds. */
#define ORT(call) check_ort(HERE, ort->call)

static inline void check_ort(const char *file, int line, OrtStatus *status) {
    if (status) fail_at(file, line, "%s", ort->GetErrorMessage(status));
}

typedef struct adapter {
    weir_pool *pool;
    OrtAllocator *allocator;
} adapter;

static inline adapter new_adapter(const OrtApi *api, const char *device, const char *options) {
    adapter made;
    OK(weir_pool_create(device, options, &made.pool));
    OK(weir_ort_allocator_create(api, made.pool, &made.allocator));
    return made;
}

static inline void destroy_adapter(adapter made) {
    OK(weir_ort_allocator_destroy(made.allocator));
    OK(weir_pool_destroy(made.pool));
}

/* `status` is a refusal by the pool's limit, with a verdict to be had. */
static inline weir_oom check_refusal(OrtStatus *status, OrtAllocator *allocator) {
    weir_oom oom;
    CHECK(status);
#ifdef __cplusplus
    CHECK_HAS(ort->GetErrorMessage(status), "limit");
#endif
    ort->ReleaseStatus(status);
    weir_last_error_set(WEIR_ERROR_IO, "something else");
    FAILS(weir_ort_allocator_take_error(allocator, &oom, sizeof oom), OUT_OF_MEMORY, "limit");
    CHECK_EQ(oom.cause, WEIR_OOM_POOL_LIMIT);
    CHECK_GE(oom.shortfall_bytes, 1);
    return oom;
}

#endif
