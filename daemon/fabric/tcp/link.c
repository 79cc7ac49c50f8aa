/* Links, their addresses, and what is posted on them. */
#include <string.h>

#include "daemon/fabric/tcp/legacy.h"

static void enrol(struct tcp_link *link, struct fabric_address *local)
{
    struct tcp_queue *queue = link->queue;
    const struct socket_address *advertised = &queue->fabric->advertised;
    assert(advertised->port);
    if (!queue->links.count)
        tcp_start_admitting(queue);
    do
        link->number = tcp_random();
    while (tcp_find_link(queue, link->number));
    link->secret = tcp_random();
    map_put(&queue->links, link->number, link);

    struct stream_address address = {.format = STREAM_ADDRESS_FORMAT,
                                     .role = link->role == FABRIC_TARGET,
                                     .port = advertised->port,
                                     .queue = queue->id,
                                     .link = link->number,
                                     .secret = link->secret};
    memcpy(address.ip, &advertised->ip, sizeof address.ip);
    *local = (struct fabric_address){.length = sizeof address};
    memcpy(local->bytes, &address, sizeof address);
}

struct fabric_link *tcp_link_open(struct fabric_endpoint *endpoint,
                                  const struct fabric_link_options *options,
                                  struct fabric_address *local, struct error *why)
{
    struct tcp_link *link = NEW(struct tcp_link);
    link->base.endpoint = endpoint;
    link->queue = TCP_QUEUE(endpoint->queue);
    link->health.context = options->context;
    link->role = options->role;
    if (!options->legacy) {
        enrol(link, local);
    } else if (!legacy_link_open(link, options, local, why)) {
        free(link);
        return NULL;
    }
    return &link->base;
}

static bool check_address(const struct tcp_link *link, const struct stream_address *address,
                          const struct socket_address *peer, struct error *why)
{
    const struct ip_address *own = &link->queue->fabric->nic.subnet.address;
    char own_text[IP_TEXT_SIZE], peer_text[SOCKET_TEXT_SIZE];
    if (address->role != (link->role == FABRIC_WRITER))
        return failed(why, ERROR_PEER_PROTOCOL,
                      "the peer's fabric address is not that of this link's other end");
    if (!peer->port || ip_is_unspecified(&peer->ip) || ip_is_multicast(&peer->ip))
        return failed(why, ERROR_PEER_PROTOCOL,
                      "the peer's fabric address is not that of a host and port");
    if (ip_is_v4(own) != ip_is_v4(&peer->ip) || ip_is_loopback(own) != ip_is_loopback(&peer->ip))
        return failed(why, ERROR_NO_PATH, "the peer's fabric address %s cannot be reached from %s",
                      socket_address_format(peer, peer_text), ip_format(own, own_text));
    return true;
}

bool tcp_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                      struct error *why)
{
    struct tcp_link *link = TCP_LINK(base);
    if (link->legacy) {
        bool connected = legacy_ops(link->queue)->link_connect(link->legacy, remote, why);
        base->route = link->legacy->route;
        return connected;
    }

    struct stream_address address;
    memcpy(&address, remote->bytes, sizeof address);
    if (remote->length != sizeof address || address.format != STREAM_ADDRESS_FORMAT)
        return failed(why, ERROR_PEER_PROTOCOL, "the peer's fabric address is not one for TCP");
    struct socket_address peer = {.port = address.port};
    memcpy(&peer.ip, address.ip, sizeof peer.ip);
    if (!check_address(link, &address, &peer, why))
        return false;

    link->remote_number = address.link;
    link->remote_secret = address.secret;
    tcp_route_enter(link, &(struct tcp_destination){address.queue, peer.port, peer.ip});
    tcp_vouch(link);
    struct tcp_stream *stream = tcp_dial(link, TCP_EXPRESS);
    if (stream)
        tcp_output_frame(
            stream,
            (struct stream_frame){STREAM_JOIN, .link = address.link, .secret = address.secret},
            NULL);
    return true;
}

/* Every close is a fence, and leaves no write behind. */
static void close_own(struct tcp_link *link)
{
    struct tcp_queue *queue = link->queue;
    tcp_writes_give_up(link, true);
    for (int kind = 0; kind < TCP_STREAM_KINDS; kind++)
        tcp_leave(&link->joins[kind]);
    tcp_route_leave(link);
    backlog_withdraw(&queue->backlog, &link->health);
    map_remove(&queue->links, link->number);
    if (!queue->links.count)
        tcp_stop_admitting(queue);
}

void tcp_link_close(struct fabric_link *base, bool fence)
{
    struct tcp_link *link = TCP_LINK(base);
    if (link->legacy)
        legacy_link_close(link, fence);
    else
        close_own(link);
    free(link);
}

/* NULL if the link is broken. */
static struct tcp_stream *stream_for(struct tcp_link *link, enum tcp_stream_kind kind)
{
    if (link->health.broken)
        return NULL;
    struct tcp_stream *stream = kind == TCP_EXPRESS ? tcp_borrow(link) : NULL;
    if (!stream && !(stream = tcp_dial(link, kind)))
        backlog_break(&link->queue->backlog, &link->health, link->route->failure);
    return stream;
}

enum fabric_post tcp_send(struct fabric_link *base, const void *packet, uint32_t length)
{
    struct tcp_link *link = TCP_LINK(base);
    if (link->legacy)
        return legacy_ops(link->queue)->send(link->legacy, packet, length);
    /* The packet is the whole route's, so it goes even if this one link is broken. */
    struct tcp_stream *stream =
        link->health.broken ? link->route->streams[TCP_EXPRESS] : stream_for(link, TCP_EXPRESS);
    if (!stream)
        return FABRIC_FAILED;
    if (tcp_output_is_full(stream))
        return FABRIC_AGAIN;
    tcp_output_frame(stream, (struct stream_frame){STREAM_PACKET, .length = length}, packet);
    return FABRIC_POSTED;
}

enum fabric_post tcp_write(struct fabric_link *base, const struct fabric_write *write)
{
    struct tcp_link *link = TCP_LINK(base);
    if (link->legacy) {
        struct fabric_write translated = *write;
        translated.mr = TCP_MR(write->mr)->legacy;
        return legacy_ops(link->queue)->write(link->legacy, &translated);
    }
    struct tcp_stream *stream = stream_for(link, write->urgent ? TCP_EXPRESS : TCP_BULK);
    if (!stream)
        return FABRIC_FAILED;
    tcp_output_write(stream, link, write);
    return FABRIC_POSTED;
}

/* The CPU made the writes, so there is nothing to wait for. */
enum fabric_post tcp_flush(struct fabric_link *base, struct fabric_mr *mr, uint64_t offset,
                           void *context)
{
    (void)mr, (void)offset;
    backlog_add_done(&TCP_LINK(base)->queue->backlog, context, false);
    return FABRIC_POSTED;
}
