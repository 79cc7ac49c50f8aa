/* The remote eps that an endpoint talks to. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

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
        const struct ofi_fabric *fabric = endpoint->queue->fabric;
        error_set(why, ERROR_NO_PATH, "%s: libfabric does not accept the peer's address%s",
                  fabric->nic, fabric->provider->address_hint ?: "");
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

void ofi_peer_leave_endpoint(struct ofi_peer *peer)
{
    struct ofi_endpoint *endpoint = peer->endpoint;
    if (endpoint->outbound.av && peer->address != FI_ADDR_NOTAVAIL)
        fi_av_remove(endpoint->outbound.av, &peer->address, 1, 0);
    tdelete(peer, &endpoint->peer_tree, compare_names);
    list_remove(&peer->in_endpoint);
    list_remove(&peer->in_ready);
    peer->endpoint = NULL;
}

void ofi_peer_put(struct ofi_peer *peer)
{
    /* Removing it would restart the numbering at this end alone. */
    if (--peer->references || (peer->endpoint && !ofi_can_forget(peer) &&
                               peer->endpoint->queue->fabric->provider->remembers_peers))
        return;
    if (peer->endpoint)
        ofi_peer_leave_endpoint(peer);
    free(peer);
}
