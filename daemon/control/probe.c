#include "daemon/control/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/control/dial_policy.h"
#include "daemon/control/offer.h"

enum {
    /* Anyone who can reach the daemon can ask for one. */
    PROBES_MAX = 256
};

struct ping {
    struct local_client *client;
    unsigned waiting;
    /* A bit for each NIC that is probed. */
    uint64_t nics;
    struct {
        char remote_nic[NIC_NAME_SIZE];
        bool answered;
        uint64_t round_trip;
        struct error why;
    } results[NICS_MAX];
};

static struct connection *probe_new(struct node *node, bool sends, const uint8_t token[TOKEN_SIZE],
                                    uint64_t nonce, unsigned nic)
{
    struct connection *connection = connection_new(node->prober, sends, token, nonce);
    if (connection) {
        connection->probe = NEW(struct probe);
        connection->probe->nic = nic;
        node->probe_count++;
    }
    return connection;
}

static struct connection *probe_to(struct peer *peer, unsigned nic, uint64_t guid, unsigned port)
{
    struct node *node = peer->node;
    struct connection *connection = NULL;
    uint8_t token[TOKEN_SIZE];
    node->platform->random(node->platform, token, sizeof token);
    while (!connection)
        connection = probe_new(node, true, token, node_random(node), nic);
    connection->probe->remote_key = nic_key(&(struct nic_info){.guid = guid, .port = port});
    connection_set_peer(connection, peer);
    /* The next tick starts it, so that its result never comes before the caller is ready. */
    list_append(&node->timed, &connection->in_timed);
    return connection;
}

/* The NIC that was named; else the one on the sender's subnet; else the next that is up. */
static int choose_nic(const struct node *node, const Ferry__Offer *offer)
{
    const Ferry__NicKey *key = offer->probe_nic;
    if (!key || !node->nic_count || !offer->n_rails)
        return -1;
    if (key->guid)
        return node_find_nic(node, key);
    struct ip_address sender = {0};
    if (offer->rails[0]->ip.len == sizeof sender)
        memcpy(&sender, offer->rails[0]->ip.data, sizeof sender);
    int fallback = -1;
    for (unsigned step = 0; step < node->nic_count; step++) {
        unsigned nic = (key->port + step) % node->nic_count;
        if (!node_offers_nic(node, nic))
            continue;
        if (subnet_contains(&node->nics[nic].info.subnet, &sender))
            return (int)nic;
        if (fallback < 0 || (node->nics[nic].info.up && !node->nics[fallback].info.up))
            fallback = (int)nic;
    }
    return fallback;
}

struct connection *probe_accept(struct node *node, const Ferry__PeerMessage *offer,
                                struct error *why)
{
    int nic = choose_nic(node, offer->offer);
    struct connection *connection = NULL;
    if (nic >= 0 && node->probe_count < PROBES_MAX)
        connection = probe_new(node, false, offer->token.data, offer->nonce, (unsigned)nic);
    error_set(why, ERROR_LIMIT,
              nic < 0 ? "it has no such usable NIC" : "it is busy with other probes");
    return connection;
}

void probe_succeeded(struct connection *connection, uint64_t round_trip)
{
    connection->probe->answered = true;
    connection->probe->round_trip = round_trip;
    if (connection->sends)
        connection_end(connection, FAILURE_NONE, "", FAILURE_REMOTE, "the probe is over");
}

static struct bad_path *find_path(struct peer *peer, unsigned nic, uint64_t guid, unsigned port)
{
    LIST_EACH (struct bad_path, path, &peer->bad_paths, in_peer)
        if (path->nic == nic && path->remote.guid == guid && path->remote.port == port)
            return path;
    return NULL;
}

void paths_suspect(struct peer *peer, const struct planned_rail *rail)
{
    unsigned count = 0;
    LIST_EACH (struct bad_path, path, &peer->bad_paths, in_peer)
        count++;
    if (count >= NICS_MAX || find_path(peer, rail->nic, rail->remote.guid, rail->remote.port))
        return;
    struct bad_path *path = NEW(struct bad_path);
    path->nic = rail->nic;
    path->remote = rail->remote;
    list_append(&peer->bad_paths, &path->in_peer);
}

