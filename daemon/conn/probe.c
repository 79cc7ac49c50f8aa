#include "daemon/conn/probe.h"

#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/conn/recovery.h"
#include "daemon/peer/bad_paths.h"

enum {
    /* Anyone who can reach the daemon can ask for one. */
    PROBES_MAX = 256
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

struct probe *probe_start(struct peer *peer, unsigned nic, uint64_t guid, unsigned port)
{
    struct node *node = peer->node;
    struct connection *connection = NULL;
    uint8_t token[TOKEN_SIZE];
    node->platform->random(node->platform, token, sizeof token);
    while (!connection)
        connection = probe_new(node, true, token, node_random(node), nic);
    connection->probe->remote_key = nic_key(&(struct nic_info){.guid = guid, .port = port});
    connection_set_peer(connection, peer);
    return connection->probe;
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
    error_set(why, nic < 0 ? ERROR_NIC : ERROR_LIMIT,
              nic < 0 ? "it has no such usable NIC" : "it is busy with other probes");
    return connection;
}

static void take_path_result(struct connection *ended)
{
    const struct probe *probe = ended->probe;
    struct peer *peer = ended->peer;
    struct bad_path *path =
        bad_paths_find(peer, probe->nic, probe->remote_key.guid, probe->remote_key.port);
    if (!path)
        return;
    path->being_probed = false;
    if (!probe->answered)
        return;
    bad_path_free(path);
    LIST_EACH (struct connection, connection, &peer->connections, in_peer) {
        const struct plan *plan = connection_wanted_plan(connection);
        if (plan && plan->degraded)
            recovery_restart(connection);
    }
}

void probe_bad_paths(struct peer *peer)
{
    LIST_EACH (struct bad_path, path, &peer->bad_paths, in_peer) {
        if (peer_is_ready(peer) && !path->being_probed && peer->node->nics[path->nic].info.up &&
            node_probes_nic(peer->node, path->nic)) {
            path->being_probed = true;
            probe_start(peer, path->nic, path->remote.guid, path->remote.port)->done =
                take_path_result;
        }
    }
}
