#include "daemon/engine/loop.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/core/chunk.h"
#include "daemon/engine/core/coalescer.h"
#include "daemon/engine/core/flow.h"
#include "daemon/engine/core/job_ctx.h"
#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/quiesce.h"
#include "daemon/engine/doorbell.h"
#include "daemon/engine/msg/tx_sched.h"

enum {
    EVENT_BATCH = 32
};

/* How soon to try again at what no file descriptor will announce. */
#define RETRY_SOONEST (50 * MICROSECOND)
#define RETRY_LATEST MILLISECOND
/* For a queue that has no descriptor to sleep on. */
#define POLL_LATEST (20 * MILLISECOND)

struct worker *worker_new(struct engine *engine, unsigned index, struct error *why)
{
    struct worker *worker = aligned_alloc(alignof(struct worker), sizeof *worker);
    if (worker) {
        *worker = (struct worker){.engine = engine, .index = index};
        worker->mailbox.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        worker->doorbells_fd = epoll_create1(EPOLL_CLOEXEC);
        if (worker->mailbox.wake_fd >= 0 && worker->doorbells_fd >= 0)
            return worker;
    }
    error_set(why, ERROR_SYSTEM, "cannot create a worker: %s", strerror(errno));
    worker_free(worker);
    return NULL;
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    for (unsigned nic = 0; nic < NICS_MAX; nic++)
        if (worker->nics[nic].queue)
            worker->nics[nic].queue->fabric->ops->queue_close(worker->nics[nic].queue);
    pool_clear(&worker->chunks);
    pool_clear(&worker->sends);
    pool_clear(&worker->groups);
    pool_clear(&worker->spans);
    pool_clear(&worker->receives);
    close(worker->mailbox.wake_fd);
    close(worker->doorbells_fd);
    free(worker->lanes.entries);
    free(worker);
}

static void handle_event(struct worker *worker, const struct fabric_event *event)
{
    switch (event->kind) {
    case FABRIC_PACKET:
        lanes_take_packet(worker, event->packet, event->length);
        break;
    case FABRIC_REMOTE_WRITE:
        lanes_take_write(worker, event->immediate, event->length);
        break;
    case FABRIC_DONE:
        chunk_done(worker, event->context, event->failed);
        break;
    case FABRIC_BROKEN:
        lane_fault(worker, event->context, event->unreachable,
                   event->bystander     ? ERROR_BYSTANDER
                   : event->unreachable ? ERROR_NO_ANSWER
                                        : ERROR_LINK,
                   event->error);
        break;
    case FABRIC_SETTLED:
        lane_settled(event->context, event->failed ? event->error : NULL);
        break;
    }
}

static bool poll_fabrics(struct worker *worker)
{
    bool any = false, drained = true;
    LIST_EACH (struct worker_nic, nic, &worker->polled_nics, in_polled) {
        const struct fabric_ops *ops = nic->queue->fabric->ops;
        struct fabric_event events[EVENT_BATCH];
        ops->submit(nic->queue);
        unsigned count = ops->poll(nic->queue, events, EVENT_BATCH);
        for (unsigned i = 0; i < count; i++)
            handle_event(worker, &events[i]);
        any |= count > 0 || nic->queue->progressed;
        nic->queue->progressed = false;
        if (count == EVENT_BATCH)
            drained = false;
        else if (!nic->endpoints)
            list_remove(&nic->in_polled);
    }
    if (drained && worker->lanes.cooling)
        lanes_recycle_ids(worker);
    return any;
}

static bool needs_ticks(const struct worker *worker)
{
    return !list_is_empty(&worker->watched_lanes) || !list_is_empty(&worker->quiesces);
}

/* Timeouts are counted in ticks, not by the clock, so that a pause of ours blames no rail. */
static void tick(struct worker *worker)
{
    if (!needs_ticks(worker)) {
        worker->tick_at = 0;
    } else if (worker->now >= worker->tick_at) {
        if (worker->tick_at) {
            lanes_tick(worker);
            quiesces_tick(worker);
        }
        worker->tick_at = worker->now + worker->engine->options.stall / TICKS_PER_STALL;
    }
}

bool worker_turn(struct worker *worker, uint64_t now)
{
    worker->now = now;
    bool had_mail = mailbox_run(&worker->mailbox);
    doorbells_poll(worker);
    flows_poll(worker);
    if (!list_is_empty(&worker->backlogged_scheds))
        tx_scheds_admit(worker);
    if (!list_is_empty(&worker->blocked_lanes))
        chunks_retry(worker);
    tick(worker);
    if (!list_is_empty(&worker->due_coalescers))
        coalescers_flush(worker, now);
    if (poll_fabrics(worker))
        worker->active_at = now;
    return had_mail || worker->active_at == now;
}

/* What it adds to a wait is a small part of that wait. */
static uint64_t retry_time(const struct worker *worker, uint64_t latest)
{
    uint64_t idle = worker->now - worker->active_at;
    uint64_t delay = MAX(MIN(idle / 8, RETRY_LATEST), idle / 64);
    return worker->now + MAX(RETRY_SOONEST, MIN(delay, latest));
}

uint64_t worker_prepare_sleep(struct worker *worker)
{
    if (!flows_cool(worker))
        return 0;
    coalescers_flush(worker, NEVER);
    tick(worker);

    bool must_poll = false;
    bool must_retry = !list_is_empty(&worker->blocked_lanes) ||
                      !list_is_empty(&worker->due_coalescers) ||
                      !list_is_empty(&worker->starved_flows) ||
                      !list_is_empty(&worker->backlogged_scheds) || !list_is_empty(&worker->gates);
    LIST_EACH (struct worker_nic, nic, &worker->polled_nics, in_polled) {
        nic->queue->fabric->ops->submit(nic->queue);
        if (!nic->queue->fabric->ops->arm(nic->queue))
            return 0;
        must_poll |= nic->queue->wait_fd < 0;
    }
    if (!doorbells_may_sleep(worker) || !mailbox_may_sleep(&worker->mailbox))
        return 0;
    uint64_t until = must_retry || must_poll
                         ? retry_time(worker, must_retry ? RETRY_LATEST : POLL_LATEST)
                         : NEVER;
    return worker->tick_at && worker->tick_at < until ? worker->tick_at : until;
}

unsigned worker_wait_fds(const struct worker *worker, struct pollfd fds[WORKER_WAIT_FDS])
{
    unsigned count = 0;
    fds[count++] = (struct pollfd){.fd = worker->mailbox.wake_fd, .events = POLLIN};
    fds[count++] = (struct pollfd){.fd = worker->doorbells_fd, .events = POLLIN};
    LIST_EACH (struct worker_nic, nic, &worker->polled_nics, in_polled)
        fds[count++] = (struct pollfd){.fd = nic->queue->wait_fd, .events = POLLIN};
    return count;
}

void worker_woke(struct worker *worker)
{
    worker->mailbox.sleeping = false;
    doorbells_woke(worker);
}
