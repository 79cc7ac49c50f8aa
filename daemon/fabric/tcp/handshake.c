/* Dialling a stream, and admitting one that proves that it serves a link. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/random.h>
#include <unistd.h>

#include "daemon/fabric/tcp/objects.h"

enum {
    /* TCP's own retries back off past the deadline, so give up early and dial again. */
    UNACKNOWLEDGED_LIMIT_MS = 3000,
    /* A stream that only waits would never learn that its peer has gone. */
    WELCOME_PROBE_SECONDS = 2,
    IDLE_PROBE_SECONDS = 30,
    /* What is not in the socket yet can still be put in order, or given up. */
    UNSENT_LIMIT = 256 << 10,
};

struct arrival {
    struct message message;
    struct tcp_queue *queue;
    int socket;
    struct stream_frame hello;
};

uint64_t tcp_random(void)
{
    uint64_t value = 0;
    while (getrandom(&value, sizeof value, 0) != sizeof value || !value)
        continue;
    return value;
}

static void set_option(int socket, int level, int name, int value)
{
    setsockopt(socket, level, name, &value, sizeof value);
}

static void tune(int socket, int probe_seconds, int unacknowledged_ms)
{
    set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, unacknowledged_ms);
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_LIMIT);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, probe_seconds);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, probe_seconds);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

static void start_connecting(struct tcp_stream *stream)
{
    struct sockaddr_storage from, to;
    struct socket_address own = {.ip = stream->queue->fabric->nic.subnet.address};
    socklen_t from_size = socket_address_to_system(&own, &from);
    socklen_t to_size = socket_address_to_system(&stream->peer, &to);
    stream->state = TCP_CONNECTING;
    stream->output.blocked = true;
    int fd = stream->socket = socket(to.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        tune(fd, WELCOME_PROBE_SECONDS, UNACKNOWLEDGED_LIMIT_MS);
        set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    }
    if (fd < 0 || bind(fd, (struct sockaddr *)&from, from_size) != 0 ||
        (connect(fd, (struct sockaddr *)&to, to_size) != 0 && errno != EINPROGRESS) ||
        !tcp_stream_attach(stream, fd))
        tcp_stream_lose(stream, errno);
}

struct tcp_stream *tcp_dial(struct tcp_link *link, enum tcp_stream_kind kind)
{
    struct tcp_route *route = link->route;
    if (!route->streams[kind] && !route->failure) {
        struct socket_address peer = {route->destination.ip, (uint16_t)route->destination.port};
        route->streams[kind] = tcp_stream_new(link->queue, kind, &peer);
        route->streams[kind]->route = route;
        start_connecting(route->streams[kind]);
    }
    return route->streams[kind];
}

/* The newest is the least likely to have closed at the other end. */
static const struct tcp_link *newest_sound_link(const struct tcp_route *route)
{
    for (struct list *at = route->links.previous; at != &route->links; at = at->previous)
        if (!CONTAINER_OF(at, struct tcp_link, in_route)->health.broken)
            return CONTAINER_OF(at, struct tcp_link, in_route);
    return NULL;
}

void tcp_send_hello(struct tcp_stream *stream)
{
    const struct tcp_link *link = newest_sound_link(stream->route);
    if (!link) {
        tcp_stream_lose(stream, ECANCELED);
        return;
    }
    uint32_t type = stream->kind == TCP_EXPRESS ? STREAM_HELLO_EXPRESS : STREAM_HELLO_BULK;
    struct stream_frame hello = {STREAM_MARK + type, .link = link->remote_number,
                                 .secret = link->remote_secret,
                                 .queue = stream->route->destination.queue};
    ssize_t sent = send(stream->socket, &hello, sizeof hello, MSG_NOSIGNAL);
    if (sent != sizeof hello) {
        tcp_stream_lose(stream, sent < 0 ? errno : ENOBUFS);
        return;
    }
    stream->proof = link->number;
    stream->state = TCP_AWAITING_WELCOME;
    tcp_stream_set_blocked(stream, false);
}

