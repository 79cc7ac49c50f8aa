/* How streams and their routes begin and end. */
#include <errno.h>
#include <search.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "daemon/fabric/tcp/objects.h"

struct tcp_stream *tcp_stream_new(struct tcp_queue *queue, enum tcp_stream_kind kind,
                                  const struct socket_address *peer)
{
    struct tcp_stream *stream = NEW(struct tcp_stream);
    stream->queue = queue;
    stream->socket = -1;
    stream->kind = kind;
    stream->peer = *peer;
    return stream;
}

static bool watch(struct tcp_stream *stream, int operation)
{
    struct epoll_event event = {EPOLLIN | (stream->output.blocked ? EPOLLOUT : 0), {stream}};
    return epoll_ctl(stream->queue->base.wait_fd, operation, stream->socket, &event) == 0;
}

bool tcp_stream_attach(struct tcp_stream *stream, int socket)
{
    stream->socket = socket;
    return watch(stream, EPOLL_CTL_ADD);
}

void tcp_stream_detach(struct tcp_stream *stream)
{
    if (stream->socket < 0)
        return;
    /* Closing is not enough while another descriptor has the same socket. */
    watch(stream, EPOLL_CTL_DEL);
    close(stream->socket);
    stream->socket = -1;
}

void tcp_stream_set_blocked(struct tcp_stream *stream, bool blocked)
{
    stream->output.blocked = blocked;
    watch(stream, EPOLL_CTL_MOD);
    tcp_output_schedule(stream);
}

void tcp_stream_describe(const struct tcp_stream *stream, const char *what,
                         struct link_failure *failure)
{
    char peer[SOCKET_TEXT_SIZE];
    failure->unreachable = false;
    error_set(&failure->why, ERROR_LINK, "%s: the data stream %s %s %s",
              stream->queue->fabric->nic.name, stream->route ? "to" : "from",
              socket_address_format(&stream->peer, peer), what);
}

static void close_stream(struct tcp_stream *stream, const struct link_failure *failure)
{
    struct tcp_queue *queue = stream->queue;
    tcp_stream_detach(stream);
    tcp_output_discard(stream, failure);
    LIST_EACH (struct tcp_join, join, &stream->joins, in_stream)
        tcp_leave(join);
    queue->orphan_count -= list_is_linked(&stream->in_orphans);
    list_remove(&stream->in_orphans);
    queue->hot_count -= list_is_linked(&stream->in_hot);
    list_remove(&stream->in_hot);
    stream->state = TCP_CLOSED;
    list_append(&queue->closed, &stream->in_closed);
}

void tcp_streams_free_closed(struct tcp_queue *queue)
{
    while (!list_is_empty(&queue->closed)) {
        struct tcp_stream *stream = LIST_POP(&queue->closed, struct tcp_stream, in_closed);
        free(stream->input.partial);
        free(stream);
    }
}

static int compare_destinations(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct tcp_destination));
}

/* `failure` may be NULL if no link is left. */
static void close_route(struct tcp_queue *queue, struct tcp_route *route,
                        const struct link_failure *failure)
{
    tdelete(route, &queue->routes, compare_destinations);
    for (int kind = 0; kind < TCP_STREAM_KINDS; kind++) {
        if (route->streams[kind])
            close_stream(route->streams[kind], failure);
        route->streams[kind] = NULL;
    }
}

void tcp_stream_fail(struct tcp_stream *stream, const struct link_failure *failure, bool abrupt)
{
    struct backlog *backlog = &stream->queue->backlog;
    struct tcp_route *route = stream->route;
    assert(stream->state != TCP_CLOSED);
    if (abrupt && route)
        LIST_EACH (struct tcp_link, link, &route->links, in_route)
            backlog_break(backlog, &link->health, failure);
    if (abrupt)
        LIST_EACH (struct tcp_join, join, &stream->joins, in_stream)
            backlog_break(backlog, &join->link->health, failure);
    if (route) {
        route->failure = alloc_copy(failure, sizeof *failure);
        close_route(stream->queue, route, failure);
    } else {
        close_stream(stream, failure);
    }
}

void tcp_stream_lose(struct tcp_stream *stream, int error)
{
    bool was_open = stream->state == TCP_OPEN;
    bool hung_up = !error || error == ECONNRESET || error == EPIPE;
    struct link_failure failure;
    tcp_stream_describe(stream, was_open ? "ended" : "could not be opened", &failure);
    error_reword(&failure.why, "%s: %s", failure.why.text,
                 error ? strerror(error) : "the peer closed it");
    failure.unreachable = error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH ||
                          error == ENETDOWN || error == EADDRNOTAVAIL;
    /* A peer hangs up once it has closed its links, and their connections will hear why. */
    bool expected = was_open && (stream->route ? !error : hung_up);
    tcp_stream_fail(stream, &failure, !expected);
}

void tcp_orphans_trim(struct tcp_queue *queue, unsigned keep)
{
    while (queue->orphan_count > keep)
        tcp_stream_lose(LIST_FIRST(&queue->orphans, struct tcp_stream, in_orphans), 0);
}

void tcp_route_enter(struct tcp_link *link, const struct tcp_destination *destination)
{
    struct tcp_route **found = tfind(destination, &link->queue->routes, compare_destinations);
    struct tcp_route *route = found ? *found : NEW(struct tcp_route);
    if (!found) {
        route->destination = *destination;
        /* If memory is short, the route is merely not shared. */
        tsearch(route, &link->queue->routes, compare_destinations);
    }
    list_append(&route->links, &link->in_route);
    route->link_count++;
    link->route = route;
    link->base.route = &route->base;
}

void tcp_route_leave(struct tcp_link *link)
{
    struct tcp_route *route = link->route;
    list_remove(&link->in_route);
    if (!route || --route->link_count)
        return;
    if (!route->failure)
        close_route(link->queue, route, NULL);
    free(route->failure);
    free(route);
}
