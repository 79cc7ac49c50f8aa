/* Links, and the addresses that their two ends exchange. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/address.h"
#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"

enum {
    ADDRESS_FORMAT = 'O'
};

/* Travels between daemons. Numbers are little-endian; a writer leaves the inbound fields zero. */
struct link_address {
    uint8_t format;
    uint8_t role;
    uint16_t name_length;
    uint32_t inbound_id;
    uint8_t outbound[OFI_NAME_MAX];
    uint8_t inbound[OFI_NAME_MAX];
};
_Static_assert(sizeof(struct link_address) <= FABRIC_ADDRESS_MAX, "an address must fit");

static void write_address(const struct ofi_link *link, const struct ofi_ep *ep,
                          struct fabric_address *local)
{
    const struct ofi_endpoint *endpoint = link->endpoint;
    struct link_address address = {
        .format = ADDRESS_FORMAT,
        .role = link->role,
        .name_length = htole16(endpoint->outbound.name.length),
        .inbound_id = htole32(link->inbound_id),
    };
    memcpy(address.outbound, endpoint->outbound.name.bytes, OFI_NAME_MAX);
    if (link->role == FABRIC_TARGET)
        memcpy(address.inbound, ep->name.bytes, OFI_NAME_MAX);
    *local = (struct fabric_address){.length = sizeof address};
    memcpy(local->bytes, &address, sizeof address);
}

struct fabric_link *ofi_link_open(struct fabric_endpoint *base,
                                  const struct fabric_link_options *options,
                                  struct fabric_address *local, struct error *why)
{
    struct ofi_endpoint *endpoint = OFI_ENDPOINT(base);
    const struct ofi_ep *ep = ofi_endpoint_prepare(endpoint, options, why);
    if (!ep)
        return NULL;
    struct ofi_link *link = NEW(struct ofi_link);
    link->base.endpoint = base;
    link->endpoint = endpoint;
    link->health.context = options->context;
    link->role = options->role;
    link->cancels = endpoint->cancels;
    link->inbound_id = ep->inbound_id;
    list_append(&endpoint->links, &link->in_endpoint);
    write_address(link, ep, local);
    return &link->base;
}

/* Rewrites the name without padding, so that one ep has one name. */
static bool check_socket_name(const struct ofi_name *own_name, struct ofi_name *name,
                              struct error *why)
{
    struct socket_address own, peer;
    char own_text[SOCKET_TEXT_SIZE], peer_text[SOCKET_TEXT_SIZE];
    if (!socket_address_from_system((const struct sockaddr *)own_name->bytes, &own))
        return true;
    if (!socket_address_from_system((const struct sockaddr *)name->bytes, &peer) || !peer.port ||
        ip_is_unspecified(&peer.ip) || ip_is_multicast(&peer.ip))
        return failed(why, ERROR_PEER_PROTOCOL,
                      "the peer's fabric address is not that of a host and port");
    if (ip_is_v4(&own.ip) != ip_is_v4(&peer.ip) ||
        ip_is_loopback(&own.ip) != ip_is_loopback(&peer.ip))
        return failed(why, ERROR_NO_PATH, "the peer's fabric address %s cannot be reached from %s",
                      socket_address_format(&peer, peer_text),
                      socket_address_format(&own, own_text));
    struct sockaddr_storage plain = {0};
    socket_address_to_system(&peer, &plain);
    memcpy(name->bytes, &plain, name->length);
    return true;
}

static bool use_peer(struct ofi_link *link, struct ofi_use *use, const uint8_t *bytes,
                     struct error *why)
{
    struct ofi_endpoint *endpoint = link->endpoint;
    struct ofi_name name = {.length = endpoint->outbound.name.length};
    memcpy(name.bytes, bytes, name.length);
    if (endpoint->queue->fabric->info->addr_format != FI_ADDR_EFA &&
        !check_socket_name(&endpoint->outbound.name, &name, why))
        return false;
    use->peer = ofi_peer_get(endpoint, &name, why);
    if (!use->peer)
        return false;
    if (use->peer->has_gap) {
        struct link_failure failure = {0};
        error_set(&failure.why, ERROR_BYSTANDER,
                  "%s: the endpoint takes a new address, since a peer has lost some of its packets",
                  endpoint->queue->fabric->nic);
        ofi_peer_put(use->peer);
        use->peer = NULL;
        ofi_endpoint_doom(endpoint, &failure);
        *why = failure.why;
        return false;
    }
    use->link = link;
    list_append(&use->peer->users, &use->in_peer);
    return true;
}

static void leave_peer(struct ofi_use *use)
{
    struct ofi_peer *peer = use->peer;
    if (!peer)
        return;
    list_remove(&use->in_peer);
    ofi_peer_cancel_held(peer, use->link);
    /* Unfinished operations may keep the peer, but to its next link it is new. */
    if (list_is_empty(&peer->users)) {
        peer->route.coalescer = NULL;
        peer->failures++;
        peer->reached = false;
    }
    ofi_peer_put(peer);
    use->peer = NULL;
}

static bool read_address(const struct ofi_link *link, const struct fabric_address *remote,
                         struct link_address *address, struct error *why)
{
    memcpy(address, remote->bytes, sizeof *address);
    if (remote->length != sizeof *address || address->format != ADDRESS_FORMAT)
        return failed(why, ERROR_PEER_PROTOCOL,
                      "the peer's fabric address is not one of libfabric's");
    if (address->role != (link->role == FABRIC_WRITER ? FABRIC_TARGET : FABRIC_WRITER))
        return failed(why, ERROR_PEER_PROTOCOL,
                      "the peer's fabric address is not that of this link's other end");
    if (le16toh(address->name_length) != link->endpoint->outbound.name.length)
        return failed(why, ERROR_NO_PATH,
                      "the peer's fabric address is of another family than that of %s",
                      link->endpoint->queue->fabric->nic);
    return true;
}

bool ofi_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                      struct error *why)
{
    struct ofi_link *link = OFI_LINK(base);
    struct link_address address;
    if (link->cancels != link->endpoint->cancels)
        return failed(why, ERROR_LINK, "the link's endpoint was closed while it was being set up");
    if (!read_address(link, remote, &address, why) ||
        !use_peer(link, &link->route, address.outbound, why))
        return false;
    if (link->role == FABRIC_WRITER) {
        if (!use_peer(link, &link->sink, address.inbound, why)) {
            leave_peer(&link->route);
            return false;
        }
        link->inbound_id = le32toh(address.inbound_id);
        /* So that the provider's handshake is over before the first write. */
        if (link->endpoint->queue->fabric->provider->remembers_peers && !link->sink.peer->written)
            ofi_prod(link->sink.peer);
    }
    base->route = &link->route.peer->route;
    return true;
}

void ofi_link_close(struct fabric_link *base, bool fence)
{
    struct ofi_link *link = OFI_LINK(base);
    struct ofi_endpoint *endpoint = link->endpoint;
    list_remove(&link->in_endpoint);
    backlog_withdraw(&endpoint->queue->backlog, &link->health);
    leave_peer(&link->sink);
    leave_peer(&link->route);
    if (fence && link->role == FABRIC_TARGET)
        ofi_endpoint_fence(endpoint, link->inbound_id);
    free(link);
}
