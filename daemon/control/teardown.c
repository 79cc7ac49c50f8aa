/* How a connection ends: its epoch goes, its ring says why, and the peer is told. It stays, with
 * no job, until the peer has heard, because only it knows what was delivered. */
#include <stdio.h>

#include "daemon/base/alloc.h"
#include "daemon/control/connection.h"
#include "daemon/control/events.h"
#include "daemon/control/handshake.h"
#include "daemon/control/probe.h"
#include "daemon/engine/positions.h"

/* How long closing a receiver waits for the sender to learn what was delivered. */
#define ACKNOWLEDGE_TIMEOUT (2 * SECOND)
/* A daemon that has just restarted leaves a Close unanswered until its job is back. */
#define CLOSE_AGAIN_AFTER (200 * MILLISECOND)

void connection_end(struct connection *connection, enum failure failure, const char *why,
                    enum failure peer_failure, const char *told_to_peer)
{
    if (connection->teardown)
        return;
    struct teardown *teardown = NEW(struct teardown);
    teardown->failure = failure;
    teardown->peer_failure = peer_failure;
    error_set(&teardown->why, ERROR_SYSTEM, "%s", why);
    error_set(&teardown->told_to_peer, ERROR_SYSTEM, "%s", told_to_peer);
    teardown->since = node_now(connection->node);
    teardown->peer_done = !connection->nonce || (connection->sends && !connection->peer);
    if (connection->recovery.active && connection->recovery.first_cause.text[0] &&
        !connection_is_working(connection) && connection->close_wanted)
        teardown->acknowledge_by = connection->recovery.since + ACKNOWLEDGE_TIMEOUT;
    else
        teardown->acknowledge_by = teardown->since + ACKNOWLEDGE_TIMEOUT;
    connection->teardown = teardown;
    connection_replan(connection, NULL);
}

void connection_close(struct connection *connection, const char *why)
{
    connection->close_wanted = true;
    connection_end(connection, FAILURE_NONE, "", FAILURE_REMOTE, why);
    connection_advance(connection);
}

static bool has_unfinished_requests(const struct connection *connection)
{
    const struct ring *ring = connection->ring;
    uint16_t slots[SEND_SLOTS];
    uint64_t next = connection->teardown->delivered;
    return connection->sends
               ? ring_unfinished_sends(ring, slots) > 0
               : SHARED_GET(ring->receives[next % RECEIVE_SLOTS].sequence) == next + 1;
}

static void publish_failure(struct connection *connection)
{
    const struct teardown *teardown = connection->teardown;
    struct node *node = connection->node;
    struct ring *ring = connection->ring;
    const char *nic = node->nics[connection->device->nics[0]].info.name;
    char error[sizeof ring->error];
    snprintf(error, sizeof error, "%s peer %s, NIC %s: %s",
             connection->sends ? "sending to" : "receiving from",
             *connection->peer_name ? connection->peer_name : "(not yet known)", nic,
             teardown->why.text);
    /* A peer that closes an idle connection is how every job ends. */
    bool matters =
        !teardown->peer_closed || !connection->has_worked || has_unfinished_requests(connection);
    for (size_t i = 0; i < sizeof error && (i == 0 || error[i - 1]); i++)
        SHARED_SET(ring->error[i], error[i]);
    SHARED_PUBLISH(ring->failure, teardown->failure);
    if (!matters)
        return;
    node->totals.connections_failed++;
    error_set(&connection->job->record.last_error, ERROR_SYSTEM, "%s", error);
    events_add(node, EVENT_ERROR,
               &(struct event_subject){nic, connection->peer_name, connection->job}, "%s", error);
}

static void settle(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    struct flow_counters *counters = &connection->counters;
    teardown->settled = true;
    if (connection->probe) {
        connection->close_wanted = true;
        probe_finish(connection);
        return;
    }
    if (!connection->sends)
        teardown->delivered = ring_delivered(connection->ring);
    else if (teardown->peer_closed)
        counters->messages +=
            ring_settle_sends(connection->ring, teardown->delivered, &counters->bytes);
    if (teardown->failure && !connection->node->stopping)
        publish_failure(connection);
}

static void tell_peer(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    struct node *node = connection->node;
    if (teardown->peer_done)
        return;
    if (teardown->peer_closed) {
        if (connection->peer && connection->peer->version)
            handshake_closed(connection);
        /* So that a successor does not wait for a sender that has gone. */
        if (connection->ring && !node->stopping)
            SHARED_SET(connection->ring->peer_nonce, 0);
        teardown->peer_done = true;
    } else if (node->stopping || node_now(node) - teardown->since > node->settings.peers.deadline) {
        teardown->peer_done = true;
    } else if ((!teardown->close_sent || node_now(node) >= teardown->close_again_at) &&
               connection->peer && peer_is_ready(connection->peer)) {
        handshake_close(connection);
        teardown->close_sent = true;
        teardown->close_again_at = node_now(node) + CLOSE_AGAIN_AFTER;
    }
}

static bool job_may_go(const struct connection *connection)
{
    const struct teardown *teardown = connection->teardown;
    return connection->sends || teardown->peer_done || !teardown->delivered ||
           job_is_ending(connection->job) || node_now(connection->node) >= teardown->acknowledge_by;
}

static void leave_job(struct connection *connection)
{
    struct job *job = connection->job;
    struct traffic traffic = connection_traffic(connection);
    list_remove(&connection->in_job);
    if (connection->ring) {
        traffic_add(&job->record.traffic, &traffic);
        map_remove(&job->connection_ids, connection->id);
        map_remove(&connection->device->rings, (uintptr_t)connection->ring);
        /* Unanswered, the job asks the next daemon, which can still tell the peer. */
        if (!connection->node->stopping)
            job_answer(job, connection->id, true, FAILURE_NONE, NULL);
    }
    connection->job = NULL;
    connection->device = NULL;
    connection->ring = NULL;
    job_advance(job);
}

bool ending_step(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    if (connection->left_writes) {
        connection->left_writes = false;
        engine_quiesce_connection(connection->node->engine, connection->job->job_ctx,
                                  connection->number, &connection->completion);
        return false;
    }
    if (!teardown->settled)
        settle(connection);
    tell_peer(connection);
    if (connection->job && connection->close_wanted && job_may_go(connection))
        leave_job(connection);
    if (connection->job || !teardown->peer_done)
        return false;
    connection_free(connection);
    return true;
}