/* One link's other end has closed, which must not fail the route's other links. */
void tcp_try_another_proof(struct tcp_stream *stream)
{
    struct tcp_link *link = tcp_find_link(stream->queue, stream->proof);
    struct link_failure failure;
    tcp_stream_describe(stream, "was refused: the peer has no such connection", &failure);
    if (link)
        backlog_break(&stream->queue->backlog, &link->health, &failure);
    if (!newest_sound_link(stream->route)) {
        tcp_stream_fail(stream, &failure, true);
        return;
    }
    tcp_stream_detach(stream);
    start_connecting(stream);
}

void tcp_take_welcome(struct tcp_stream *stream)
{
    /* With a limit on unacknowledged time, one lost probe would end the stream. */
    set_option(stream->socket, SOL_SOCKET, SO_KEEPALIVE, 0);
    stream->state = TCP_OPEN;
    tcp_output_schedule(stream);
}

static void welcome(struct tcp_link *link, int socket, enum tcp_stream_kind kind)
{
    struct sockaddr_storage system = {0};
    struct socket_address peer = {0};
    getpeername(socket, (struct sockaddr *)&system, &(socklen_t){sizeof system});
    socket_address_from_system((struct sockaddr *)&system, &peer);
    tune(socket, IDLE_PROBE_SECONDS, 0);

    struct tcp_stream *stream = tcp_stream_new(link->queue, kind, &peer);
    stream->state = TCP_OPEN;
    tcp_join(link, stream);
    if (tcp_stream_attach(stream, socket))
        tcp_output_frame(stream, (struct stream_frame){.type = STREAM_WELCOME}, NULL);
    else
        tcp_stream_lose(stream, errno);
}

static void check_proof(struct message *message)
{
    struct arrival *arrival = CONTAINER_OF(message, struct arrival, message);
    const struct stream_frame *hello = &arrival->hello;
    struct tcp_link *link = tcp_find_link(arrival->queue, hello->link);
    if (link && link->secret == hello->secret) {
        welcome(link, arrival->socket,
                hello->type == STREAM_MARK + STREAM_HELLO_BULK ? TCP_BULK : TCP_EXPRESS);
    } else {
        struct stream_frame refusal = {.type = STREAM_MARK + STREAM_WRONG_PROOF};
        send(arrival->socket, &refusal, sizeof refusal, MSG_NOSIGNAL);
        close(arrival->socket);
    }
    free(arrival);
}

bool tcp_admit(struct fabric *base, int socket, const struct stream_frame *hello)
{
    struct tcp_fabric *fabric = TCP_FABRIC(base);
    pthread_mutex_lock(&fabric->lock);
    struct tcp_queue *queue = hello->queue ? map_get(&fabric->queues, hello->queue) : NULL;
    if (queue) {
        struct arrival *arrival = NEW(struct arrival);
        *arrival = (struct arrival){.queue = queue, .socket = socket, .hello = *hello};
        mailbox_post(&queue->arrivals, &arrival->message, check_proof);
    }
    pthread_mutex_unlock(&fabric->lock);
    return queue;
}

void tcp_start_admitting(struct tcp_queue *queue)
{
    queue->id = tcp_random();
    pthread_mutex_lock(&queue->fabric->lock);
    map_put(&queue->fabric->queues, queue->id, queue);
    pthread_mutex_unlock(&queue->fabric->lock);
}

/* A queue with no link may never be polled again, so it keeps no socket. */
void tcp_stop_admitting(struct tcp_queue *queue)
{
    pthread_mutex_lock(&queue->fabric->lock);
    map_remove(&queue->fabric->queues, queue->id);
    pthread_mutex_unlock(&queue->fabric->lock);
    queue->id = 0;
    mailbox_run(&queue->arrivals);
    tcp_orphans_trim(queue, 0);
}
