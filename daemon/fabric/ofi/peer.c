/* The remote eps that an endpoint talks to. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/address.h"
#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"

/* A peer begins with its name. */
static int compare_names(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ofi_name));
}

static struct ofi_peer *add_peer(struct ofi_endpoint *endpoint, const struct ofi_name *name,
                                 struct error *why)
{
    struct ofi_peer *peer = NEW(struct ofi_peer);
    peer->name = *name;
    peer->endpoint = endpoint;
    if (!tsearch(peer, &endpoint->peer_tree, compare_names) ||
        fi_av_insert(endpoint->outbound.av, name->bytes, 1, &peer->address, 0, NULL) != 1) {
        tdelete(peer, &endpoint->peer_tree, compare_names);
        free(peer);
        error_set(why, ERROR_NO_PATH, "%s: libfabric does not accept the peer's address",
                  endpoint->queue->fabric->nic);
        return NULL;
    }
    list_append(&endpoint->peers, &peer->in_endpoint);
    return peer;
}

struct ofi_peer *ofi_peer_get(struct ofi_endpoint *endpoint, const struct ofi_name *name,
                              struct error *why)
{
    struct ofi_peer **known = tfind(name, &endpoint->peer_tree, compare_names);
    struct ofi_peer *peer = known ? *known : add_peer(endpoint, name, why);
    if (peer)
        peer->references++;
    return peer;
}

static void leave_endpoint(struct ofi_peer *peer)
{
    struct ofi_endpoint *endpoint = peer->endpoint;
    if (endpoint->outbound.av)
        fi_av_remove(endpoint->outbound.av, &peer->address, 1, 0);
    tdelete(peer, &endpoint->peer_tree, compare_names);
    list_remove(&peer->in_endpoint);
    list_remove(&peer->in_ready);
    peer->endpoint = NULL;
}

void ofi_peer_put(struct ofi_peer *peer)
{
    if (--peer->references)
        return;
    if (peer->endpoint)
        leave_endpoint(peer);
    free(peer);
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
        leave_endpoint(peer);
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
