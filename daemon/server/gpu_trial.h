/* Finds out how each NIC reaches GPU memory. NCCL treats a failed registration as fatal, so a way
 * is tried before it is offered. Plain values. */
#pragma once

#include "daemon/node/node.h"

enum {
    /* dma-buf and peer memory, in the order of a NIC's verdicts. */
    DIRECT_MECHANISMS = 2
};

struct gpu_trial {
    /* Why a NIC has no result. */
    struct error skipped;
    unsigned count;
    struct gpu_trial_result {
        uint64_t guid;
        unsigned port;
        struct gpu_verdict mechanisms[DIRECT_MECHANISMS];
    } results[NICS_MAX];
};

/* Blocks, for GPU_TRIAL_SECONDS at most. It works in child processes, so the caller must have one
 * thread and no fabric, and `trial` must be in shared memory. Without `may_use_gpus` it only asks
 * the drivers, and makes no CUDA context. */
void gpu_trial_run(struct gpu_trial *trial, const struct nic_options *nics, bool may_use_gpus);
#define GPU_TRIAL_SECONDS 60

/* Adds it if it is new. NULL if there is no room. */
struct gpu_trial_result *gpu_trial_result_for(struct gpu_trial *trial, uint64_t guid,
                                              unsigned port);
