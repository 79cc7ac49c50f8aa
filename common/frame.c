#include "common/frame.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    /* SCM_MAX_FD. The kernel would close what did not fit, in this thread and unscreened. */
    FDS_IN_ONE_READ = 253,
    FRAMES_IN_ONE_WRITE = 256,
};

union fd_space {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(FDS_IN_ONE_READ * sizeof(int))];
};

struct queued_frame {
    struct queued_frame *next;
    size_t length, sent;
    uint8_t *bytes;
    unsigned fd_count;
    int fds[];
};

static void close_all(int *fds, unsigned *count, int (*closer)(int fd))
{
    for (unsigned i = 0; i < *count; i++)
        if (fds[i] >= 0)
            closer(fds[i]);
    *count = 0;
}

void frame_reader_clear(struct frame_reader *reader)
{
    if (reader->frame.message)
        protobuf_c_message_free_unpacked(reader->frame.message, NULL);
    reader->frame.message = NULL;
    close_all(reader->frame.fds, &reader->frame.fd_count, reader->discard ?: close);
    free(reader->body);
    reader->body = NULL;
    reader->have = 0;
}

int frame_take_fd(struct frame *frame, unsigned index)
{
    if (index >= frame->fd_count)
        return -1;
    int fd = frame->fds[index];
    frame->fds[index] = -1;
    return fd;
}

static void keep_fds(struct frame_reader *reader, struct msghdr *header)
{
    struct frame *frame = &reader->frame;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            fd = reader->screen ? reader->screen(fd) : fd;
            if (frame->fd_count < FRAME_MAX_FDS)
                frame->fds[frame->fd_count++] = fd;
            else if (fd >= 0)
                (reader->discard ?: close)(fd);
        }
    }
}

/* Reads until the frame has `total` bytes, of which `into` holds those from `start` on. */
static enum frame_status fill(struct frame_reader *reader, int socket, uint8_t *into,
                              uint32_t start, uint32_t total)
{
    while (reader->have < total) {
        union fd_space space;
        struct iovec part = {into + (reader->have - start), total - reader->have};
        struct msghdr header = {.msg_iov = &part,
                                .msg_iovlen = 1,
                                .msg_control = &space,
                                .msg_controllen = sizeof space};
        bool is_plain = !reader->receive;
        ssize_t got = is_plain ? recvmsg(socket, &header, MSG_CMSG_CLOEXEC)
                               : reader->receive(reader->source, part.iov_base, part.iov_len);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return FRAME_AGAIN;
        if (got <= 0)
            return FRAME_CLOSED;
        if (is_plain)
            keep_fds(reader, &header);
        reader->have += (uint32_t)got;
    }
    return FRAME_READY;
}

enum frame_status frame_read(struct frame_reader *reader, int socket)
{
    const uint32_t prefix = sizeof reader->header;
    if (reader->frame.message)
        frame_reader_clear(reader);

    enum frame_status status = fill(reader, socket, reader->header, 0, prefix);
    if (status != FRAME_READY)
        return status;
    uint32_t length;
    memcpy(&length, reader->header, prefix);
    length = le32toh(length);
    if (length > reader->max_length || (!reader->body && !(reader->body = malloc(length + 1))))
        return FRAME_GARBAGE;

    status = fill(reader, socket, reader->body, prefix, prefix + length);
    if (status != FRAME_READY)
        return status;
    reader->frame.message = protobuf_c_message_unpack(reader->type, NULL, length, reader->body);
    return reader->frame.message ? FRAME_READY : FRAME_GARBAGE;
}

static void discard(struct queued_frame *frame)
{
    close_all(frame->fds, &frame->fd_count, close);
    free(frame);
}

static void append(struct frame_writer *writer, struct queued_frame *frame)
{
    *(writer->first ? &writer->last->next : &writer->first) = frame;
    writer->last = frame;
    writer->queued_bytes += frame->length;
}

uint8_t *frame_queue_bytes(struct frame_writer *writer, size_t size)
{
    struct queued_frame *part = malloc(sizeof *part + size);
    if (!part)
        return NULL;
    *part = (struct queued_frame){.length = size, .bytes = (uint8_t *)part->fds};
    append(writer, part);
    return part->bytes;
}

