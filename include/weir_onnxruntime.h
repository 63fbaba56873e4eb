/* A Weir pool as ONNX Runtime's allocator. Header-only, C99 and C++11, with the conventions of
 * weir.h but for one: a request that fails throws, as ONNX Runtime's own allocators do, since it
 * writes through whatever it is given, NULL included. ONNX Runtime turns that into an OrtStatus.
 * So allocate through OrtApi's AllocatorAlloc rather than the Alloc member, and do not compile
 * this file without unwind tables.
 *
 * onnxruntime_c_api.h must be on the include path, or be included first.
 * Names that end in an underscore are private.
 */
#ifndef WEIR_ONNXRUNTIME_H
#define WEIR_ONNXRUNTIME_H

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef ORT_API_VERSION
#include <onnxruntime_c_api.h>
#endif

#include "weir.h"

#ifdef __cpp_exceptions
#include <stdexcept>
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_ort_ {
    OrtAllocator base; /* first, so that the two share an address */
    const OrtApi *api;
    weir_pool *pool;
    OrtMemoryInfo *info;
    OrtAllocator *built_in;
    size_t live_blocks; /* atomic */
    /* The last failure is kept here, since it may have been on one of ONNX Runtime's threads. */
    pthread_mutex_t lock;
    weir_status status;
    weir_oom oom;
    char message[4096];
} weir_ort_;

/* ---- What ONNX Runtime calls ---- */

static inline void weir_ort_remember_(weir_ort_ *self, weir_status status) {
    pthread_mutex_lock(&self->lock);
    self->status = status;
    snprintf(self->message, sizeof self->message, "%s", weir_last_error());
    memset(&self->oom, 0, sizeof self->oom);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) weir_last_oom(&self->oom, sizeof self->oom);
    pthread_mutex_unlock(&self->lock);
}

static inline void weir_ort_throw_(weir_ort_ *self) {
#ifdef __cpp_exceptions
    (void)self;
    throw std::runtime_error(weir_last_error());
#else
    /* C cannot throw, but ONNX Runtime's allocator does when it is asked for the impossible. */
    self->built_in->Alloc(self->built_in, (size_t)PTRDIFF_MAX);
#endif
}

static inline void *weir_ort_take_(OrtAllocator *allocator, size_t bytes, weir_stream stream,
                                   weir_alloc_flags flags) {
    weir_ort_ *self = (weir_ort_ *)allocator;
    void *block;
    weir_status status = weir_pool_alloc_with(self->pool, bytes, stream, flags, &block);
    if (status != WEIR_OK) {
        weir_ort_remember_(self, status);
        weir_ort_throw_(self);
    }
    if (block) __atomic_fetch_add(&self->live_blocks, 1, __ATOMIC_RELAXED);
    return block;
}

static inline void *ORT_API_CALL weir_ort_alloc_(OrtAllocator *allocator, size_t bytes) {
    return weir_ort_take_(allocator, bytes, WEIR_STREAM_ANY, 0);
}

/* For a block that was made with no stream, WEIR_STREAM_OWN is WEIR_STREAM_ANY. Destructors call
 * this, so a failure is only remembered. */
static inline void ORT_API_CALL weir_ort_free_(OrtAllocator *allocator, void *block) {
    weir_ort_ *self = (weir_ort_ *)allocator;
    weir_status status;
    if (!block) return;
    status = weir_pool_free(self->pool, block, WEIR_STREAM_OWN);
    if (status == WEIR_OK) __atomic_fetch_sub(&self->live_blocks, 1, __ATOMIC_RELEASE);
    else weir_ort_remember_(self, status);
}

static inline const OrtMemoryInfo *ORT_API_CALL weir_ort_info_(const OrtAllocator *allocator) {
    return ((const weir_ort_ *)allocator)->info;
}

#if ORT_API_VERSION >= 23
/* As in ONNX Runtime's arena, a freed block stays with its stream. The stream is not vouched for:
 * it may be capturing, and its handle may be another's once its session is gone. */
static inline void *ORT_API_CALL weir_ort_alloc_on_stream_(OrtAllocator *allocator, size_t bytes,
                                                           OrtSyncStream *stream) {
    const OrtApi *api = ((weir_ort_ *)allocator)->api;
    weir_stream handle;
    if (!stream) return weir_ort_alloc_(allocator, bytes);
    handle = (weir_stream)api->SyncStream_GetHandle(stream);
    /* NULL is ONNX Runtime's legacy stream, whatever default stream this file is compiled for. */
    if (!handle) handle = (weir_stream)(intptr_t)1;
    return weir_ort_take_(allocator, bytes, handle, WEIR_ALLOC_REUSE_STREAM);
}

static inline void weir_ort_add_figure_(const OrtApi *api, OrtKeyValuePairs *figures,
                                        const char *key, uint64_t value) {
    char text[24];
    /* Signed, which makes "no limit" the -1 that ONNX Runtime expects. */
    snprintf(text, sizeof text, "%" PRId64, (int64_t)value);
    api->AddKeyValuePair(figures, key, text);
}

