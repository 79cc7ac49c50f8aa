/* Commands from the control thread to a worker. From cmd_submit to cmd_finish one is the worker's.
 */
#pragma once

#include "daemon/engine/core/worker.h"

/* Its handler must come to cmd_finish, now or later. */
struct worker_cmd {
    struct message message;
    struct worker *worker;
    struct completion *completion;
    void (*handle)(struct worker_cmd *cmd);
    void *subject;
    const struct region *region;
    uint64_t number;
    /* Set by a handler that fails. */
    struct error why;
};

/* Sends a copy of `cmd`, which has `handle` and its arguments set. The control thread. */
void cmd_submit(struct engine *engine, unsigned worker, const struct worker_cmd *cmd,
                struct completion *completion);
void cmd_submit_to_all(struct engine *engine, const struct worker_cmd *cmd,
                       struct completion *completion);
void cmd_finish(struct worker_cmd *cmd);
