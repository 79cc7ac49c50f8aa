#include "daemon/server/channel.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/control/dispatch.h"
#include "daemon/server/foreign_fds.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

enum {
    FRAMES_PER_TURN = 64,
    /* Whoever leaves this much unread is not read from either. */
    BACKLOG_LIMIT = 256 << 10,
    /* The dialling side reads regardless, so a peer that asks but never reads is cut off. */
    DIALLED_BACKLOG_LIMIT = 64 << 20,
    /* TCP's own retries back off past the deadline, so give up early and dial again. */
    UNACKNOWLEDGED_LIMIT_MS = 3000,
};

struct channel {
    struct channels *channels;
    struct list in_channels;
    int socket, pidfd;
    uv_poll_t socket_poll, exit_poll;
    unsigned open_handles;
    int watched;
    struct frame_reader reader;
    struct frame_writer writer;
    /* One of these, until it hangs up. */
    struct local_client *client;
    struct peer *peer;
    bool dialled, paused, hung_up;
    int dial_error;
};

static void on_socket(uv_poll_t *poll, int status, int events);

static void watch(struct channel *channel)
{
    /* The dialling side always reads, or two peers could wait for each other. */
    bool reads =
        !channel->paused && (channel->dialled || channel->writer.queued_bytes < BACKLOG_LIMIT);
    int events = (reads ? UV_READABLE : 0) | (channel->writer.queued_bytes ? UV_WRITABLE : 0);
    if (channel->hung_up || channel->socket < 0 || events == channel->watched)
        return;
    channel->watched = events;
    uv_poll_start(&channel->socket_poll, events, on_socket);
}

static void lose(struct channel *channel, const char *why)
{
    if (channel->peer)
        peer_lost(channel->peer, why);
    else
        dispatch_client_lost(channel->client);
}

static void reject_garbage(struct channel *channel)
{
    if (channel->peer)
        peer_lost(channel->peer, "what answers there does not speak Ferry's protocol");
    else
        dispatch_garbage(channel->client);
}

static void read_frames(struct channel *channel)
{
    for (int i = 0; i < FRAMES_PER_TURN && channel->watched & UV_READABLE && !channel->hung_up;
         i++) {
        enum frame_status status = frame_read(&channel->reader, channel->socket);
        /* A frame with fds arrives whole. Half of one would hold them outside any limit. */
        if (status == FRAME_GARBAGE || (status == FRAME_AGAIN && channel->reader.frame.fd_count))
            reject_garbage(channel);
        else if (status == FRAME_CLOSED)
            lose(channel, "its daemon closed the channel");
        else if (status == FRAME_AGAIN)
            return;
        else if (channel->peer)
            dispatch_peer_message(channel->peer,
                                  (const Ferry__PeerMessage *)channel->reader.frame.message);
        else
            dispatch_request(channel->client, &channel->reader.frame);
        frame_reader_clear(&channel->reader);
    }
}

static void lose_to_error(struct channel *channel, int error)
{
    struct error why;
    error_set(&why, ERROR_CHANNEL, "cannot reach its daemon: %s", strerror(error));
    lose(channel, why.text);
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct channel *channel = poll->data;
    if (status < 0) {
        int error = 0;
        getsockopt(channel->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        lose_to_error(channel, error ? error : ECONNRESET);
        return;
    }
    if (events & UV_WRITABLE && !frame_flush(&channel->writer, channel->socket)) {
        int error = errno;
        frame_writer_clear(&channel->writer);
        watch(channel);
        lose_to_error(channel, error);
        return;
    }
    watch(channel);
    if (events & UV_READABLE)
        read_frames(channel);
}

static void on_exit_of_client(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    uv_poll_stop(poll);
    lose(poll->data, NULL);
}

static struct channel *channel_new(struct channels *channels, int socket,
                                   const ProtobufCMessageDescriptor *reads)
{
    struct channel *channel = NEW(struct channel);
    channel->channels = channels;
    channel->socket = socket;
    channel->pidfd = -1;
    channel->reader.type = reads;
    channel->reader.max_length = FRAME_MAX_REQUEST;
    list_append(socket < 0 ? &channels->failed : &channels->open, &channel->in_channels);
    if (socket >= 0) {
        uv_poll_init(channels->loop, &channel->socket_poll, socket);
        channel->socket_poll.data = channel;
        channel->open_handles++;
        watch(channel);
    }
    return channel;
}

static int open_pidfd(int socket, pid_t pid)
{
    int pidfd = -1;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){sizeof pidfd}) == 0)
        return pidfd;
    return errno == ENOPROTOOPT && pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
}

