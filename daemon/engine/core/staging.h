/* The staging buffers of a job's staging region. Sends and receives each have their own, so that
 * neither can hold what the other needs to finish. Any worker. */
#pragma once

#include "daemon/engine/core/job_ctx.h"

/* Makes the buffers available. The control thread, once workers have the region. */
void staging_stock(struct job_ctx *job_ctx, uint64_t staging_bytes);

/* These return -1 if there is none to be had. */
int staging_take_for_send(struct job_ctx *job_ctx);
/* For bytes that the receiver has yet to grant room for. It leaves half of the staging buffers:
 * that room may be held by another connection, which needs a staging buffer here to finish. */
int staging_take_ahead(struct job_ctx *job_ctx);
int staging_take_for_receive(struct job_ctx *job_ctx, uint32_t length);
void staging_give_back(struct job_ctx *job_ctx, unsigned staging_buffer);

static inline uint64_t staging_offset(unsigned staging_buffer)
{
    return (uint64_t)staging_buffer * STAGING_BUFFER_SIZE;
}

/* NULL if the job has no staging region. */
uint8_t *staging_memory(const struct job_worker_ctx *worker_ctx, unsigned staging_buffer);
/* For the worker whose core has just filled a granted staging buffer: a GPU that has to fetch it
 * from that core's cache slows all the workers. `staging buffer` is the peer's word, and may be
 * anything. */
void staging_demote(const struct worker *worker, const struct job_ctx *job_ctx,
                    unsigned staging_buffer);
