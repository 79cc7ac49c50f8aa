/* Waits until nothing on a worker can touch a region, or a closed connection's memory. The
 * worker's, except retirement_new, which is the control thread's. */
#pragma once

#include "daemon/engine/core/job_ctx.h"

/* The subject of quiesce_region, which every worker must be sent. The last of them frees it. */
struct retirement *retirement_new(const struct engine *engine, struct job_ctx *job_ctx);
/* Handlers of commands whose number is the region's id, and the connection's. */
void quiesce_region(struct worker_cmd *cmd);
void quiesce_connection(struct worker_cmd *cmd);

/* Finishes the retirements and quiesces that have nothing more to wait for. */
void quiesces_check(struct worker *worker);
/* Cancels the writes that have kept one waiting too long. */
void quiesces_tick(struct worker *worker);
/* Sees to it that the connection's lingering writes, of which there is at least one, end. */
void quiesce_reclaim(struct worker *worker, struct job_worker_ctx *worker_ctx, uint64_t connection);
