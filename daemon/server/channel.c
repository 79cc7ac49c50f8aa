#include "daemon/server/channel.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/control/dispatch.h"
#include "daemon/fabric/tcp/tcp.h"
#include "daemon/server/foreign_fds.h"
#include "daemon/server/stream_port.h"
#include "daemon/server/tls.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

enum {
    /* Whoever leaves this much unread, beyond what its socket holds, is not read from either. */
    BACKLOG_LIMIT = 2 << 10,
    PEER_BACKLOG_LIMIT = 256 << 10,
    /* What a client's socket holds counts against the daemon's memory. The kernel doubles it. */
    CLIENT_SOCKET_BUFFER = 16 << 10,
    /* The dialling side reads regardless, so a peer that asks but never reads is cut off. */
    DIALLED_BACKLOG_LIMIT = 64 << 20,
    /* TCP's own retries back off past the deadline, so give up early and dial again. */
    UNACKNOWLEDGED_LIMIT_MS = 3000,
};

struct channel {
    struct channels *channels;
    struct list in_channels, in_unflushed;
    int socket, pidfd;
    uv_poll_t socket_poll, exit_poll;
    unsigned open_handles;
    int watched;
    struct frame_reader reader;
    struct frame_writer writer;
    struct turn turn;
    struct pending_report report;
    /* One of these, until it hangs up. */
    struct local_client *client;
    struct peer *peer;
    bool dialled, paused, hung_up;
    /* Its socket has had input, and has not been found empty since. If the loop says so a second
     * time, it is muted until then. */
    bool has_input, muted;
    /* Its socket has not taken all that was flushed. */
    bool full;
    int dial_error;
    uint64_t opened_at;
    /* It came in at the peer port, and is sent nothing until it has shown that it is no stream. */
    bool undecided, only_streams;
    struct stream_frame hello;
    size_t hello_size;
    /* NULL without a key. Until its handshake is done, it takes no message. */
    struct tls *tls;
    bool shakes_hands;
};

static void on_socket(uv_poll_t *poll, int status, int events);

static uint64_t party_of(const struct channel *channel)
{
    if (channel->peer)
        return channel->peer->unauthenticated ? PARTY_STRANGERS : PARTY_PEERS;
    return channel->client->is_admin ? PARTY_OPERATORS
                                     : PARTY_FIRST_USER + (uint64_t)channel->client->uid;
}

/* The dialling side always reads, or two peers could wait for each other. */
static bool may_read(const struct channel *channel)
{
    return channel->has_input && !channel->paused && !channel->report.reader &&
           (channel->dialled ||
            channel->writer.queued_bytes <
                (party_of(channel) == PARTY_PEERS ? PEER_BACKLOG_LIMIT : BACKLOG_LIMIT));
}

