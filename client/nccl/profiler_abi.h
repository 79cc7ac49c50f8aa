/* The part of NCCL's profiler ABI, version 5, that Ferry uses, on LP64. NCCL 2.28 and later look
 * for it in the net plugin's library if the job has no profiler of its own. */
#pragma once

#include <assert.h>
#include <stdbool.h>

#include "client/nccl/abi.h"

#define PROFILER_SYMBOL "ncclProfiler_v5"

/* Types of event, which are also the bits of the mask. */
enum {
    PROFILER_COLLECTIVE_CALL = 1 << 9,
    PROFILER_EXCHANGE_CALL = 1 << 10,
};

struct profiler_event {
    uint64_t type;
    void *parent;
    int rank;
    /* Only for PROFILER_COLLECTIVE_CALL. */
    struct {
        const char *name;
        size_t count;
        /* Such as ncclFloat32. */
        const char *data_type;
        int root;
        void *stream;
        /* It is being recorded into a CUDA graph, and does not run now. */
        bool captured;
    } collective;
};

static_assert(offsetof(struct profiler_event, collective.name) == 24, "NCCL's layout");
static_assert(offsetof(struct profiler_event, collective.captured) == 64, "NCCL's layout");

struct profiler_table {
    const char *name;
    enum net_result (*init)(void **context, uint64_t communicator, int *mask, const char *name,
                            int nodes, int ranks, int rank, net_logger logger);
    enum net_result (*start_event)(void *context, void **handle, struct profiler_event *event);
    enum net_result (*stop_event)(void *handle);
    enum net_result (*record_state)(void *handle, int state, void *arguments);
    enum net_result (*finalize)(void *context);
};
