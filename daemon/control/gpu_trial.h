/* Decides how each NIC reaches GPU memory. NCCL treats a failed registration as fatal, so a way is
 * offered only after it has worked. The trial runs in a process of its own, so that the daemon gets
 * no CUDA context from it. */
#pragma once

#include "daemon/control/node.h"

struct gpu_trial {
    /* Why there are no results, if there are none. */
    struct reason skipped;
    unsigned count;
    struct gpu_trial_result {
        uint64_t guid;
        unsigned port;
        struct gpu_verdict dmabuf, peermem;
    } results[NICS_MAX];
};

/* Call it while the process has one thread and no fabric. It blocks, for a bounded time. */
void gpu_trial_run(struct gpu_trial *trial, const struct settings *settings);
/* Sets each NIC's verdicts and its way. */
void gpu_trial_apply(const struct gpu_trial *trial, struct node *node);
