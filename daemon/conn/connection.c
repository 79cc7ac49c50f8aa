#include "daemon/conn/connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/node/users.h"

/* How long closing a receiver waits for the sender to learn what was delivered. */
#define ACKNOWLEDGE_TIMEOUT (2 * SECOND)

static struct map *index_of(struct node *node, bool sends)
{
    return sends ? &node->senders : &node->receivers;
}

struct connection *connection_find(struct node *node, bool sends, const uint8_t token[TOKEN_SIZE],
                                   uint64_t nonce)
{
    struct connection *connection = map_get(index_of(node, sends), token_key(token, nonce));
    return connection && tokens_match(connection->token, token) ? connection : NULL;
}

void connection_wake(struct connection *connection)
{
    list_ensure(&connection->node->woken_connections, &connection->in_woken);
}

void connection_wake_later(struct connection *connection)
{
    list_remove(&connection->in_woken);
    list_ensure(&connection->node->deferred_connections, &connection->in_deferred);
}

static void finish_commands(struct completion *completion)
{
    connection_wake(CONTAINER_OF(completion, struct connection, completion));
}

bool connection_bind(struct connection *connection, uint64_t nonce)
{
    struct map *index = index_of(connection->node, connection->sends);
    assert(!connection->nonce && nonce);
    if (map_get(index, token_key(connection->token, nonce)))
        return false;
    map_put(index, token_key(connection->token, nonce), connection);
    list_remove(&connection->in_listener);
    connection->nonce = nonce;
    return true;
}

struct connection *connection_new(struct job *job, bool sends, const uint8_t token[TOKEN_SIZE],
                                  uint64_t nonce)
{
    struct node *node = job->node;
    if (nonce && map_get(index_of(node, sends), token_key(token, nonce)))
        return NULL;
    struct connection *connection = NEW(struct connection);
    connection->node = node;
    connection->number = ++node->last_connection_id;
    connection->sends = sends;
    memcpy(connection->token, token, TOKEN_SIZE);
    connection->traffic_class = connection->rank = connection->counters.tag = -1;
    connection->job = job;
    connection->uid = job->owner.uid;
    connection->completion.done = finish_commands;
    list_append(&job->connections, &connection->in_job);
    if (nonce)
        connection_bind(connection, nonce);
    connection_wake(connection);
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
    assert(!connection->job && !connection->epoch && !connection->plan && !connection->next_plan);
    if (connection->nonce)
        map_remove(index_of(node, connection->sends),
                   token_key(connection->token, connection->nonce));
    if (connection->listener)
        listener_release(connection->listener);
    if (connection->probe)
        node->probe_count--;
    else
        user_give_back(node, connection->uid, RESOURCE_CONNECTIONS, 1);
    list_remove(&connection->in_peer);
    list_remove(&connection->in_woken);
    list_remove(&connection->in_deferred);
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

void connection_set_epoch(struct connection *connection, uint32_t epoch)
{
    connection->epoch_number = epoch;
    if (connection->ring)
        SHARED_SET(connection->ring->epoch, epoch);
}

void connection_take_names(struct connection *connection, const Ferry__Names *names)
{
    connection->peer_key = names ? names->key : 0;
    connection->peer_process = name_from_message(names ? names->process : NULL);
}

/* NCCL's tag is the sending rank, even where another process sends for it. Without a communicator
 * there is no telling what it counts. */
static int sending_rank(const struct connection *connection, int otherwise)
{
    int tag = SHARED_GET(connection->counters.tag);
    return connection->communicator && tag >= 0 ? tag : otherwise;
}

int connection_rank(const struct connection *connection)
{
    int rank = connection->communicator ? connection->rank : connection->job->record.world_rank;
    return connection->sends ? sending_rank(connection, rank) : rank;
}

int connection_peer_rank(const struct connection *connection)
{
    const struct process_name *peer = &connection->peer_process;
    int rank = !peer->known ? -1 : connection->communicator ? peer->rank : peer->world_rank;
    return connection->sends ? rank : sending_rank(connection, rank);
}

const struct nic *connection_nic(const struct connection *connection)
{
    return connection->latest_nic ? connection->latest_nic
                                  : &connection->node->nics[connection->device->nics[0]];
}

void connection_abandon_epoch(struct connection *connection)
{
    plan_free(connection->next_plan);
    connection->next_plan = NULL;
    connection->abandoned |= connection_has_live_epoch(connection);
    connection_wake(connection);
}

static struct departure departure_of(const struct connection *connection)
{
    const struct job *job = connection->job;
    if (job->record.first_to_exit.who.known)
        return job->record.first_to_exit;
    return (struct departure){job_name(job, connection_rank(connection)), job->record.killed};
}

static void begin_teardown(struct connection *connection, const struct error *why,
                           const char *told_to_peer)
{
    connection_wake(connection);
    if (connection->teardown)
        return;
    struct teardown *teardown = connection->teardown = NEW(struct teardown);
    list_remove(&connection->in_listener);
    teardown->why = *why;
    snprintf(teardown->told_to_peer, sizeof teardown->told_to_peer, "%s", told_to_peer);
    teardown->since = node_now(connection->node);
    if (!why->code && !connection->probe)
        teardown->told = departure_of(connection);
    teardown->peer_done = !connection->nonce || (connection->sends && !connection->peer);
    bool peer_seems_gone = connection->recovery.active && !connection_is_working(connection) &&
                           connection->close_wanted;
    teardown->acknowledge_by =
        (peer_seems_gone ? connection->recovery.noticed_at : teardown->since) + ACKNOWLEDGE_TIMEOUT;
    connection_abandon_epoch(connection);
}

void connection_fail(struct connection *connection, const struct error *why)
{
    assert(why->code);
    begin_teardown(connection, why, why->text);
}

void connection_shut(struct connection *connection, const char *why)
{
    begin_teardown(connection, &(struct error){0}, why);
}

void connection_close(struct connection *connection, const char *why)
{
    connection->close_wanted = true;
    connection_shut(connection, why);
}
