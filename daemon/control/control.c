#include "daemon/control/control.h"

#include "daemon/admin/errand.h"
#include "daemon/conn/linger.h"
#include "daemon/conn/listener.h"
#include "daemon/conn/machine.h"
#include "daemon/conn/probe.h"
#include "daemon/conn/recovery.h"
#include "daemon/job/heartbeat.h"
#include "daemon/job/share.h"
#include "daemon/node/events.h"
#include "daemon/node/placement.h"
#include "daemon/why/stall.h"
#include "daemon/why/walk.h"

#define FAST_TICK (10 * MILLISECOND)
#define SLOW_TICK SECOND

enum {
    /* Of connections that are woken together, so many run in each turn. */
    BATCH = 32
};

/* `woken` counts those before it. */
static void wake_among_many(struct connection *connection, unsigned *woken)
{
    if ((*woken)++ < BATCH)
        connection_wake(connection);
    else
        connection_wake_later(connection);
}

static void wake_timed(struct node *node)
{
    unsigned woken = 0;
    LIST_EACH (struct connection, connection, &node->timed, in_timed)
        if (!list_is_linked(&connection->in_woken))
            wake_among_many(connection, &woken);
}

bool control_start(struct node *node, unsigned cores, struct copier *copier, struct error *why)
{
    struct engine_options options = {.spin = node->settings.engine.spin,
                                     .stall = node_stall(node),
                                     .stay_awake = node->settings.engine.stay_awake,
                                     .control = &node->mailbox,
                                     .copier = copier};
    for (unsigned i = 0; i < node->discovery->count; i++) {
        const struct discovered_nic *found = &node->discovery->nics[i];
        if (found->fabric && node_add_nic(node, found))
            options.fabrics[node->nic_count - 1] = found->fabric;
    }
    options.chunk = placement_chunk(node);
    options.worker_count = placement_worker_count(node, cores);
    node->engine = engine_new(&options, why);
    if (!node->engine)
        return false;
    node->incarnation = node_random(node);
    node->started_at = node->beat_at = node->sampled_at = node_now(node);
    node->events = events_new();
    node->prober = job_new_prober(node);
    return true;
}

void control_stop(struct node *node)
{
    node->stopping = true;
    peers_hang_up(node);
    walks_run(node);
    LIST_EACH (struct job, job, &node->jobs, in_node)
        job_end(job, "the daemon is stopping");
    job_end(node->prober, "the daemon is stopping");
    wake_timed(node);
}

bool control_is_idle(const struct node *node)
{
    return list_is_empty(&node->jobs) && !node->prober && list_is_empty(&node->timed) &&
           list_is_empty(&node->walks) && !node->legacy.loading;
}

static void run_peer(struct peer *peer)
{
    unsigned woken = 0;
    LIST_EACH (struct connection, connection, &peer->connections, in_peer) {
        if (peer->loss.why.code)
            recovery_lose_channel(connection, &peer->loss);
        wake_among_many(connection, &woken);
    }
    peer->loss.why.code = ERROR_NONE;
    if (!peer->dialled && !peer->channel)
        peer_free(peer);
}

static void run_job(struct job *job)
{
    unsigned woken = 0;
    if (job_is_ending(job))
        listeners_close_all(job);
    if (job->has_news) {
        LIST_EACH (struct connection, connection, &job->connections, in_job) {
            if (job_is_ending(job))
                linger_and_close(connection, job->end_reason.text);
            else
                recovery_leave_unsafe_nics(connection);
            wake_among_many(connection, &woken);
        }
    }
    job->has_news = false;
    job_run(job);
}

/* Peers and jobs go first, so that a connection acts on all that is known. */
static void run_woken(struct node *node)
{
    for (;;) {
        if (!list_is_empty(&node->woken_peers))
            run_peer(LIST_POP(&node->woken_peers, struct peer, in_woken));
        else if (!list_is_empty(&node->woken_jobs))
            run_job(LIST_POP(&node->woken_jobs, struct job, in_woken));
        else if (!list_is_empty(&node->woken_connections))
            connection_run(LIST_POP(&node->woken_connections, struct connection, in_woken));
        else
            break;
    }
    local_clients_free_closed(node);
}

void control_finish(struct node *node)
{
    run_woken(node);
    assert(control_is_idle(node));
    peers_beat(node);
    jobs_forget_ended(node);
    shares_free_caps(node);
    events_free(node->events);
    engine_free(node->engine);
}

static void break_connections_on(struct node *node, unsigned nic, enum error_code code,
                                 const char *why)
{
    struct error cause;
    error_set(&cause, code, "%s", why);
    LIST_EACH (struct job, job, &node->jobs, in_node)
        LIST_EACH (struct connection, connection, &job->connections, in_job)
            recovery_lose_nic(connection, nic, &cause);
}

void control_refresh_nics(struct node *node)
{
    for (unsigned i = 0; i < node->nic_count; i++) {
        struct nic *nic = &node->nics[i];
        bool was_up = nic->info.up, moved = nic->fabric->ops->refresh(nic->fabric, &nic->info);
        struct event_subject subject = {.nic = nic->info.name};
        if (was_up && !nic->info.up) {
            nic->flaps++;
            nic->flapped_at = node_now(node);
            events_add(node, EVENT_PORT_DOWN, &subject, "the port went down");
            break_connections_on(node, i, ERROR_PORT_DOWN, "the port went down");
        } else if (!was_up && nic->info.up) {
            nic->dormant = false;
            events_add(node, EVENT_PORT_UP, &subject, "the port came up");
        }
        if (moved)
            break_connections_on(node, i, ERROR_LINK,
                                 "the port's address moved, or its NIC was reset");
    }
}

void control_apply_settings(struct node *node)
{
    LIST_EACH (struct job, job, &node->jobs, in_node) {
        share_apply(job);
        job->needs_review = *job->job_class;
        job_wake(job);
        job_tell_deadline(job);
    }
}

static void tick_slowly(struct node *node)
{
    control_refresh_nics(node);
    LIST_EACH (struct peer, peer, &node->peers, in_node)
        probe_bad_paths(peer);
}

static void beat(struct node *node, uint64_t now)
{
    if (now > node->beat_at + HEARTBEAT_PERIOD)
        node->time_stopped += now - (node->beat_at + HEARTBEAT_PERIOD);
    node->beat_at = now + HEARTBEAT_PERIOD;
    LIST_EACH (struct job, job, &node->jobs, in_node)
        job_beat(job);
    peers_beat(node);
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

uint64_t control_turn(struct node *node)
{
    uint64_t now = node_now(node);
    if (now >= node->beat_at)
        beat(node, now);
    run_woken(node);
    if (now >= node->slow_tick_at) {
        uint64_t quarter = node->settings.peers.deadline / 4;
        node->slow_tick_at = now + (quarter < SLOW_TICK ? quarter : SLOW_TICK);
        tick_slowly(node);
    }
    if (now >= node->fast_tick_at && !list_is_empty(&node->timed)) {
        node->fast_tick_at = now + FAST_TICK;
        wake_timed(node);
    }
    for (unsigned i = 0; i < BATCH && !list_is_empty(&node->deferred_connections); i++)
        connection_wake(LIST_POP(&node->deferred_connections, struct connection, in_deferred));
    run_woken(node);
    uint64_t next = stalls_watch(node);
    next = earlier(next, earlier(walks_run(node), errands_run(node)));
    if (!list_is_empty(&node->deferred_connections))
        return now;
    next = earlier(next, earlier(node->beat_at, node->slow_tick_at));
    return list_is_empty(&node->timed) ? next : earlier(next, node->fast_tick_at);
}
