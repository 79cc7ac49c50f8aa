#include "daemon/engine/core/staging.h"

#include "daemon/base/cache.h"

/* Even staging buffers are for sends, and odd ones for receives. */
enum staging_use {
    STAGING_FOR_SEND,
    STAGING_FOR_RECEIVE,
};

void staging_stock(struct job_ctx *job_ctx, uint64_t staging_bytes)
{
    uint64_t each = staging_bytes / STAGING_BUFFER_SIZE / 2;
    each = each < STAGING_BUFFERS_PER_USE ? each : STAGING_BUFFERS_PER_USE;
    uint64_t bits = each == 64 ? UINT64_MAX : (UINT64_C(1) << each) - 1;
    job_ctx->staging_pool.kept_for_grants = (unsigned)(each + 1) / 2;
    job_ctx->staging_pool.free[STAGING_FOR_SEND] = bits;
    job_ctx->staging_pool.free[STAGING_FOR_RECEIVE] = bits;
}

/* Takes the first free staging buffer from `from` on, or else the lowest, unless only `kept` are
 * free. */
static int take(struct staging_pool *staging_pool, enum staging_use use, unsigned from,
                unsigned kept)
{
    uint64_t bits = staging_pool->free[use];
    while ((unsigned)__builtin_popcountll(bits) > kept) {
        uint64_t later = bits >> from << from;
        int place = __builtin_ctzll(later ? later : bits);
        if (atomic_compare_exchange_weak(&staging_pool->free[use], &bits,
                                         bits ^ UINT64_C(1) << place))
            return place * 2 + (int)use;
    }
    return -1;
}

/* In rotation: a GPU that overwrites what is still in a core's cache slows all the workers. */
static int take_for_send(struct staging_pool *staging_pool, unsigned kept)
{
    int staging_buffer =
        take(staging_pool, STAGING_FOR_SEND, SHARED_GET(staging_pool->next_for_send), kept);
    if (staging_buffer >= 0)
        SHARED_SET(staging_pool->next_for_send,
                   ((unsigned)staging_buffer / 2 + 1) % STAGING_BUFFERS_PER_USE);
    return staging_buffer;
}

int staging_take_for_send(struct job_ctx *job_ctx)
{
    return take_for_send(&job_ctx->staging_pool, 0);
}

int staging_take_ahead(struct job_ctx *job_ctx)
{
    return take_for_send(&job_ctx->staging_pool, job_ctx->staging_pool.kept_for_grants);
}

int staging_take_for_receive(struct job_ctx *job_ctx, uint32_t length)
{
    /* The lowest, since it is the likeliest to be in the shared cache. */
    int staging_buffer = take(&job_ctx->staging_pool, STAGING_FOR_RECEIVE, 0, 0);
    if (staging_buffer >= 0)
        SHARED_SET(job_ctx->staging_pool.granted[staging_buffer / 2], length);
    return staging_buffer;
}

void staging_give_back(struct job_ctx *job_ctx, unsigned staging_buffer)
{
    uint64_t bit = UINT64_C(1) << (staging_buffer / 2);
    assert(!(job_ctx->staging_pool.free[staging_buffer % 2] & bit));
    job_ctx->staging_pool.free[staging_buffer % 2] |= bit;
}

uint8_t *staging_memory(const struct job_worker_ctx *worker_ctx, unsigned staging_buffer)
{
    const struct mr_ref *staging = map_get(&worker_ctx->mr_refs, STAGING_REGION_ID);
    return staging ? staging->region->host + staging_offset(staging_buffer) : NULL;
}

void staging_demote(const struct worker *worker, const struct job_ctx *job_ctx,
                    unsigned staging_buffer)
{
    if (staging_buffer % 2 != STAGING_FOR_RECEIVE || staging_buffer / 2 >= STAGING_BUFFERS_PER_USE)
        return;
    uint32_t length = SHARED_GET(job_ctx->staging_pool.granted[staging_buffer / 2]);
    const uint8_t *memory =
        length ? staging_memory(worker_ctx_of(worker, job_ctx), staging_buffer) : NULL;
    if (memory)
        cache_demote(memory, length);
}
