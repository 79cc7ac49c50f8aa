/* How far this process has come in each of its communicators, for `ferryctl why`.
 *
 * The session's lock guards the list. A membership has a lock of its own, so that counting a call
 * never waits for the daemon; it may be taken under the session's. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/lib/platform.h"

enum {
    CALLS_KEPT = 8,
    CALL_KINDS_MAX = 16,
};

struct progress {
    struct list memberships;
    /* Since the daemon last heard. */
    atomic_bool changed;
    /* Counts reports, and so tells which communicators were used last. */
    atomic_uint round;
};

/* One rank of one communicator. */
struct membership {
    struct progress *progress;
    struct list in_progress;
    uint64_t communicator;
    unsigned rank, ranks;

    pthread_mutex_t lock;
    uint64_t calls;
    uint32_t digest;
    unsigned used_in;
    bool in_exchange;
    struct call_kind {
        char name[24];
        uint32_t digest;
        uint64_t count;
    } kinds[CALL_KINDS_MAX];
    /* Call N, counted from 0, is at N % CALLS_KEPT. */
    struct call {
        const struct call_kind *kind;
        uint64_t number, bytes;
        uint32_t digest;
    } recent[CALLS_KEPT];
};

/* These four need the session's lock. NULL if memory ran out. */
struct membership *progress_join(struct progress *progress, uint64_t communicator, unsigned rank,
                                 unsigned ranks);
void progress_leave(struct membership *membership);
/* -1 unless the process has exactly one rank there. */
int progress_rank_in(const struct progress *progress, uint64_t communicator);
/* Tells the daemon, if anything has changed. */
void progress_tell(struct progress *progress, struct client_platform *platform);

/* Any thread, with no lock. */
void progress_note_collective(struct membership *membership, const char *name, uint64_t bytes,
                              int root);
void progress_note_exchange(struct membership *membership);
