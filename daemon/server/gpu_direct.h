/* Keeps each NIC's way to GPU memory up to date. Trials run in a helper process, so the daemon gets
 * no CUDA context from them and need not wait for them. What they find is left in the runtime
 * directory for the next daemon. The control thread's. */
#pragma once

#include <uv.h>

#include "daemon/server/gpu_trial.h"
#include "daemon/server/runtime_dir.h"

struct gpu_direct {
    const struct runtime_dir *dir;
    struct gpu_trial known;
    /* The helper's results, in memory that it shares. */
    struct gpu_trial *latest;
    pid_t helper;
    /* -1 if there is no helper. */
    int socket;
    bool running, due;

    struct node *node;
    uv_poll_t finished;
    uv_timer_t retry;
    uint64_t retry_ms;
};

/* Call it while the process has one thread and no fabric. It waits for a first trial, but only if
 * no earlier daemon can have left jobs running. */
void gpu_direct_open(struct gpu_direct *direct, const struct settings *settings,
                     const struct runtime_dir *dir);
void gpu_direct_close(struct gpu_direct *direct);
/* Sets the verdicts and ways of the node's NICs, now and after each trial, until the loop ends. */
void gpu_direct_watch(struct gpu_direct *direct, struct node *node, uv_loop_t *loop);
/* For a new NIC, or an operator who may have mended something. */
void gpu_direct_try_again(struct gpu_direct *direct);
