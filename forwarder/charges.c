#include "charges.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pools.h"
#include "process.h"
#include "record.h"

size_t footprint(size_t bytes) {
    const size_t page = 2 << 20;
    return bytes > page / 2 && bytes < PTRDIFF_MAX ? (bytes + page - 1) / page * page : bytes;
}

size_t times(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static bool is_over_a_limit(weir_status status) {
    weir_oom oom;
    return status == WEIR_ERROR_OUT_OF_MEMORY && weir()->last_oom(&oom, sizeof oom) == WEIR_OK &&
           oom.cause != WEIR_OOM_DEVICE_FULL;
}

static weir_status pay(struct charge *charge, bool heeds_card) {
    charge->ticket_bytes = charge->bytes;
    return take_ticket(charge->pool, charge->bytes, heeds_card, &charge->holding.ticket);
}

CUresult open_charge(struct charge *charge) {
    if (charge->bytes == 0) return CUDA_SUCCESS;
    TRY(open_pool(COUNTING, charge->holding.gpu, &charge->pool));
    if (!charge->pool) return CUDA_SUCCESS;
    const weir_status status = pay(charge, !charge->is_stream_ordered);
    if (is_over_a_limit(status)) {
        record_refusal(weir()->last_error());
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (status == WEIR_ERROR_OUT_OF_MEMORY) charge->verdict = checked(strdup(weir()->last_error()));
    return CUDA_SUCCESS;
}

/* The driver has given what no ticket covers yet. */
static CUresult pay_late(struct charge *charge) {
    drop_ticket(charge->holding.ticket);
    charge->holding.ticket = NULL;
    const weir_status status = pay(charge, false);
    if (status == WEIR_OK || status == WEIR_ERROR_UNAVAILABLE) return CUDA_SUCCESS;
    if (status == WEIR_ERROR_OUT_OF_MEMORY && !is_over_a_limit(status)) {
        record_uncounted(UNCOUNTED_BEYOND_CARD);
        return CUDA_SUCCESS;
    }
    record_refusal(weir()->last_error());
    charge->undo(charge->holding.start);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void explain_full_card(const struct charge *charge) {
    char text[160];
    snprintf(text, sizeof text,
             "the driver has no memory for %zu bytes on GPU %d, though no limit of Weir's refused",
             charge->bytes, charge->holding.gpu);
    record_refusal(charge->verdict ?: text);
}

CUresult close_charge(struct charge *charge, CUresult result, const handle *made) {
    if (!charge->pool) return result;
    if (result == CUDA_ERROR_OUT_OF_MEMORY) explain_full_card(charge);
    free(charge->verdict);
    if (result) {
        drop_ticket(charge->holding.ticket);
        return result;
    }
    charge->holding.start = *made;
    if (!charge->holding.ticket || charge->bytes > charge->ticket_bytes) TRY(pay_late(charge));
    add_holding(charge->holding);
    record_peak(charge->holding.gpu);
    return CUDA_SUCCESS;
}