static void watch(struct channel *channel)
{
    if (channel->hung_up || channel->socket < 0)
        return;
    if (may_read(channel))
        turns_queue(&channel->channels->turns, party_of(channel), &channel->turn);
    if ((channel->writer.queued_bytes || tls_has_unsealed(channel->tls)) && !channel->full &&
        !channel->undecided)
        list_ensure(&channel->channels->unflushed, &channel->in_unflushed);
    int events = (channel->muted ? 0 : UV_READABLE) | (channel->full ? UV_WRITABLE : 0);
    if (events != channel->watched)
        uv_poll_start(&channel->socket_poll, channel->watched = events, on_socket);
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

static void send_report(struct pending_report *report, const char *refusal)
{
    struct channel *channel = CONTAINER_OF(report, struct channel, report);
    if (refusal)
        local_client_refuse(channel->client, refusal);
    watch(channel);
}

void channel_report(struct channel *channel, struct query *query)
{
    report_begin(&channel->channels->reports, &channel->report, channel->client, query);
}

static void serve_request(struct channel *channel)
{
    struct query *query = dispatch_request(channel->client, &channel->reader.frame);
    if (query)
        channel_report(channel, query);
}

static const struct cluster_keys *keys_of(const struct channel *channel)
{
    return &channel->channels->node->settings.peers.keys;
}

/* The peer's Greeting was not for the wire, and is said again once the handshake is done. */
static enum frame_status shake_hands(struct channel *channel)
{
    struct error why = {ERROR_KEY, "ferryd is short of memory"};
    enum frame_status status = channel->tls ? tls_shake_hands(channel->tls, &why) : FRAME_CLOSED;
    if (status == FRAME_CLOSED) {
        peer_refuse(channel->peer, why.text);
    } else if (status == FRAME_READY) {
        channel->shakes_hands = false;
        channel->reader.receive = tls_receive;
        channel->reader.source = channel->tls;
        peer_take_key(channel->peer);
        return frame_read(&channel->reader, channel->socket);
    }
    return status;
}

static enum frame_status take_first_word(struct channel *channel, const uint8_t word[4])
{
    const struct cluster_keys *keys = keys_of(channel);
    if (tls_is_hello(word) ? !keys->count : cluster_keys_required(keys)) {
        peer_refuse(channel->peer,
                    keys->count ? "it has no key" : "it has a key, and this node has none");
        return FRAME_CLOSED;
    }
    channel->undecided = false;
    if (!tls_is_hello(word)) {
        memcpy(channel->reader.header, word, channel->reader.have = 4);
        return frame_read(&channel->reader, channel->socket);
    }
    frame_writer_clear(&channel->writer);
    channel->shakes_hands = true;
    channel->tls = tls_accept(channel->socket, &channel->writer, keys, word);
    return shake_hands(channel);
}

/* Reads the first word. If that begins a stream's hello, it reads the rest and ends the channel,
 * which hands the socket on. */
static enum frame_status read_first_frame(struct channel *channel)
{
    struct stream_frame *hello = &channel->hello;
    while (channel->hello_size < sizeof *hello) {
        size_t have = channel->hello_size;
        size_t wanted = have < sizeof hello->type ? sizeof hello->type : sizeof *hello;
        ssize_t got = recv(channel->socket, (uint8_t *)hello + have, wanted - have, 0);
        if (got <= 0)
            return got < 0 && (errno == EAGAIN || errno == EINTR) ? FRAME_AGAIN : FRAME_CLOSED;
        channel->hello_size += (size_t)got;
        if (channel->hello_size != sizeof hello->type || tcp_is_hello(hello->type))
            continue;
        return channel->only_streams ? FRAME_GARBAGE
                                     : take_first_word(channel, (const uint8_t *)hello);
    }
    return FRAME_CLOSED;
}

static void read_frame(struct turn *turn)
{
    struct channel *channel = CONTAINER_OF(turn, struct channel, turn);
    if (!may_read(channel))
        return;
    enum frame_status status = channel->undecided ? read_first_frame(channel)
                               : channel->shakes_hands
                                   ? shake_hands(channel)
                                   : frame_read(&channel->reader, channel->socket);
    if (channel->hung_up)
        return;
    /* A frame with fds arrives whole. Half of one would hold them outside any limit. */
    if (status == FRAME_AGAIN && !channel->reader.frame.fd_count) {
        channel->has_input = channel->muted = false;
        watch(channel);
        return;
    }
    if (status == FRAME_CLOSED && channel->dialled && !peer_is_ready(channel->peer))
        peer_refuse(channel->peer, "it hung up");
    else if (status == FRAME_CLOSED)
        lose(channel, "its daemon closed the channel");
    else if (status != FRAME_READY)
        reject_garbage(channel);
    else if (channel->peer)
        dispatch_peer_message(channel->peer,
                              (const Ferry__PeerMessage *)channel->reader.frame.message);
    else
        serve_request(channel);
    frame_reader_clear(&channel->reader);
    watch(channel);
}

static void lose_to_error(struct channel *channel, int error)
{
    struct error why;
    /* One that is reset after it has connected may have been refused for its key. */
    if (channel->peer && !peer_is_ready(channel->peer) && !channel->undecided &&
        (channel->dialled || channel->shakes_hands) && (error == ECONNRESET || error == EPIPE)) {
        peer_refuse(channel->peer, "it hung up");
        return;
    }
    error_set(&why, ERROR_CHANNEL, "cannot reach its daemon: %s", strerror(error));
    lose(channel, why.text);
}

/* False if that lost it. */
static bool flush(struct channel *channel)
{
    bool broken = !tls_seal(channel->tls) || !frame_flush(&channel->writer, channel->socket);
    int error = errno;
    if (broken)
        frame_writer_clear(&channel->writer);
    channel->full = channel->writer.queued_bytes;
    report_note_sent(&channel->report);
    watch(channel);
    if (broken)
        lose_to_error(channel, error);
    return !broken;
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
    if (events & UV_READABLE) {
        channel->muted = channel->has_input;
        channel->has_input = true;
    }
    if (events & UV_WRITABLE)
        flush(channel);
    else
        watch(channel);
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
    channel->turn.take = read_frame;
    channel->report = (struct pending_report){.writer = &channel->writer, .built = send_report};
    channel->opened_at = clock_now();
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

void channel_accept_client(struct channels *channels, int socket, bool is_admin, bool is_on_reserve)
{
    struct ucred who;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) != 0) {
        close(socket);
        return;
    }
    struct channel *channel = channel_new(channels, socket, &ferry__request__descriptor);
    channel->reader.screen = foreign_fd_screen;
    channel->reader.discard = foreign_fd_close;
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){CLIENT_SOCKET_BUFFER}, sizeof(int));
    if (!is_admin && !is_on_reserve && (channel->pidfd = open_pidfd(socket, who.pid)) < 0)
        is_on_reserve = errno == EMFILE || errno == ENFILE;
    if (channel->pidfd >= 0) {
        uv_poll_init(channels->loop, &channel->exit_poll, channel->pidfd);
        channel->exit_poll.data = channel;
        channel->open_handles++;
        uv_poll_start(&channel->exit_poll, UV_READABLE, on_exit_of_client);
    }
    channel->client = local_client_new(&(struct local_client){.node = channels->node,
                                                              .channel = channel,
                                                              .is_admin = is_admin,
                                                              .is_on_reserve = is_on_reserve,
                                                              .pid = who.pid,
                                                              .uid = who.uid,
                                                              .pidfd = channel->pidfd});
}

