#include "daemon/control/wire.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/control/caller.h"
#include "daemon/control/foreign_fds.h"
#include "daemon/control/peer.h"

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

struct wire {
    struct wires *wires;
    struct list in_wires;
    int socket, pidfd;
    uv_poll_t socket_poll, exit_poll;
    unsigned open_handles;
    int watched;
    struct frame_reader reader;
    struct frame_writer writer;
    /* One of these, until it hangs up. */
    struct caller *caller;
    struct peer *peer;
    bool dialled, paused, hung_up;
    int dial_error;
};

static void on_socket(uv_poll_t *poll, int status, int events);

static void watch(struct wire *wire)
{
    /* The dialling side always reads, or two peers could wait for each other. */
    bool reads = !wire->paused && (wire->dialled || wire->writer.queued_bytes < BACKLOG_LIMIT);
    int events = (reads ? UV_READABLE : 0) | (wire->writer.queued_bytes ? UV_WRITABLE : 0);
    if (wire->hung_up || wire->socket < 0 || events == wire->watched)
        return;
    wire->watched = events;
    uv_poll_start(&wire->socket_poll, events, on_socket);
}

static void lose(struct wire *wire, const char *why)
{
    if (wire->peer)
        peer_lost(wire->peer, why);
    else
        caller_lost(wire->caller);
}

static void reject_garbage(struct wire *wire)
{
    if (wire->peer)
        peer_lost(wire->peer, "what answers there does not speak Ferry's protocol");
    else
        caller_dismiss(wire->caller, "that is not a message of Ferry's protocol");
}

static void read_frames(struct wire *wire)
{
    for (int i = 0; i < FRAMES_PER_TURN && wire->watched & UV_READABLE && !wire->hung_up; i++) {
        enum frame_status status = frame_read(&wire->reader, wire->socket);
        /* A frame with fds arrives whole. Half of one would hold them outside any limit. */
        if (status == FRAME_GARBAGE || (status == FRAME_AGAIN && wire->reader.frame.fd_count))
            reject_garbage(wire);
        else if (status == FRAME_CLOSED)
            lose(wire, "its daemon closed the channel");
        else if (status == FRAME_AGAIN)
            return;
        else if (wire->peer)
            peer_receive(wire->peer, (const Ferry__PeerMessage *)wire->reader.frame.message);
        else
            caller_receive(wire->caller, &wire->reader.frame);
        frame_reader_clear(&wire->reader);
    }
}

static void lose_to_error(struct wire *wire, int error)
{
    struct error why;
    error_set(&why, ERROR_CHANNEL, "cannot reach its daemon: %s", strerror(error));
    lose(wire, why.text);
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct wire *wire = poll->data;
    if (status < 0) {
        int error = 0;
        getsockopt(wire->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        lose_to_error(wire, error ? error : ECONNRESET);
        return;
    }
    if (events & UV_WRITABLE && !frame_flush(&wire->writer, wire->socket)) {
        int error = errno;
        frame_writer_clear(&wire->writer);
        watch(wire);
        lose_to_error(wire, error);
        return;
    }
    watch(wire);
    if (events & UV_READABLE)
        read_frames(wire);
}

static void on_exit_of_caller(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    uv_poll_stop(poll);
    lose(poll->data, NULL);
}

static struct wire *wire_new(struct wires *wires, int socket,
                             const ProtobufCMessageDescriptor *reads)
{
    struct wire *wire = NEW(struct wire);
    wire->wires = wires;
    wire->socket = socket;
    wire->pidfd = -1;
    wire->reader.type = reads;
    wire->reader.max_length = FRAME_MAX_REQUEST;
    list_append(socket < 0 ? &wires->failed : &wires->open, &wire->in_wires);
    if (socket >= 0) {
        uv_poll_init(wires->loop, &wire->socket_poll, socket);
        wire->socket_poll.data = wire;
        wire->open_handles++;
        watch(wire);
    }
    return wire;
}

static int open_pidfd(int socket, pid_t pid)
{
    int pidfd = -1;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){sizeof pidfd}) == 0)
        return pidfd;
    return errno == ENOPROTOOPT && pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
}

