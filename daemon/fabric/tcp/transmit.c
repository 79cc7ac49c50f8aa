/* Handing a stream's output to its socket, straight from the jobs' memory. */
#include <errno.h>
#include <string.h>

#include "daemon/fabric/tcp/objects.h"

enum {
    PARTS_MAX = 64,
    PARTS_PER_WRITE = 3,
    /* So that the frames round a payload of a round size need no call of their own. */
    SLACK_BYTES = 1024,
};

/* What one system call is to send. */
struct gather {
    struct iovec parts[PARTS_MAX];
    size_t count, room;
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* `skip` counts down the bytes that have been sent already. */
static void add_part(struct gather *gather, const void *bytes, size_t size, size_t *skip)
{
    size_t skipped = smaller(*skip, size), taken = smaller(size - skipped, gather->room);
    *skip -= skipped;
    gather->room -= taken;
    if (taken)
        gather->parts[gather->count++] = (struct iovec){(uint8_t *)bytes + skipped, taken};
}

static void add_write(struct gather *gather, const struct tcp_write *write)
{
    size_t skip = write->sent;
    add_part(gather, &write->header, sizeof write->header, &skip);
    add_part(gather, write->payload, write->header.length, &skip);
    add_part(gather, &write->trailer, sizeof write->trailer, &skip);
}

static struct tcp_write *write_after(struct tcp_stream *stream, const struct list *at)
{
    return list_item(&stream->output.batch, at->next, offsetof(struct tcp_write, in_stream))
               ?: tcp_output_next(stream);
}

static struct tcp_write *first_write(struct tcp_stream *stream)
{
    return write_after(stream, &stream->output.batch);
}

/* A write that has begun must end first. Then come the frames, and then more writes. With `alone`,
 * only the first of all those is taken. */
static void gather_output(struct tcp_stream *stream, struct gather *gather, bool alone)
{
    const struct tcp_output *output = &stream->output;
    struct tcp_write *write = first_write(stream);
    const struct list *last = &output->batch;
    gather->count = 0;
    gather->room = TCP_SEND_TURN + SLACK_BYTES;
    if (write && write->sent) {
        add_write(gather, write);
        last = &write->in_stream;
    }
    if (!(alone && gather->count))
        add_part(gather, output->bytes, output->used, &(size_t){output->sent});
    while (!(alone && gather->count) && gather->room > SLACK_BYTES &&
           gather->count + PARTS_PER_WRITE <= PARTS_MAX && (write = write_after(stream, last))) {
        add_write(gather, write);
        last = &write->in_stream;
    }
}

/* Returns the bytes that were not this write's. */
static size_t advance_write(struct tcp_stream *stream, struct tcp_write *write, size_t sent)
{
    size_t size = sizeof write->header + write->header.length + sizeof write->trailer;
    size_t own = smaller(sent, size - write->sent);
    write->sent += own;
    if (write->sent == size)
        tcp_write_finish(stream->queue, write, false);
    return sent - own;
}

static void advance(struct tcp_stream *stream, size_t sent)
{
    struct tcp_output *output = &stream->output;
    struct tcp_write *write = first_write(stream);
    stream->queue->base.progressed |= write != NULL;
    if (write && write->sent)
        sent = advance_write(stream, write, sent);
    size_t own = smaller(sent, output->used - output->sent);
    output->sent += own;
    if (output->sent == output->used)
        output->sent = output->used = 0;
    for (sent -= own; sent;)
        sent = advance_write(stream, first_write(stream), sent);
}

static ssize_t send_output(struct tcp_stream *stream, bool alone)
{
    struct gather gather;
    gather_output(stream, &gather, alone);
    if (gather.count <= 1)
        return gather.count ? send(stream->socket, gather.parts->iov_base, gather.parts->iov_len,
                                   MSG_NOSIGNAL)
                            : 0;
    struct msghdr message = {.msg_iov = gather.parts, .msg_iovlen = gather.count};
    return sendmsg(stream->socket, &message, MSG_NOSIGNAL);
}

static void fail_first_write(struct tcp_stream *stream)
{
    struct tcp_link *link = first_write(stream)->link;
    struct link_failure failure = {0};
    error_set(&failure.why, ERROR_LINK, "%s: cannot read the memory behind a send: %s",
              stream->queue->fabric->nic.name, strerror(EFAULT));
    backlog_break(&stream->queue->backlog, &link->health, &failure);
    tcp_writes_give_up(link, false);
}

void tcp_transmit(struct tcp_stream *stream)
{
    ssize_t sent = send_output(stream, false);
    /* The kernel does not say whose pages were gone. */
    if (sent < 0 && errno == EFAULT)
        sent = send_output(stream, true);

    if (sent >= 0)
        advance(stream, (size_t)sent);
    else if (errno == EFAULT)
        fail_first_write(stream);
    else if (errno == EAGAIN)
        tcp_stream_set_blocked(stream, true);
    else if (errno != EINTR)
        tcp_stream_lose(stream, errno);
    if (stream->output.used || first_write(stream))
        tcp_output_schedule(stream);
}