void frame_writer_splice(struct frame_writer *to, struct frame_writer *from)
{
    if (!from->first)
        return;
    *(to->first ? &to->last->next : &to->first) = from->first;
    to->last = from->last;
    to->queued_bytes += from->queued_bytes;
    *from = (struct frame_writer){0};
}

bool frame_queue(struct frame_writer *writer, const ProtobufCMessage *message, const int *fds,
                 unsigned fd_count)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    uint32_t prefix = htole32((uint32_t)length);
    if (fd_count > FRAME_MAX_FDS || length > FRAME_MAX_REPLY) {
        errno = EMSGSIZE;
        return false;
    }
    struct queued_frame *frame =
        calloc(1, sizeof *frame + fd_count * sizeof(int) + sizeof prefix + length);
    if (!frame)
        return false;
    for (; frame->fd_count < fd_count; frame->fd_count++) {
        frame->fds[frame->fd_count] = fcntl(fds[frame->fd_count], F_DUPFD_CLOEXEC, 0);
        if (frame->fds[frame->fd_count] < 0) {
            discard(frame);
            return false;
        }
    }
    frame->bytes = (uint8_t *)(frame->fds + fd_count);
    frame->length = sizeof prefix + length;
    memcpy(frame->bytes, &prefix, sizeof prefix);
    protobuf_c_message_pack(message, frame->bytes + sizeof prefix);
    append(writer, frame);
    return true;
}

/* A frame with fds goes alone, so that they arrive with it and with no other. */
static ssize_t send_some(struct queued_frame *frame, int socket)
{
    union fd_space space;
    struct iovec parts[FRAMES_IN_ONE_WRITE];
    struct msghdr header = {.msg_iov = parts};
    const struct queued_frame *at = frame;
    do
        parts[header.msg_iovlen++] = (struct iovec){at->bytes + at->sent, at->length - at->sent};
    while (!frame->fd_count && header.msg_iovlen < FRAMES_IN_ONE_WRITE && (at = at->next) &&
           !at->fd_count);
    if (frame->fd_count) {
        size_t size = frame->fd_count * sizeof(int);
        memset(&space, 0, sizeof space);
        space.align = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(space.bytes + CMSG_LEN(0), frame->fds, size);
        header.msg_control = &space;
        header.msg_controllen = CMSG_SPACE(size);
    }
    return sendmsg(socket, &header, MSG_NOSIGNAL);
}

static void discard_first(struct frame_writer *writer)
{
    struct queued_frame *frame = writer->first;
    writer->first = frame->next;
    discard(frame);
}

bool frame_flush(struct frame_writer *writer, int socket)
{
    while (writer->first) {
        ssize_t sent = send_some(writer->first, socket);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR;
        close_all(writer->first->fds, &writer->first->fd_count, close);
        writer->queued_bytes -= (size_t)sent;
        size_t done = writer->first->sent + (size_t)sent;
        for (; writer->first && done >= writer->first->length; discard_first(writer))
            done -= writer->first->length;
        if (writer->first)
            writer->first->sent = done;
    }
    return true;
}

void frame_writer_clear(struct frame_writer *writer)
{
    while (writer->first)
        discard_first(writer);
    writer->queued_bytes = 0;
}

/* While a flood of callers keeps the listener's queue full, only one that waits gets a place. */
static bool connect_briefly(int socket, const struct sockaddr_un *address)
{
    static const struct timeval longest = {.tv_usec = 50000};
    return setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &longest, sizeof longest) == 0 &&
           TEMP_FAILURE_RETRY(connect(socket, (const struct sockaddr *)address, sizeof *address)) ==
               0 &&
           fcntl(socket, F_SETFL, O_NONBLOCK) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0}, sizeof longest) == 0;
}

int frame_connect(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int handle = -1;

    if ((size_t)snprintf(path, sizeof path, "%s/%s", directory, name) < sizeof address.sun_path) {
        memcpy(address.sun_path, path, strlen(path));
    } else {
        if ((handle = open(path, O_PATH | O_CLOEXEC)) < 0)
            return -errno;
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", handle);
    }
    int result = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (result < 0) {
        result = -errno;
    } else if (!connect_briefly(result, &address)) {
        int error = errno;
        close(result);
        result = -error;
    }
    if (handle >= 0)
        close(handle);
    return result;
}
