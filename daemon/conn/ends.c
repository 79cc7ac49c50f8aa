#include "daemon/conn/ends.h"

#include <string.h>

#include "daemon/conn/linger.h"
#include "daemon/conn/recovery.h"
#include "daemon/conn/teardown.h"
#include "daemon/conn/waits.h"
#include "daemon/job/devices.h"
#include "daemon/job/step.h"
#include "daemon/node/dial_policy.h"
#include "daemon/node/users.h"

static void find_listener(struct connection *connection, const Ferry__End *request)
{
    struct node *node = connection->node;
    struct socket_address address = {.port = (uint16_t)request->peer_port};
    struct error why;
    memcpy(&address.ip, request->peer_ip.data, sizeof address.ip);
    connection->traffic_class = connection->job->variables.traffic_class >= 0
                                    ? connection->job->variables.traffic_class
                                    : request->traffic_class;
    connection->truncates = connection->job->version >= 2;
    connection->peer_incarnation = SHARED_GET(connection->ring->peer_incarnation);
    if (!connection->peer_incarnation)
        connection->peer_incarnation = request->peer_incarnation;
    if (dial_is_allowed(node, &address, &why))
        connection_set_peer(connection, peer_at(node, &address));
    else
        connection_fail(connection, &why);
}

static void take_earlier_traffic(struct connection *connection)
{
    struct flow_counters *counters = &connection->counters;
    struct wait_sample *last = &connection->window.last;
    last->bytes = counters->bytes = connection->bytes_before = SHARED_GET(connection->ring->bytes);
    last->messages = counters->messages = connection->messages_before =
        SHARED_GET(connection->ring->messages);
    struct traffic traffic = connection_traffic(connection);
    traffic_add(&connection->job->record.carried_before, &traffic);
}

/* The ring may be one that an earlier daemon left. */
static void take_up_ring(struct connection *connection)
{
    struct ring *ring = connection->ring;
    connection->epoch_number = SHARED_GET(ring->epoch);
    connection->has_worked = SHARED_GET(ring->connected);
    if (connection->job->resumed)
        take_earlier_traffic(connection);
    if (!connection->nonce)
        list_append(&connection->listener->unbound, &connection->in_listener);
    if (SHARED_GET(ring->failure))
        connection_shut(connection, "its end had failed");
    if (!connection->epoch_number)
        connection->node->totals.connections_opened++;
    else if (!connection->teardown)
        recovery_take_over(connection);
}

static struct connection *new_end(struct job *job, const Ferry__End *request, struct ring *ring)
{
    const uint8_t *token = request->token.data;
    if (request->sends)
        return connection_new(job, true, token, request->nonce);
    struct listener *listener = listener_hold(job, token);
    if (!listener)
        return NULL;
    struct connection *connection = connection_new(job, false, token, SHARED_GET(ring->peer_nonce));
    if (connection)
        connection->listener = listener;
    else
        listener_release(listener);
    return connection;
}

static struct connection *open_end(struct job *job, const Ferry__End *request, struct error *why)
{
    struct device *device = devices_find(job, request->device);
    struct ring *ring = device && request->ring < ARENA_RINGS
                            ? &device->doorbell.arena->rings[request->ring]
                            : NULL;
    if (!request->id || !ring || map_get(&device->rings, (uintptr_t)ring) ||
        request->token.len != TOKEN_SIZE ||
        (request->sends && (!request->nonce || request->peer_ip.len != sizeof(struct ip_address) ||
                            request->peer_port > UINT16_MAX))) {
        error_set(why, ERROR_BAD_REQUEST, "the request for a connection is not valid");
        return NULL;
    }
    if (!user_take(job->node, job->owner.uid, RESOURCE_CONNECTIONS, 1, why))
        return NULL;
    struct connection *connection = new_end(job, request, ring);
    if (!connection) {
        user_give_back(job->node, job->owner.uid, RESOURCE_CONNECTIONS, 1);
        error_set(why, ERROR_BAD_REQUEST, "that connection exists already");
        return NULL;
    }
    connection->id = request->id;
    connection->communicator = request->communicator;
    connection->rank = request->communicator ? request->rank : -1;
    connection->device = device;
    connection->ring = ring;
    waits_join(connection);
    map_put(&job->connection_ids, request->id, connection);
    map_put(&device->rings, (uintptr_t)ring, connection);
    if (connection->sends)
        find_listener(connection, request);
    take_up_ring(connection);
    return connection;
}

void ends_request(struct job *job, const Ferry__End *request)
{
    struct error why;
    struct connection *connection = map_get(&job->connection_ids, request->id);
    if (!connection)
        connection = open_end(job, request, &why);
    if (connection)
        teardown_note_departure(connection);
    if (connection && request->close)
        linger_and_close(connection, "it closed the connection");
    else if (connection)
        job_accept(job, request->id);
    else if (request->close)
        job_confirm_gone(job, request->id);
    else
        job_refuse(job, request->id, &why);
}
