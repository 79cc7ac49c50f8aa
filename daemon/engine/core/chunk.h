/* One operation on a lane: a write of part of a message, or a flush. The home worker makes it, and
 * from chunk_dispatch on it belongs to the lane's worker. */
#pragma once

#include "daemon/engine/core/job_ctx.h"

struct chunk {
    struct message message;
    struct worker *worker;
    /* NULL once the lane has closed. */
    struct lane *lane;
    uint32_t region;
    /* The staging buffer that it holds, or -1. */
    int staging_buffer;
    /* A length of 0 makes it a flush. `mr` and `context` are filled in when it is posted. */
    struct fabric_write write;

    struct list in_list;
    struct mr_ref *ref;
    struct job_ctx *job_ctx;
    uint64_t connection;
    unsigned nic;
    bool cancelled;
};

static inline struct chunk *chunk_new(struct worker *home, struct lane *lane, uint32_t region)
{
    struct chunk *chunk = pool_take(&home->chunks, sizeof *chunk);
    chunk->lane = lane;
    chunk->region = region;
    chunk->staging_buffer = -1;
    chunk->job_ctx = lane->epoch->job_ctx;
    chunk->in_list = (struct list){0};
    chunk->ref = NULL;
    return chunk;
}

static inline bool chunk_is_flush(const struct chunk *chunk)
{
    return !chunk->write.length;
}

void chunk_dispatch(struct worker *home, struct chunk *chunk);
void chunk_free(struct worker *worker, struct chunk *chunk);
void chunk_done(struct worker *worker, struct chunk *chunk, bool failed);
/* Posts again what the fabric refused. */
void chunks_retry(struct worker *worker);
/* Drops a closing lane's unposted chunks, and leaves the posted ones to linger. */
void chunks_abandon(struct worker *worker, struct lane *lane);