void channel_accept_client(struct channels *channels, int socket, bool is_admin)
{
    struct ucred who;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) != 0) {
        close(socket);
        return;
    }
    struct channel *channel = channel_new(channels, socket, &ferry__request__descriptor);
    channel->reader.screen = foreign_fd_screen;
    channel->pidfd = is_admin ? -1 : open_pidfd(socket, who.pid);
    if (channel->pidfd >= 0) {
        uv_poll_init(channels->loop, &channel->exit_poll, channel->pidfd);
        channel->exit_poll.data = channel;
        channel->open_handles++;
        uv_poll_start(&channel->exit_poll, UV_READABLE, on_exit_of_client);
    }
    channel->client = local_client_new(&(struct local_client){.node = channels->node,
                                                              .channel = channel,
                                                              .is_admin = is_admin,
                                                              .pid = who.pid,
                                                              .uid = who.uid,
                                                              .pidfd = channel->pidfd});
}

static void tune_channel(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){UNACKNOWLEDGED_LIMIT_MS}, sizeof(int));
}

void channel_accept_peer(struct channels *channels, int socket)
{
    struct sockaddr_storage system = {0};
    struct socket_address from = {0};
    getpeername(socket, (struct sockaddr *)&system, &(socklen_t){sizeof system});
    socket_address_from_system((struct sockaddr *)&system, &from);
    tune_channel(socket);
    struct channel *channel = channel_new(channels, socket, &ferry__peer_message__descriptor);
    channel->peer = peer_accept(channels->node, channel, &from);
}

struct channel *channel_dial(struct channels *channels, const struct socket_address *address,
                             struct peer *peer)
{
    struct sockaddr_storage system;
    socklen_t size = socket_address_to_system(address, &system);
    int fd = socket(system.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), error = errno;
    if (fd >= 0) {
        tune_channel(fd);
        if (connect(fd, (struct sockaddr *)&system, size) != 0 && errno != EINPROGRESS) {
            error = errno;
            close(fd);
            fd = -1;
        }
    }
    struct channel *channel = channel_new(channels, fd, &ferry__peer_message__descriptor);
    channel->peer = peer;
    channel->dialled = true;
    channel->dial_error = error;
    return channel;
}

/* It leaves with the loop's next turn, together with whatever else is sent in this one. */
void channel_send(struct channel *channel, const ProtobufCMessage *message, int fd)
{
    if (channel->socket < 0)
        return;
    if ((channel->dialled && channel->writer.queued_bytes > DIALLED_BACKLOG_LIMIT) ||
        !frame_queue(&channel->writer, message, &fd, fd >= 0))
        shutdown(channel->socket, SHUT_RDWR);
    watch(channel);
}

void channel_pause(struct channel *channel, bool paused)
{
    channel->paused = paused;
    watch(channel);
}

static void on_closed(uv_handle_t *handle)
{
    struct channel *channel = handle->data;
    if (--channel->open_handles)
        return;
    frame_reader_clear(&channel->reader);
    free(channel);
}

void channel_hang_up(struct channel *channel)
{
    list_remove(&channel->in_channels);
    if (channel->socket < 0) {
        free(channel);
        return;
    }
    channel->hung_up = true;
    frame_flush(&channel->writer, channel->socket);
    frame_writer_clear(&channel->writer);
    uv_close((uv_handle_t *)&channel->socket_poll, on_closed);
    if (channel->reader.screen)
        foreign_socket_close(channel->socket);
    else
        close(channel->socket);
    if (channel->pidfd >= 0) {
        uv_close((uv_handle_t *)&channel->exit_poll, on_closed);
        close(channel->pidfd);
    }
}

void channels_report_failures(struct channels *channels)
{
    while (!list_is_empty(&channels->failed)) {
        struct channel *channel = LIST_POP(&channels->failed, struct channel, in_channels);
        lose_to_error(channel, channel->dial_error);
    }
}

void channels_drop_visitors(struct channels *channels)
{
    LIST_EACH (struct channel, channel, &channels->open, in_channels)
        if (channel->client && !channel->client->job)
            dispatch_client_lost(channel->client);
}