void wire_accept_caller(struct wires *wires, int socket, bool is_admin)
{
    struct ucred who;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) != 0) {
        close(socket);
        return;
    }
    struct wire *wire = wire_new(wires, socket, &ferry__request__descriptor);
    wire->reader.screen = foreign_fd_screen;
    wire->pidfd = is_admin ? -1 : open_pidfd(socket, who.pid);
    if (wire->pidfd >= 0) {
        uv_poll_init(wires->loop, &wire->exit_poll, wire->pidfd);
        wire->exit_poll.data = wire;
        wire->open_handles++;
        uv_poll_start(&wire->exit_poll, UV_READABLE, on_exit_of_caller);
    }
    wire->caller = caller_new(&(struct caller){.node = wires->node,
                                               .wire = wire,
                                               .is_admin = is_admin,
                                               .pid = who.pid,
                                               .uid = who.uid,
                                               .pidfd = wire->pidfd});
}

static void tune_channel(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){UNACKNOWLEDGED_LIMIT_MS}, sizeof(int));
}

void wire_accept_peer(struct wires *wires, int socket)
{
    struct sockaddr_storage system = {0};
    struct socket_address from = {0};
    getpeername(socket, (struct sockaddr *)&system, &(socklen_t){sizeof system});
    socket_address_from_system((struct sockaddr *)&system, &from);
    tune_channel(socket);
    struct wire *wire = wire_new(wires, socket, &ferry__peer_message__descriptor);
    wire->peer = peer_accept(wires->node, wire, &from);
}

struct wire *wire_dial(struct wires *wires, const struct socket_address *address, struct peer *peer)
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
    struct wire *wire = wire_new(wires, fd, &ferry__peer_message__descriptor);
    wire->peer = peer;
    wire->dialled = true;
    wire->dial_error = error;
    return wire;
}

/* It leaves with the loop's next turn, together with whatever else is sent in this one. */
void wire_send(struct wire *wire, const ProtobufCMessage *message, int fd)
{
    if (wire->socket < 0)
        return;
    if ((wire->dialled && wire->writer.queued_bytes > DIALLED_BACKLOG_LIMIT) ||
        !frame_queue(&wire->writer, message, &fd, fd >= 0))
        shutdown(wire->socket, SHUT_RDWR);
    watch(wire);
}

void wire_pause(struct wire *wire, bool paused)
{
    wire->paused = paused;
    watch(wire);
}

static void on_closed(uv_handle_t *handle)
{
    struct wire *wire = handle->data;
    if (--wire->open_handles)
        return;
    frame_reader_clear(&wire->reader);
    free(wire);
}

void wire_hang_up(struct wire *wire)
{
    list_remove(&wire->in_wires);
    if (wire->socket < 0) {
        free(wire);
        return;
    }
    wire->hung_up = true;
    frame_flush(&wire->writer, wire->socket);
    frame_writer_clear(&wire->writer);
    uv_close((uv_handle_t *)&wire->socket_poll, on_closed);
    if (wire->reader.screen)
        foreign_socket_close(wire->socket);
    else
        close(wire->socket);
    if (wire->pidfd >= 0) {
        uv_close((uv_handle_t *)&wire->exit_poll, on_closed);
        close(wire->pidfd);
    }
}

void wires_report_failures(struct wires *wires)
{
    while (!list_is_empty(&wires->failed)) {
        struct wire *wire = LIST_POP(&wires->failed, struct wire, in_wires);
        lose_to_error(wire, wire->dial_error);
    }
}

void wires_drop_visitors(struct wires *wires)
{
    LIST_EACH (struct wire, wire, &wires->open, in_wires)
        if (wire->caller && !wire->caller->job)
            caller_lost(wire->caller);
}
