/* One-sided traffic: puts, gets and signals between the windows of a group of ranks. No NCCL types.
 *
 * Any thread may call anything until group_close. Calls that fail return false and fill `error`.
 * Only the calls for windows may call CUDA, and none waits for a peer without a bound. */
#pragma once

#include "client/lib/client.h"

struct group;
struct operation;

/* It is of no use until group_connect. `warn` prints a failure that belongs to no call. */
struct group *group_listen(struct client *client, unsigned device, uint64_t communicator,
                           void (*warn)(const char *text), struct handle *handle,
                           struct error *error);
/* `handles` has each rank's, at any alignment. A peer is dialled only once it is needed. */
bool group_connect(struct group *group, void *const *handles, unsigned ranks, unsigned rank,
                   struct error *error);
/* For connections that are made from now on; below 0 is the node's. */
void group_set_traffic_class(struct group *group, int traffic_class);
/* Gives unfinished operations a second. The group is gone even if it fails. */
bool group_close(struct group *group, struct error *error);

enum window_use {
    WINDOW_FOR_DATA,
    /* NCCL's own signal words, and those of them that only signals change. */
    WINDOW_FOR_SIGNALS,
    WINDOW_FOR_SIGNALS_NEVER_RESET,
};

/* All ranks must register their windows in one order. A handle is a number, never 0. */
bool group_register(struct group *group, const struct memory *memory, enum window_use use,
                    uint64_t *handle, struct error *error);
bool group_deregister(struct group *group, uint64_t handle, struct error *error);

struct place {
    uint64_t handle, offset;
};

/* With a size of 0, `local` and `remote` may be anything. */
struct transfer {
    unsigned rank, context;
    bool is_get, has_signal;
    size_t size;
    struct place local, remote, signal;
    /* It is added once this put, and all before it to that rank in this context, can be seen. */
    uint64_t value;
};

/* There is no "try again". */
bool group_start(struct group *group, const struct transfer *transfer, struct operation **operation,
                 struct error *error);
/* Once it is done or has failed, the operation is gone. A put is then free of its source, and a
 * get's bytes can be seen by the GPU. */
bool group_test(struct group *group, struct operation *operation, bool *done, struct error *error);
/* Serves the peers. If nobody calls it for a few milliseconds, a thread of the group's does. */
void group_progress(struct group *group);
/* Something has failed that no operation reports. Takes no lock. */
bool group_has_failed(const struct group *group);
