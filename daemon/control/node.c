#include "daemon/control/node.h"

#include <stdlib.h>

#include "daemon/control/connection.h"
#include "daemon/control/events.h"
#include "daemon/control/job.h"
#include "daemon/control/peer.h"
#include "daemon/control/placement.h"

#define FAST_TICK (10 * MILLISECOND)
#define SLOW_TICK SECOND

bool node_add_nic(struct node *node, const struct discovered_nic *found)
{
    if (node->nic_count == NICS_MAX)
        return false;
    if (node->engine)
        node->engine->options.fabrics[node->nic_count] = found->fabric;
    node->nics[node->nic_count++] =
        (struct nic){.info = found->info, .fabric = found->fabric, .dormant = !found->info.up};
    return true;
}

bool node_start(struct node *node, unsigned cores, struct copier *copier, struct error *why)
{
    struct engine_options options = {.spin = node->settings.engine.spin,
                                     .stall = node_stall(node),
                                     .chunk = node->settings.engine.chunk,
                                     .control = &node->mailbox,
                                     .copier = copier};
    for (unsigned i = 0; i < node->discovery->count; i++) {
        const struct discovered_nic *found = &node->discovery->nics[i];
        if (found->fabric && node_add_nic(node, found))
            options.fabrics[node->nic_count - 1] = found->fabric;
    }
    options.worker_count = placement_worker_count(node, cores);
    node->engine = engine_new(&options, why);
    if (!node->engine)
        return false;
    node->incarnation = node_random(node);
    node->started_at = node_now(node);
    node->events = events_new();
    node->prober = job_new_prober(node);
    return true;
}

void node_stop(struct node *node)
{
    node->stopping = true;
    peers_hang_up(node);
    LIST_EACH (struct job, job, &node->jobs, in_node)
        job_end(job, "the daemon is stopping");
    job_end(node->prober, "the daemon is stopping");
    LIST_EACH (struct connection, connection, &node->timed, in_timed)
        connection_advance(connection);
}

bool node_is_idle(const struct node *node)
{
    return list_is_empty(&node->jobs) && !node->prober && list_is_empty(&node->timed);
}

void node_finish(struct node *node)
{
    peers_tick(node);
    jobs_forget_ended(node);
    events_free(node->events);
    engine_free(node->engine);
}

unsigned node_usable_nic_count(const struct node *node)
{
    unsigned count = 0;
    for (unsigned i = 0; i < node->nic_count; i++)
        count += !node->nics[i].dormant;
    return count;
}

bool node_offers_nic(const struct node *node, unsigned nic)
{
    return !node->nics[nic].dormant || !node_usable_nic_count(node);
}

int node_find_nic(const struct node *node, const Ferry__NicKey *key)
{
    for (unsigned i = 0; key && i < node->nic_count; i++)
        if (node->nics[i].info.guid == key->guid && node->nics[i].info.port == key->port)
            return (int)i;
    return -1;
}

static void break_connections_on(struct node *node, unsigned nic, const char *why)
{
    LIST_EACH (struct job, job, &node->jobs, in_node)
        LIST_EACH (struct connection, connection, &job->connections, in_job)
            connection_lose_nic(connection, nic, why);
}

void node_refresh_nics(struct node *node)
{
    for (unsigned i = 0; i < node->nic_count; i++) {
        struct nic *nic = &node->nics[i];
        bool was_up = nic->info.up, moved = nic->fabric->ops->refresh(nic->fabric, &nic->info);
        struct event_subject subject = {.nic = nic->info.name};
        if (was_up && !nic->info.up) {
            nic->flaps++;
            nic->flapped_at = node_now(node);
            events_add(node, EVENT_PORT_DOWN, &subject, "the port went down");
            break_connections_on(node, i, "the port went down");
        } else if (!was_up && nic->info.up) {
            nic->dormant = false;
            events_add(node, EVENT_PORT_UP, &subject, "the port came up");
        }
        if (moved)
            break_connections_on(node, i, "the port's address moved, or its NIC was reset");
    }
}

void node_apply_settings(struct node *node)
{
    LIST_EACH (struct job, job, &node->jobs, in_node) {
        job_apply_settings(job);
        job_heartbeat(job, true);
    }
}

uint64_t node_tick(struct node *node)
{
    uint64_t now = node_now(node);
    if (now >= node->slow_tick_at) {
        uint64_t quarter = node->settings.peers.deadline / 4;
        node->slow_tick_at = now + (quarter < SLOW_TICK ? quarter : SLOW_TICK);
        node_refresh_nics(node);
        peers_tick(node);
        LIST_EACH (struct job, job, &node->jobs, in_node)
            job_heartbeat(job, false);
    }
    if (list_is_empty(&node->timed))
        return node->slow_tick_at;
    if (now >= node->fast_tick_at) {
        node->fast_tick_at = now + FAST_TICK;
        connections_tick(node);
    }
    return node->fast_tick_at < node->slow_tick_at ? node->fast_tick_at : node->slow_tick_at;
}