static inline OrtStatus *ORT_API_CALL weir_ort_stats_(const OrtAllocator *allocator,
                                                      OrtKeyValuePairs **figures) NO_EXCEPTION {
    const weir_ort_ *self = (const weir_ort_ *)allocator;
    weir_stats stats;
    *figures = NULL;
    if (weir_pool_stats(self->pool, &stats, sizeof stats) != WEIR_OK)
        return self->api->CreateStatus(ORT_FAIL, weir_last_error());
    self->api->CreateKeyValuePairs(figures);
    weir_ort_add_figure_(self->api, *figures, "Limit", stats.limit_bytes);
    weir_ort_add_figure_(self->api, *figures, "InUse", stats.allocated_bytes);
    weir_ort_add_figure_(self->api, *figures, "MaxInUse", stats.peak_allocated_bytes);
    weir_ort_add_figure_(self->api, *figures, "TotalAllocated", stats.reserved_bytes);
    weir_ort_add_figure_(self->api, *figures, "NumAllocs", stats.alloc_count);
    return NULL;
}
#endif

/* ---- What the program calls ---- */

static inline weir_status weir_ort_refuse_(const char *why) {
    return weir_last_error_set(WEIR_ERROR_INVALID_ARGUMENT, why);
}

/* Describes the device as ONNX Runtime's providers do, or they would not find the allocator. */
static inline OrtStatus *weir_ort_describe_(weir_ort_ *self, const char *device) {
    const char *colon = strchr(device, ':');
    int gpu = colon ? atoi(colon + 1) : 0;
    bool is_pinned = strncmp(device, "pinned", 6) == 0;
    const char *name = is_pinned ? "CudaPinned" : colon ? "Cuda" : "Cpu";
    OrtMemType type = is_pinned ? OrtMemTypeCPUOutput : OrtMemTypeDefault;
    return self->api->CreateMemoryInfo(name, OrtDeviceAllocator, gpu, type, &self->info);
}

/* An allocator on a "host", "cuda" or "pinned" pool, which must outlive it. `api` is the result of
 * GetApi(ORT_API_VERSION). Give the allocator to RegisterAllocator, and set the session option
 * "session.use_env_allocators" to "1". */
static inline weir_status weir_ort_allocator_create(const OrtApi *api, weir_pool *pool,
                                                    OrtAllocator **allocator) {
    const char *device;
    weir_ort_ *self;
    OrtStatus *failure;
    weir_status status;
    if (!allocator) return weir_ort_refuse_("allocator must not be NULL");
    *allocator = NULL;
    if (!api) return weir_ort_refuse_("api is NULL: is ONNX Runtime older than its header?");
    status = weir_pool_device(pool, &device);
    if (status != WEIR_OK) return status;
    if (strcmp(device, "virtual") == 0)
        return weir_ort_refuse_("a virtual pool has no memory for ONNX Runtime to use");

    self = (weir_ort_ *)calloc(1, sizeof *self);
    if (!self) return weir_last_error_set(WEIR_ERROR_INTERNAL, "malloc failed for an allocator");
    self->api = api;
    self->pool = pool;
    failure = api->GetAllocatorWithDefaultOptions(&self->built_in);
    if (!failure) failure = weir_ort_describe_(self, device);
    if (failure) {
        status = weir_last_error_set(WEIR_ERROR_UNAVAILABLE, api->GetErrorMessage(failure));
        api->ReleaseStatus(failure);
        free(self);
        return status;
    }
    pthread_mutex_init(&self->lock, NULL);
    self->base.version = ORT_API_VERSION;
    self->base.Alloc = weir_ort_alloc_;
    self->base.Free = weir_ort_free_;
    self->base.Info = weir_ort_info_;
#if ORT_API_VERSION >= 18
    self->base.Reserve = weir_ort_alloc_;
#endif
#if ORT_API_VERSION >= 23
    self->base.GetStats = weir_ort_stats_;
    /* The host writes other kinds of memory at once, whatever a stream has queued. */
    if (strncmp(device, "cuda", 4) == 0) self->base.AllocOnStream = weir_ort_alloc_on_stream_;
#endif
    *allocator = &self->base;
    return WEIR_OK;
}

/* Call it after UnregisterAllocator or ReleaseEnv, once the sessions that used it are released.
 * While ONNX Runtime holds a block it fails with WRONG_STATE, and changes nothing. NULL is fine. */
static inline weir_status weir_ort_allocator_destroy(OrtAllocator *allocator) {
    weir_ort_ *self = (weir_ort_ *)allocator;
    if (!self) return WEIR_OK;
    if (__atomic_load_n(&self->live_blocks, __ATOMIC_ACQUIRE) != 0)
        return weir_last_error_set(WEIR_ERROR_WRONG_STATE,
                                   "ONNX Runtime still holds blocks of this allocator; release its "
                                   "sessions and values first");
    self->api->ReleaseMemoryInfo(self->info);
    pthread_mutex_destroy(&self->lock);
    free(self);
    return WEIR_OK;
}

/* Returns the allocator's last failure on any thread, and forgets it; WEIR_OK if there was none.
 * Its message becomes this thread's weir_last_error(). `oom`, which may be NULL, gets the verdict
 * of an OUT_OF_MEMORY, and zeros otherwise. */
static inline weir_status weir_ort_allocator_take_error(OrtAllocator *allocator, weir_oom *oom,
                                                        size_t oom_size) {
    weir_ort_ *self = (weir_ort_ *)allocator;
    weir_status status;
    if (oom) memset(oom, 0, oom_size);
    if (!self) return weir_ort_refuse_("allocator must not be NULL");
    pthread_mutex_lock(&self->lock);
    status = self->status;
    self->status = WEIR_OK;
    if (status != WEIR_OK) {
        weir_last_error_set(status, self->message);
        if (oom) memcpy(oom, &self->oom, oom_size < sizeof *oom ? oom_size : sizeof *oom);
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

#ifdef __cplusplus
}
#endif

#endif
