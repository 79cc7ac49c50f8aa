/* Events that a queue has yet to hand out, in order. The queue's worker. */
#pragma once

#include "daemon/fabric/fabric.h"

/* A zeroed one is empty. */
struct backlog {
    struct fabric_event *ring;
    size_t size;
    /* How many events were ever added and taken. */
    uint64_t added, taken;
    /* Errors that were handed out and are not yet released. */
    struct backlog_error *shown;
};

/* A link's FABRIC_BROKEN: whether there has been one, and its place in the backlog. */
struct link_health {
    void *context;
    bool broken;
    uint64_t position;
};

struct link_failure {
    struct error why;
    bool unreachable;
};

static inline size_t backlog_count(const struct backlog *backlog)
{
    return backlog->added - backlog->taken;
}

void backlog_add(struct backlog *backlog, struct fabric_event event);
void backlog_add_done(struct backlog *backlog, void *context, bool failed);
/* Does nothing to a link that is already broken. */
void backlog_break(struct backlog *backlog, struct link_health *link,
                   const struct link_failure *failure);
/* For a link that is closing: takes back its FABRIC_BROKEN, if that is still here. */
void backlog_withdraw(struct backlog *backlog, const struct link_health *link);
/* For buffers that are about to go: takes back the packets that lie in them. */
void backlog_withdraw_packets(struct backlog *backlog, const void *buffers, size_t size);
/* Frees the errors that were handed out so far. Once a poll, before any take. */
void backlog_release(struct backlog *backlog);
unsigned backlog_take(struct backlog *backlog, struct fabric_event *events, unsigned capacity);
void backlog_free(struct backlog *backlog);
