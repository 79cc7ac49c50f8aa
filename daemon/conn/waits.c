#include "daemon/conn/waits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/conn/recovery.h"

void waits_join(struct connection *connection)
{
    struct map *all = &connection->device->joint_waits;
    struct joint_window *joint = map_get(all, connection->communicator ?: 1);
    if (!joint)
        map_put(all, connection->communicator ?: 1, joint = NEW(struct joint_window));
    joint->users++;
    connection->counters.joint = &joint->wait;
}

void waits_leave(struct connection *connection)
{
    struct joint_window *joint = waits_joint(connection);
    connection->counters.joint = NULL;
    if (--joint->users)
        return;
    map_remove(&connection->device->joint_waits, connection->communicator ?: 1);
    free(joint);
}

static uint64_t time_since(const struct connection *connection, uint64_t then)
{
    uint64_t now = node_now(connection->node);
    return now > then ? now - then : 0;
}

static uint64_t going_on(const struct connection *connection, enum waiting kind)
{
    const struct flow_counters *counters = &connection->counters;
    return SHARED_GET(counters->waiting) == kind
               ? time_since(connection, SHARED_GET(counters->waiting_since))
               : 0;
}

static enum waiting for_peer(const struct connection *connection)
{
    return connection->sends ? WAITING_FOR_RECEIVER : WAITING_FOR_SENDER;
}

uint64_t waits_total(const struct connection *connection, enum waiting kind)
{
    return SHARED_GET(connection->counters.waited[kind]) + going_on(connection, kind);
}

struct peer_total waits_as_total(const struct connection *connection)
{
    struct peer_total total = {
        .process = connection->peer_process,
        .sends = connection->sends,
        .bytes = SHARED_GET(connection->counters.bytes) - connection->bytes_before,
        .messages = SHARED_GET(connection->counters.messages) - connection->messages_before};
    total.process.rank = connection_peer_rank(connection);
    memcpy(total.peer, connection->peer_name, sizeof total.peer);
    snprintf(total.nic, sizeof total.nic, "%s", connection_nic(connection)->info.name);
    for (enum waiting kind = WAITING_FOR_NOTHING + 1; kind < WAITING_KINDS; kind++)
        total.waited[kind] = waits_total(connection, kind);
    return total;
}

bool waits_is_broken(const struct connection *connection)
{
    const struct teardown *teardown = connection->teardown;
    if (!connection->recovery.active)
        return false;
    return teardown ? teardown->why.code && !teardown->by_peers_job
                    : recovery_is_pending(connection);
}

uint64_t waits_now(const struct connection *connection)
{
    if (waits_is_broken(connection))
        return time_since(connection, connection->recovery.noticed_at);
    uint64_t peer = going_on(connection, for_peer(connection));
    return connection->teardown ? 0 : peer ?: going_on(connection, WAITING_FOR_WIRE);
}

bool waits_lost_its_peer(const struct connection *connection)
{
    const struct teardown *teardown = connection->teardown;
    return teardown && teardown->heard.who.known && connection->ring &&
           (teardown->heard.killed || teardown->failed_requests ||
            (SHARED_GET(connection->ring->failure_seen) &&
             SHARED_GET(connection->ring->purpose) != RING_COMMANDS));
}

/* A worker may end a wait between two of our reads, so a total can seem to go back. */
static uint64_t advance(uint64_t *last, uint64_t total)
{
    uint64_t added = total > *last ? total - *last : 0;
    *last += added;
    return added;
}

/* The first of its connections to come here in each round does it. */
static void sample_joint(const struct connection *connection)
{
    struct joint_window *joint = waits_joint(connection);
    uint64_t total = SHARED_GET(joint->wait.total);
    if (joint->count && joint->sampled_after == connection->node->sampled_at)
        return;
    joint->sampled_after = connection->node->sampled_at;
    if (SHARED_GET(joint->wait.waiting))
        total += time_since(connection, SHARED_GET(joint->wait.since));
    joint->samples[joint->count++ % WAIT_SAMPLES] = advance(&joint->last, total);
}

void waits_sample(struct connection *connection)
{
    sample_joint(connection);
    const struct flow_counters *counters = &connection->counters;
    struct wait_window *window = &connection->window;
    struct wait_sample *last = &window->last;
    enum waiting for_job = connection->sends ? WAITING_FOR_SENDER : WAITING_FOR_RECEIVER;
    uint64_t squared = SHARED_GET(counters->waits_squared);
    window->samples[window->count++ % WAIT_SAMPLES] = (struct wait_sample){
        .bytes = advance(&last->bytes, SHARED_GET(counters->bytes)),
        .messages = SHARED_GET(counters->messages) - last->messages,
        .squared = squared - last->squared,
        .for_job = advance(&last->for_job, waits_total(connection, for_job)),
        .for_peer = advance(&last->for_peer, waits_total(connection, for_peer(connection))),
        .for_wire = advance(&last->for_wire, waits_total(connection, WAITING_FOR_WIRE))};
    last->messages += window->samples[(window->count - 1) % WAIT_SAMPLES].messages;
    last->squared = squared;
}

bool waits_has_moved_since_sample(const struct connection *connection)
{
    return SHARED_GET(connection->counters.messages) != connection->window.last.messages;
}

struct wait_sample waits_lately(const struct connection *connection)
{
    struct wait_sample sum = {0};
    for (unsigned i = 0; i < WAIT_SAMPLES; i++) {
        const struct wait_sample *sample = &connection->window.samples[i];
        sum.bytes += sample->bytes;
        sum.messages += sample->messages;
        sum.squared += sample->squared;
        sum.for_job += sample->for_job;
        sum.for_peer += sample->for_peer;
        sum.for_wire += sample->for_wire;
    }
    return sum;
}
