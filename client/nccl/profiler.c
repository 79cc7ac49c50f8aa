/* NCCL's profiler table. It only counts calls, and keeps no event, so NCCL never stops one. */
#include <string.h>

#include "client/lib/progress.h"
#include "client/nccl/process.h"
#include "client/nccl/profiler_abi.h"

/* The context is NULL for a job that has no daemon. */
static enum net_result init(void **context, uint64_t communicator, int *mask, const char *name,
                            int nodes, int ranks, int rank, net_logger logger)
{
    (void)name, (void)nodes, (void)logger;
    struct error ignored;
    struct client *client = process_client(&ignored);
    *context = client ? client_join(client, communicator, (unsigned)rank, (unsigned)ranks) : NULL;
    /* The mask is one for the whole process, and other threads read it. */
    if (*context)
        __atomic_store_n(mask, PROFILER_COLLECTIVE_CALL | PROFILER_EXCHANGE_CALL, __ATOMIC_RELAXED);
    return NET_SUCCESS;
}

/* Ranks may give the same bytes different types. A type's name has its bits, as ncclBfloat16 and
 * ncclFloat8e4m3 do, except that NCCL calls ncclUint8 "Unknown". */
static unsigned size_of(const char *data_type)
{
    const char *bits = data_type ? strpbrk(data_type, "0123456789") : NULL;
    return !bits ? 1 : *bits == '1' ? 2 : *bits == '3' ? 4 : *bits == '6' ? 8 : 1;
}

static enum net_result start_event(void *context, void **handle, struct profiler_event *event)
{
    *handle = NULL;
    if (context && event->type == PROFILER_EXCHANGE_CALL)
        progress_note_exchange(context);
    else if (context && event->type == PROFILER_COLLECTIVE_CALL && !event->collective.captured)
        progress_note_collective(context, event->collective.name ?: "",
                                 event->collective.count * size_of(event->collective.data_type),
                                 event->collective.root);
    return NET_SUCCESS;
}

static enum net_result stop_event(void *handle)
{
    (void)handle;
    return NET_SUCCESS;
}

static enum net_result record_state(void *handle, int state, void *arguments)
{
    (void)handle, (void)state, (void)arguments;
    return NET_SUCCESS;
}

static enum net_result finalize(void *context)
{
    if (context)
        client_leave(context);
    return NET_SUCCESS;
}

__attribute__((visibility("default"))) const struct profiler_table ncclProfiler_v5 = {
    "ferry", init, start_event, stop_event, record_state, finalize};
