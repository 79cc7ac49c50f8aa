#include "daemon/conn/teardown.h"

#include <stdio.h>

#include "daemon/conn/outbound.h"
#include "daemon/conn/waits.h"
#include "daemon/engine/msg/positions.h"
#include "daemon/job/devices.h"
#include "daemon/job/step.h"
#include "daemon/node/lacks.h"

/* A daemon that has just restarted leaves a Close unanswered until its job is back. */
#define CLOSE_AGAIN_AFTER (200 * MILLISECOND)

static bool has_unfinished_requests(const struct connection *connection)
{
    const struct ring *ring = connection->ring;
    uint16_t slots[SEND_SLOTS];
    uint64_t next = connection->teardown->delivered;
    if (SHARED_GET(ring->purpose) == RING_COMMANDS)
        return false;
    return connection->sends
               ? ring_unfinished_sends(ring, slots) > 0
               : SHARED_GET(ring->receives[next % RECEIVE_SLOTS].sequence) == next + 1;
}

void teardown_note_departure(struct connection *connection)
{
    struct job *job = connection->job;
    if (!job->record.first_to_exit.who.known && !job_is_ending(job) &&
        waits_lost_its_peer(connection))
        job->record.first_to_exit = connection->teardown->heard;
}

void teardown_note_departures(struct job *job)
{
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        teardown_note_departure(connection);
}

static void publish_failure(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    struct node *node = connection->node;
    struct ring *ring = connection->ring;
    const char *nic = node->nics[connection->device->nics[0]].info.name;
    struct error error;
    error_set(&error, teardown->why.code, "%s peer %s, NIC %s: %s",
              connection->sends ? "sending to" : "receiving from",
              *connection->peer_name ? connection->peer_name : "(not yet known)", nic,
              teardown->why.text);
    lacks_explain(node, &error);
    /* A peer that closes an idle connection is how every job ends. */
    teardown->failed_requests = has_unfinished_requests(connection);
    bool matters = !teardown->peer_closed || !connection->has_worked || teardown->failed_requests;
    teardown_note_departure(connection);
    static_assert(sizeof ring->error >= sizeof error.text, "the ring holds any error");
    for (size_t i = 0; i == 0 || error.text[i - 1]; i++)
        SHARED_SET(ring->error[i], error.text[i]);
    SHARED_SET(ring->error_code, error.code);
    SHARED_PUBLISH(ring->failure, error_failure(error.code));
    if (!matters || connection->job->is_gauge)
        return;
    struct event_subject subject = connection_subject(connection, nic, error.code);
    /* A job that is cancelled is no fault of the network's. */
    node->totals.connections_failed += !teardown->by_peers_job;
    connection->job->record.last_error = error;
    events_add(node, EVENT_ERROR, &subject, "%s", error.text);
}

/* A job that names memory which its replay did not get back is not to blame. */
static void blame_replay(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    const struct error *refusal = &connection->job->replay_refusal;
    if (teardown->why.code != ERROR_BAD_BUFFER || !refusal->code)
        return;
    teardown->why = *refusal;
    snprintf(teardown->told_to_peer, sizeof teardown->told_to_peer, "%.*s",
             (int)sizeof teardown->told_to_peer - 1, refusal->text);
}

void teardown_settle(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    struct flow_counters *counters = &connection->counters;
    assert(!connection->epoch && !connection->left_writes);
    if (connection->probe) {
        connection->close_wanted = true;
        if (connection->probe->done)
            connection->probe->done(connection);
        return;
    }
    if (!connection->sends)
        teardown->delivered = ring_delivered(connection->ring);
    else if (teardown->peer_closed)
        counters->messages +=
            ring_settle_sends(connection->ring, teardown->delivered, &counters->bytes);
    blame_replay(connection);
    if (teardown->why.code && !connection->node->stopping)
        publish_failure(connection);
}

static void tell_peer(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    struct node *node = connection->node;
    if (teardown->peer_done)
        return;
    if (teardown->peer_closed) {
        if (connection->peer && peer_is_ready(connection->peer))
            outbound_closed(connection);
        /* So that a successor does not wait for a sender that has gone. */
        if (connection->ring && !node->stopping)
            SHARED_SET(connection->ring->peer_nonce, 0);
        teardown->peer_done = true;
    } else if (node->stopping || node_now(node) - teardown->since > node->settings.peers.deadline) {
        teardown->peer_done = true;
    } else if (connection->peer && !peer_is_ready(connection->peer)) {
        peer_dial_if_due(connection->peer);
    } else if (connection->peer &&
               (!teardown->close_sent || node_now(node) >= teardown->close_again_at)) {
        outbound_close(connection);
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

static void keep_totals(struct connection *connection)
{
    struct job_record *record = &connection->job->record;
    struct traffic traffic = connection_traffic(connection);
    struct peer_total total = waits_as_total(connection);
    traffic_add(&record->traffic, &traffic);
    if (*total.peer)
        peer_totals_add(&record->peers, &total);
    /* If the daemon is only stopping, the ring goes on. */
    if (connection->node->stopping)
        return;
    SHARED_SET(connection->ring->bytes, 0);
    SHARED_SET(connection->ring->messages, 0);
    device_keep_traffic(connection->device, &traffic);
}

static void leave_job(struct connection *connection)
{
    struct job *job = connection->job;
    list_remove(&connection->in_job);
    if (connection->ring) {
        keep_totals(connection);
        waits_leave(connection);
        map_remove(&job->connection_ids, connection->id);
        map_remove(&connection->device->rings, (uintptr_t)connection->ring);
        /* Unanswered, the job asks the next daemon, which can still tell the peer. */
        if (!connection->node->stopping)
            job_confirm_gone(job, connection->id);
    }
    connection->job = NULL;
    connection->device = NULL;
    connection->ring = NULL;
    job_wake(job);
}

bool teardown_advance(struct connection *connection)
{
    struct teardown *teardown = connection->teardown;
    tell_peer(connection);
    if (connection->job && connection->close_wanted) {
        if (job_may_go(connection))
            leave_job(connection);
        else if (!teardown->job_told)
            job_confirm_stopped(connection->job, connection->id);
        teardown->job_told = true;
    }
    return !connection->job && teardown->peer_done;
}