static void tune_channel(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){UNACKNOWLEDGED_LIMIT_MS}, sizeof(int));
}

void channel_accept_peer(struct channels *channels, int socket, bool only_streams)
{
    struct sockaddr_storage system = {0};
    struct socket_address from = {0};
    getpeername(socket, (struct sockaddr *)&system, &(socklen_t){sizeof system});
    socket_address_from_system((struct sockaddr *)&system, &from);
    tune_channel(socket);
    struct channel *channel = channel_new(channels, socket, &ferry__peer_message__descriptor);
    channel->undecided = true;
    channel->only_streams = only_streams;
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
    unsigned key = peer_key_to_try(peer);
    if (fd >= 0 && key < keys_of(channel)->count) {
        channel->shakes_hands = true;
        channel->tls = tls_dial(fd, &channel->writer, keys_of(channel), key);
        watch(channel);
    }
    return channel;
}

/* It leaves at the end of the loop's turn, together with whatever else is sent in it. */
void channel_send(struct channel *channel, const ProtobufCMessage *message, int fd)
{
    if (channel->socket < 0 || channel->shakes_hands)
        return;
    if ((channel->dialled && channel->writer.queued_bytes > DIALLED_BACKLOG_LIMIT) ||
        !(channel->tls ? tls_send(channel->tls, message)
                       : frame_queue(&channel->writer, message, &fd, fd >= 0)))
        shutdown(channel->socket, SHUT_RDWR);
    watch(channel);
}

void channel_pause(struct channel *channel, bool paused)
{
    channel->paused = paused;
    watch(channel);
}

bool channel_has_unread(struct channel *channel)
{
    int bytes = 0;
    return channel->writer.queued_bytes || (ioctl(channel->socket, SIOCOUTQ, &bytes) == 0 && bytes);
}

static void on_closed(uv_handle_t *handle)
{
    struct channel *channel = handle->data;
    if (--channel->open_handles)
        return;
    frame_reader_clear(&channel->reader);
    tls_free(channel->tls);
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
    list_remove(&channel->turn.in_party);
    list_remove(&channel->in_unflushed);
    report_end(&channel->report);
    if (!channel->undecided && tls_seal(channel->tls))
        frame_flush(&channel->writer, channel->socket);
    frame_writer_clear(&channel->writer);
    uv_close((uv_handle_t *)&channel->socket_poll, on_closed);
    if (channel->reader.screen)
        foreign_socket_close(channel->socket);
    else if (channel->hello_size == sizeof channel->hello)
        stream_port_admit(channel->channels->node, channel->socket, &channel->hello);
    else
        close(channel->socket);
    if (channel->pidfd >= 0) {
        uv_close((uv_handle_t *)&channel->exit_poll, on_closed);
        close(channel->pidfd);
    }
    reserve_refill(&channel->channels->reserve);
}

void channels_serve(struct channels *channels)
{
    turns_run(&channels->turns);
    while (!list_is_empty(&channels->failed)) {
        struct channel *channel = LIST_POP(&channels->failed, struct channel, in_channels);
        lose_to_error(channel, channel->dial_error);
    }
}

uint64_t channels_flush(struct channels *channels)
{
    bool any_lost = false;
    while (!list_is_empty(&channels->unflushed))
        any_lost |= !flush(LIST_POP(&channels->unflushed, struct channel, in_unflushed));
    return any_lost || !list_is_empty(&channels->failed) ? 0 : turns_due(&channels->turns);
}

void channels_free_reserve(struct channels *channels)
{
    uint64_t now = clock_now();
    LIST_EACH (struct channel, channel, &channels->open, in_channels)
        if (channel->client && channel->client->is_on_reserve && now - channel->opened_at > SECOND)
            dispatch_dismissal(channel->client, "ferryd is short of file descriptors");
}

void channels_drop_visitors(struct channels *channels)
{
    LIST_EACH (struct channel, channel, &channels->open, in_channels)
        if (channel->client && !channel->client->job)
            dispatch_client_lost(channel->client);
}

void channels_apply_keys(struct channels *channels)
{
    LIST_EACH (struct channel, channel, &channels->open, in_channels) {
        if (!channel->peer || channel->undecided)
            continue;
        if (channel->tls ? !tls_is_current(channel->tls) : cluster_keys_required(keys_of(channel)))
            peer_lost(channel->peer, "its key is no longer in peers.key_file");
    }
}
