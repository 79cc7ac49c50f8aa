#include "daemon/admin/ping.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/conn/probe.h"
#include "daemon/node/dial_policy.h"

struct ping {
    ping_done *done;
    void *context;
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

static void finish(struct node *node, struct ping *ping)
{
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
    ping->done(ping->context, &result);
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
    finish(connection->node, ping);
    free(ping);
}

bool ping_start(struct node *node, const char *address, ping_done *done, void *context,
                struct error *why)
{
    struct socket_address target;
    if (!socket_address_parse(address, &target))
        return failed(why, ERROR_BAD_REQUEST, "\"%.64s\" is not a numeric ADDRESS:PORT", address);
    if (node->stopping)
        return failed(why, ERROR_BAD_REQUEST, "ferryd is stopping");
    if (!node->nic_count)
        return failed(why, ERROR_NIC, "this node has no usable NIC; `ferryctl nics` says why");
    if (!dial_is_allowed(node, &target, why))
        return false;

    struct ping *ping = NEW(struct ping);
    struct peer *peer = peer_at(node, &target);
    ping->done = done;
    ping->context = context;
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

/* The context holds the client, or NULL if that has gone. */
static void reply_to_client(void *context, Ferry__PingResult *result)
{
    struct local_client *client = *(struct local_client **)context;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_PING;
    reply.ping = result;
    if (client) {
        local_client_reply(client, &reply, -1);
        local_client_release(client);
    }
    free(context);
}

bool ping_for_client(struct local_client *client, const char *address, struct error *why)
{
    struct local_client **holder = NEW(struct local_client *);
    if (!ping_start(client->node, address, reply_to_client, holder, why)) {
        free(holder);
        return false;
    }
    local_client_hold(client, holder);
    return true;
}
