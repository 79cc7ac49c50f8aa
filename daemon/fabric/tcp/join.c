/* Which links an accepted stream has proved that it serves.
 *
 * Two queues that talk both dial. It is quicker for them to use one express stream both ways, since
 * TCP's acknowledgements then ride with the replies. But anyone can claim to be a given queue, so a
 * route borrows an accepted stream only while every one of its links vouches for that stream. */
#include "daemon/fabric/tcp/objects.h"

void tcp_vouch(struct tcp_link *link)
{
    struct tcp_stream *stream = link->joins[TCP_EXPRESS].stream;
    if (!stream || !link->route || link->vouches ||
        (stream->vouchers && stream->borrower != link->route))
        return;
    stream->borrower = link->route;
    stream->vouchers++;
    link->vouches = true;
}

void tcp_leave(struct tcp_join *join)
{
    struct tcp_stream *stream = join->stream;
    if (!stream)
        return;
    if (stream->kind == TCP_EXPRESS && join->link->vouches) {
        stream->vouchers--;
        join->link->vouches = false;
    }
    join->stream = NULL;
    list_remove(&join->in_stream);
    if (list_is_empty(&stream->joins)) {
        list_append(&stream->queue->orphans, &stream->in_orphans);
        stream->queue->orphan_count++;
    }
}

void tcp_join(struct tcp_link *link, struct tcp_stream *stream)
{
    struct tcp_join *join = &link->joins[stream->kind];
    if (join->stream == stream)
        return;
    tcp_leave(join);
    stream->queue->orphan_count -= list_is_linked(&stream->in_orphans);
    list_remove(&stream->in_orphans);
    *join = (struct tcp_join){.stream = stream, .link = link};
    list_append(&stream->joins, &join->in_stream);
    tcp_vouch(link);
}

struct tcp_stream *tcp_borrow(const struct tcp_link *link)
{
    struct tcp_stream *stream = link->joins[TCP_EXPRESS].stream;
    const struct tcp_route *route = link->route;
    /* Only one of the two queues borrows, or they would just swap streams. */
    return link->vouches && stream->vouchers == route->link_count && !route->failure &&
                   link->queue->id > route->destination.queue
               ? stream
               : NULL;
}