void paths_probe(struct peer *peer)
{
    LIST_EACH (struct bad_path, path, &peer->bad_paths, in_peer) {
        if (!path->being_probed && peer->node->nics[path->nic].info.up) {
            path->being_probed = true;
            probe_to(peer, path->nic, path->remote.guid, path->remote.port);
        }
    }
}

void paths_forget(struct peer *peer)
{
    while (!list_is_empty(&peer->bad_paths))
        free(LIST_POP(&peer->bad_paths, struct bad_path, in_peer));
}

static void note_path(struct peer *peer, const struct probe *probe)
{
    struct bad_path *path =
        find_path(peer, probe->nic, probe->remote_key.guid, probe->remote_key.port);
    if (!path)
        return;
    path->being_probed = false;
    if (!probe->answered)
        return;
    list_remove(&path->in_peer);
    free(path);
    LIST_EACH (struct connection, connection, &peer->connections, in_peer) {
        const struct plan *plan = connection->next_plan ? connection->next_plan : connection->plan;
        if (plan && plan->degraded) {
            connection_trouble(connection, -1, false, "");
            list_ensure(&peer->node->timed, &connection->in_timed);
        }
    }
}

static void reply_to_ping(struct ping *ping)
{
    struct node *node = ping->client->node;
    Ferry__RailResult rails[NICS_MAX], *list[NICS_MAX];
    Ferry__PingResult result = FERRY__PING_RESULT__INIT;
    for (unsigned i = 0; i < node->nic_count; i++) {
        if (!(ping->nics >> i & 1))
            continue;
        ferry__rail_result__init(list[result.n_rails++] = &rails[i]);
        rails[i].nic = node->nics[i].info.name;
        rails[i].remote_nic = ping->results[i].remote_nic;
        rails[i].ok = ping->results[i].answered;
        rails[i].round_trip_ns = ping->results[i].round_trip;
        rails[i].reason = ping->results[i].why.text;
    }
    result.rails = list;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_PING;
    reply.ping = &result;
    local_client_reply(ping->client, &reply, -1);
    ping->client->ping = NULL;
}

void probe_finish(struct connection *connection)
{
    const struct probe *probe = connection->probe;
    struct ping *ping = probe->ping;
    if (!ping) {
        if (connection->sends)
            note_path(connection->peer, probe);
        return;
    }
    memcpy(ping->results[probe->nic].remote_nic, probe->remote.name, NIC_NAME_SIZE);
    ping->results[probe->nic].answered = probe->answered;
    ping->results[probe->nic].round_trip = probe->round_trip;
    ping->results[probe->nic].why = connection->teardown->why;
    if (--ping->waiting)
        return;
    if (ping->client)
        reply_to_ping(ping);
    free(ping);
}

bool ping_start(struct local_client *client, const char *address, struct error *why)
{
    struct node *node = client->node;
    struct socket_address target;
    if (!socket_address_parse(address, &target))
        return failed(why, ERROR_BAD_REQUEST, "\"%.64s\" is not a numeric ADDRESS:PORT", address);
    if (client->ping || node->stopping)
        return failed(why, ERROR_BAD_REQUEST, "the last ping has not finished");
    if (!node->nic_count)
        return failed(why, ERROR_NIC, "this node has no usable NIC; `ferryctl nics` says why");
    if (!dial_is_allowed(&node->settings, &node->address.ip, &target, why))
        return false;

    struct ping *ping = client->ping = NEW(struct ping);
    struct peer *peer = peer_at(node, &target);
    ping->client = client;
    for (unsigned nic = 0; nic < node->nic_count; nic++) {
        if (!node_offers_nic(node, nic))
            continue;
        ping->nics |= UINT64_C(1) << nic;
        ping->waiting++;
        probe_to(peer, nic, 0, nic)->probe->ping = ping;
    }
    return true;
}

void ping_abandon(struct ping *ping)
{
    ping->client = NULL;
}
