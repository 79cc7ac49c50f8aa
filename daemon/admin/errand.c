#include "daemon/admin/errand.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/base/scratch.h"
#include "daemon/node/dial_policy.h"
#include "proto/paths.h"

#define ERRAND_TICK (10 * MILLISECOND)
#define DIAL_TIME (6 * SECOND)
#define SILENCE_ALLOWED (6 * SECOND)
/* Sending on every NIC in turn takes the longest. */
#define ERRAND_TIME (600 * SECOND)
/* The next round comes soon, and need not dial again. */
#define CHANNEL_KEPT (20 * SECOND)

enum {
    ERRANDS_MAX = 1 << 16
};

struct errand {
    struct list in_node;
    struct local_client *client;
    uint64_t id, ticket, began_at;
    struct peer *peer;
    unsigned dials;
    /* The serial of the channel that it went on; 0 until then. */
    uint64_t channel;
    Ferry__Order *order;
    struct scratch memory;
};

static void reply(const struct local_client *client, uint64_t id, Ferry__Result result)
{
    Ferry__Reply message = FERRY__REPLY__INIT;
    result.id = id;
    message.kind_case = FERRY__REPLY__KIND_RESULT;
    message.result = &result;
    local_client_reply(client, &message, -1);
}

static Ferry__Result failure(const char *why)
{
    Ferry__Result result = FERRY__RESULT__INIT;
    result.failure = (char *)why;
    return result;
}

static void errand_free(struct errand *errand)
{
    map_remove(&errand->client->node->errand_tickets, errand->ticket);
    errand->peer->errands--;
    errand->peer->needed_until = node_now(errand->client->node) + CHANNEL_KEPT;
    errand->peer->needed_by = errand->client;
    list_remove(&errand->in_node);
    scratch_clear(&errand->memory);
    free(errand);
}

static void send_errand(struct errand *errand)
{
    Ferry__Errand request = FERRY__ERRAND__INIT;
    Ferry__PeerMessage message = FERRY__PEER_MESSAGE__INIT;
    request.id = errand->ticket;
    request.order = errand->order;
    message.kind_case = FERRY__PEER_MESSAGE__KIND_ERRAND;
    message.errand = &request;
    peer_send(errand->peer, &message);
    errand->channel = errand->peer->serial;
}

static bool may_go(struct node *node, const Ferry__Errand *request, struct socket_address *to,
                   struct error *why)
{
    if (!request->order || !socket_address_parse(request->address, to))
        return failed(why, ERROR_BAD_REQUEST,
                      "an errand needs an order and a numeric ADDRESS:PORT");
    if (node->errand_tickets.count >= ERRANDS_MAX || node->stopping)
        return failed(why, ERROR_LIMIT, "this node's daemon has too many errands");
    return dial_is_allowed(node, to, why);
}

void errand_start(struct local_client *client, const Ferry__Errand *request)
{
    struct node *node = client->node;
    struct socket_address to;
    struct error why;
    if (!node->settings.peers.keys.count) {
        local_client_refuse(client,
                            "this needs a cluster key: " MAKE_A_KEY ", copy it to every node "
                            "as a file of ferryd's user, name it in peers.key_file, and reload");
        return;
    }
    if (!may_go(node, request, &to, &why)) {
        reply(client, request->id, failure(why.text));
        return;
    }
    struct errand *errand = NEW(struct errand);
    *errand = (struct errand){.client = client,
                              .id = request->id,
                              .ticket = ++node->last_errand,
                              .began_at = node_now(node),
                              .peer = peer_at(node, &to)};
    errand->order = scratch_keep(&errand->memory, &request->order->base);
    errand->peer->errands++;
    map_put(&node->errand_tickets, errand->ticket, errand);
    list_append(&node->errands, &errand->in_node);
    if (peer_is_ready(errand->peer) && errand->peer->has_key)
        send_errand(errand);
}

void errand_take_result(struct peer *peer, const Ferry__Result *result)
{
    struct errand *errand = result->id ? map_get(&peer->node->errand_tickets, result->id) : NULL;
    if (!errand || errand->channel != peer->serial)
        return;
    reply(errand->client, errand->id, *result);
    errand_free(errand);
}

void errands_forget_client(struct local_client *client)
{
    if (!client->is_admin)
        return;
    LIST_EACH (struct errand, errand, &client->node->errands, in_node)
        if (errand->client == client)
            errand_free(errand);
    /* A gauge that waits for this client's next round ends with its channel. */
    LIST_EACH (struct peer, peer, &client->node->peers, in_node)
        if (peer->needed_by == client)
            peer->needed_until = 0;
}

/* Returns why it has failed, or NULL. */
static const char *advance(struct errand *errand, uint64_t age)
{
    struct peer *peer = errand->peer;
    if (errand->channel && (!peer->channel || peer->serial != errand->channel))
        return peer->loss.why.text;
    if (age > (errand->channel ? ERRAND_TIME : DIAL_TIME) || peer_silence(peer) > SILENCE_ALLOWED)
        return "its daemon does not answer";
    if (errand->channel)
        return NULL;
    if (peer_is_ready(peer) && !peer->has_key)
        return "the channel to it has no key; give it this node's, and take `none` out of both "
               "files";
    if (peer_is_ready(peer)) {
        send_errand(errand);
    } else if (!peer->channel && errand->dials > CLUSTER_KEYS_MAX) {
        return peer->loss.why.text;
    } else if (!peer->channel) {
        peer_dial_if_due(peer);
        errand->dials += peer->channel != NULL;
    }
    return NULL;
}

uint64_t errands_run(struct node *node)
{
    uint64_t now = node_now(node);
    if (now >= node->errands_due_at) {
        node->errands_due_at = now + ERRAND_TICK;
        LIST_EACH (struct errand, errand, &node->errands, in_node) {
            const char *why = advance(errand, now - errand->began_at);
            if (!why)
                continue;
            reply(errand->client, errand->id, failure(why));
            errand_free(errand);
        }
    }
    return list_is_empty(&node->errands) ? NEVER : node->errands_due_at;
}
