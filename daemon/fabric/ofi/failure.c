/* What a failure breaks and cancels, and the words for it. */
#include <string.h>

#include "common/topology/address.h"
#include "daemon/fabric/ofi/objects.h"

bool ofi_check(int status, const struct ofi_fabric *fabric, const char *action, struct error *why)
{
    return status == 0 || failed(why, ERROR_NIC, "%s: cannot %s: %s", fabric->nic, action,
                                 libfabric.strerror(-status));
}

void ofi_endpoint_break(struct ofi_endpoint *endpoint, bool only_targets,
                        const struct link_failure *failure)
{
    LIST_EACH (struct ofi_link, link, &endpoint->links, in_endpoint) {
        if (!only_targets || link->role == FABRIC_TARGET)
            backlog_break(&endpoint->queue->backlog, &link->health, failure);
    }
}

void ofi_inbound_break(struct ofi_endpoint *endpoint, uint32_t inbound_id,
                       const struct link_failure *failure)
{
    LIST_EACH (struct ofi_link, link, &endpoint->links, in_endpoint) {
        if (link->role == FABRIC_TARGET && link->inbound_id == inbound_id)
            backlog_break(&endpoint->queue->backlog, &link->health, failure);
    }
}

void ofi_endpoint_doom(struct ofi_endpoint *endpoint, const struct link_failure *failure)
{
    ofi_endpoint_break(endpoint, false, failure);
    list_ensure(&endpoint->queue->doomed, &endpoint->in_doomed);
}

void ofi_peer_cancel_held(struct ofi_peer *peer, const struct ofi_link *link)
{
    LIST_EACH (struct ofi_operation, operation, &peer->held, member) {
        if (!link || operation->link == link)
            ofi_operation_finish(operation, true);
    }
}

void ofi_peer_fail(struct ofi_peer *peer, const struct link_failure *failure)
{
    peer->failures++;
    peer->reached = false;
    LIST_EACH (struct ofi_use, use, &peer->users, in_peer)
        backlog_break(&peer->endpoint->queue->backlog, &use->link->health, failure);
    ofi_peer_cancel_held(peer, NULL);
}

void ofi_peers_abandon(struct ofi_endpoint *endpoint)
{
    LIST_EACH (struct ofi_peer, peer, &endpoint->peers, in_endpoint) {
        peer->references++;
        ofi_peer_cancel_held(peer, NULL);
        ofi_peer_leave_endpoint(peer);
        ofi_peer_put(peer);
    }
}

static void format_name(const struct ofi_peer *peer, char text[SOCKET_TEXT_SIZE])
{
    struct socket_address address = {0};
    if (peer->endpoint->queue->fabric->info->addr_format == FI_ADDR_EFA) {
        memcpy(address.ip.bytes, peer->name.bytes, sizeof address.ip.bytes);
        ip_format(&address.ip, text);
    } else {
        socket_address_from_system((const struct sockaddr *)peer->name.bytes, &address);
        socket_address_format(&address, text);
    }
}

void ofi_peer_describe(const struct ofi_peer *peer, enum ofi_operation_kind kind, int error,
                       struct link_failure *failure)
{
    char name[SOCKET_TEXT_SIZE];
    format_name(peer, name);
    const char *what = kind == OFI_SEND ? "packet" : kind == OFI_FLUSH ? "flush" : "write";
    const char *cause = error == FI_ECANCELED || error == FI_ENOTCONN ? "the connection was closed"
                                                                      : libfabric.strerror(error);
    failure->unreachable =
        error == FI_ETIMEDOUT || error == FI_EHOSTUNREACH || error == FI_ENETUNREACH;
    error_set(&failure->why, ERROR_LINK, "%s: a %s to %s failed: %s",
              peer->endpoint->queue->fabric->nic, what, name, cause);
}
