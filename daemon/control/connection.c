#include "daemon/control/connection.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/control/devices.h"
#include "daemon/control/dial_policy.h"
#include "daemon/control/users.h"

static struct map *index_of(struct node *node, bool sends)
{
    return sends ? &node->senders : &node->receivers;
}

static uint64_t key_of(bool sends, const uint8_t token[TOKEN_SIZE], uint64_t nonce)
{
    uint64_t key = nonce;
    if (!sends)
        memcpy(&key, token, sizeof key);
    return key | 1;
}

static bool tokens_match(const uint8_t *a, const uint8_t *b)
{
    /* In constant time, since a peer may be guessing. */
    uint8_t difference = 0;
    for (unsigned i = 0; i < TOKEN_SIZE; i++)
        difference |= a[i] ^ b[i];
    return !difference;
}

struct connection *connection_find(struct node *node, bool sends, const uint8_t token[TOKEN_SIZE],
                                   uint64_t nonce)
{
    struct connection *connection = map_get(index_of(node, sends), key_of(sends, token, nonce));
    return connection && tokens_match(connection->token, token) ? connection : NULL;
}

static void finish_commands(struct completion *completion)
{
    connection_advance(CONTAINER_OF(completion, struct connection, completion));
}

struct connection *connection_new(struct job *job, bool sends, const uint8_t token[TOKEN_SIZE],
                                  uint64_t nonce)
{
    struct node *node = job->node;
    if (map_get(index_of(node, sends), key_of(sends, token, nonce)))
        return NULL;
    struct connection *connection = NEW(struct connection);
    connection->node = node;
    connection->number = ++node->last_connection_id;
    connection->sends = sends;
    memcpy(connection->token, token, TOKEN_SIZE);
    connection->nonce = nonce;
    connection->traffic_class = -1;
    connection->job = job;
    connection->uid = job->owner.uid;
    connection->completion.done = finish_commands;
    list_append(&job->connections, &connection->in_job);
    map_put(index_of(node, sends), key_of(sends, token, nonce), connection);
    return connection;
}

void plan_free(struct plan *plan)
{
    if (plan)
        free(plan->details);
    free(plan);
}

void connection_free(struct connection *connection)
{
    struct node *node = connection->node;
    map_remove(index_of(node, connection->sends),
               key_of(connection->sends, connection->token, connection->nonce));
    if (connection->probe)
        node->probe_count--;
    else
        user_give_back(node, connection->uid, RESOURCE_CONNECTIONS, 1);
    list_remove(&connection->in_peer);
    list_remove(&connection->in_timed);
    free(connection->probe);
    free(connection->teardown);
    free(connection);
}

void connection_set_peer(struct connection *connection, struct peer *peer)
{
    list_remove(&connection->in_peer);
    connection->peer = peer;
    if (!peer)
        return;
    list_append(&peer->connections, &connection->in_peer);
    memcpy(connection->peer_name, peer->name, sizeof peer->name);
}

static void find_listener(struct connection *connection, const Ferry__End *request)
{
    struct node *node = connection->node;
    struct socket_address address = {.port = (uint16_t)request->peer_port};
    struct error why;
    memcpy(&address.ip, request->peer_ip.data, sizeof address.ip);
    connection->traffic_class = request->traffic_class;
    connection->peer_incarnation = SHARED_GET(connection->ring->peer_incarnation);
    if (!connection->peer_incarnation)
        connection->peer_incarnation = request->peer_incarnation;
    if (dial_is_allowed(&node->settings, &node->address.ip, &address, &why))
        connection_set_peer(connection, peer_at(node, &address));
    else
        connection_end(connection, FAILURE_USAGE, why.text, FAILURE_NONE, "");
}

/* The ring may be one that an earlier daemon left. */
static void take_up_ring(struct connection *connection)
{
    struct ring *ring = connection->ring;
    connection->epoch_number = SHARED_GET(ring->epoch);
    connection->has_worked = SHARED_GET(ring->connected);
    if (!connection->sends)
        connection->nonce = SHARED_GET(ring->peer_nonce);
    if (SHARED_GET(ring->failure))
        connection_end(connection, FAILURE_NONE, "", FAILURE_REMOTE, "its end had failed");
    if (!connection->epoch_number)
        connection->node->totals.connections_opened++;
    else if (!connection->teardown)
        connection_trouble(connection, -1, false, "this node's daemon was restarted");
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
    struct connection *connection =
        connection_new(job, request->sends, request->token.data, request->nonce);
    if (!connection) {
        user_give_back(job->node, job->owner.uid, RESOURCE_CONNECTIONS, 1);
        error_set(why, ERROR_BAD_REQUEST, "that connection exists already");
        return NULL;
    }
    connection->id = request->id;
    connection->device = device;
    connection->ring = ring;
    map_put(&job->connection_ids, request->id, connection);
    map_put(&device->rings, (uintptr_t)ring, connection);
    if (connection->sends)
        find_listener(connection, request);
    take_up_ring(connection);
    return connection;
}

void connection_request(struct job *job, const Ferry__End *request)
{
    struct error why;
    struct connection *connection = map_get(&job->connection_ids, request->id);
    if (!connection && !(connection = open_end(job, request, &why))) {
        job_answer(job, request->id, request->close, FAILURE_SYSTEM,
                   request->close ? NULL : why.text);
    } else if (request->close) {
        connection_close(connection, "it closed the connection");
    } else {
        job_answer(job, request->id, false, FAILURE_NONE, NULL);
        connection_advance(connection);
    }
}

void connection_replan(struct connection *connection, struct plan *plan)
{
    plan_free(connection->next_plan);
    connection->next_plan = plan;
    connection->asked_for_nics = false;
    connection->abandoned = connection->epoch;
}

static bool waits_for_a_time(const struct connection *connection)
{
    if (connection->teardown)
        return !connection->teardown->peer_done;
    return connection->nonce && (connection->probe || !connection_is_working(connection));
}

void connection_advance(struct connection *connection)
{
    if (!connection->teardown)
        trouble_check_deadline(connection);
    while (!connection->completion.pending && epoch_step(connection)) {
    }
    if (connection->teardown && !connection->completion.pending && !connection->epoch &&
        ending_step(connection))
        return;
    if (waits_for_a_time(connection))
        list_ensure(&connection->node->timed, &connection->in_timed);
    else
        list_remove(&connection->in_timed);
}

void connections_tick(struct node *node)
{
    /* A probe that ends can move other connections in the list, so take them one at a time. */
    struct list due = {0};
    while (!list_is_empty(&node->timed))
        list_append(&due, list_pop(&node->timed));
    while (!list_is_empty(&due))
        connection_advance(LIST_POP(&due, struct connection, in_timed));
}
