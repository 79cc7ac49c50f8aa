#include "daemon/admin/ping.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/conn/probe.h"
#include "daemon/node/dial_policy.h"

struct ping {
    /* NULL if it has gone. */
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
    local_client_release(ping->client);
}

static void take_result(struct connection *connection)
{
    const struct probe *probe = connection->probe;
    struct ping *ping = probe->context;
    memcpy(ping->results[probe->nic].remote_nic, probe->remote.name, NIC_NAME_SIZE);
    ping->results[probe->nic].answered = probe->answered;
    ping->results[probe->nic].round_trip = probe->answered ? probe->round_trip : 0;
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
    if (node->stopping)
        return failed(why, ERROR_BAD_REQUEST, "ferryd is stopping");
    if (!node->nic_count)
        return failed(why, ERROR_NIC, "this node has no usable NIC; `ferryctl nics` says why");
    if (!dial_is_allowed(&node->settings, &node->address.ip, &target, why))
        return false;

    struct ping *ping = NEW(struct ping);
    struct peer *peer = peer_at(node, &target);
    local_client_hold(client, &ping->client);
    for (unsigned nic = 0; nic < node->nic_count; nic++) {
        if (!node_offers_nic(node, nic))
            continue;
        ping->nics |= UINT64_C(1) << nic;
        ping->waiting++;
        struct probe *probe = probe_start(peer, nic, 0, nic);
        probe->done = take_result;
        probe->context = ping;
    }
    return true;
}
