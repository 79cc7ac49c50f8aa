/* Threads for work that may block. Each user has a share of its own, so that one whose work is slow
 * or stuck holds up no other. The control thread's. */
#pragma once

#include "common/error.h"
#include "daemon/node/platform.h"

enum {
    OFFLOAD_THREADS_PER_USER = 8
};

struct offload;

/* Items are finished by messages to `control`. */
struct offload *offload_start(struct mailbox *control, struct error *why);
void offload_submit(struct offload *offload, struct work_item *item);
/* Every item must be done. NULL is allowed. */
void offload_stop(struct offload *offload);
