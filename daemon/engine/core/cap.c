#include "daemon/engine/core/cap.h"

#include <sys/param.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"

/* What a job may catch up on, so that a worker which runs late costs it nothing. */
#define BURST (50 * MILLISECOND)

bool caps_allow(struct job_ctx *job_ctx, bool sends, uint64_t now)
{
    for (size_t i = 0; i < COUNT_OF(job_ctx->caps); i++) {
        const struct cap *cap = job_ctx->caps[i];
        if (cap && cap->rate && cap->paid_at[sends] > now) {
            /* Seldom, since all the job's workers read this cache line. */
            if (now - job_ctx->capped_at > BURST)
                job_ctx->capped_at = now;
            return false;
        }
    }
    return true;
}

void caps_charge(const struct job_ctx *job_ctx, bool sends, int64_t bytes, uint64_t now)
{
    for (size_t i = 0; i < COUNT_OF(job_ctx->caps); i++) {
        struct cap *cap = job_ctx->caps[i];
        uint64_t rate = cap ? cap->rate : 0;
        if (!rate)
            continue;
        int64_t cost = (int64_t)((double)bytes * 8 * SECOND / (double)rate), after;
        uint64_t before = cap->paid_at[sends];
        do
            after = MAX((int64_t)before, (int64_t)(now - BURST)) + cost;
        while (
            !atomic_compare_exchange_weak(&cap->paid_at[sends], &before, (uint64_t)MAX(after, 0)));
    }
}
