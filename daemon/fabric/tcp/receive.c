/* Reading a stream: payloads straight into the jobs' memory, and all else into the inbox. */
#include <errno.h>
#include <string.h>

#include "daemon/fabric/tcp/objects.h"

enum {
    /* An urgent write that fits is copied from the inbox, which is quicker than a second call. */
    READ_AHEAD = 33 << 10,
    INBOX_RESERVE = READ_AHEAD + FABRIC_LONG_PACKET_MAX + sizeof(struct stream_frame),
    /* What a call counts for, so that tiny frames use up a turn too. */
    CALL_COST_BYTES = 4096,
};

/* A bulk stream is read only as far as the next payload, so that none of that is copied. */
static size_t read_ahead(const struct tcp_stream *stream, size_t to_skip)
{
    const struct tcp_input *input = &stream->input;
    size_t frames = (input->in_write ? 2 : 1) * sizeof(struct stream_frame);
    size_t wanted = to_skip + frames - input->partial_size % sizeof(struct stream_frame);
    return stream->kind == TCP_BULK && wanted < READ_AHEAD ? wanted : READ_AHEAD;
}

static void take_input(struct tcp_stream *stream, size_t size)
{
    struct tcp_queue *queue = stream->queue;
    struct tcp_input *input = &stream->input;
    uint8_t *bytes = queue->inbox + queue->inbox_used;
    uint64_t needed_until = queue->inbox_needed_until;
    if (input->partial)
        memcpy(bytes, input->partial, input->partial_size);
    free(input->partial);
    size += input->partial_size;

    size_t used = tcp_parse(stream, bytes, size);
    input->partial_size = size - used;
    input->partial = used < size ? alloc_copy(bytes + used, size - used) : NULL;
    if (queue->inbox_needed_until != needed_until)
        queue->inbox_used += used;
}

static ssize_t read_parts(int socket, struct iovec parts[2])
{
    if (!parts[0].iov_len)
        return recv(socket, parts[1].iov_base, parts[1].iov_len, 0);
    return recvmsg(socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
}

/* Returns how many bytes it got, and sets `drained` if it had room for more. */
static size_t read_once(struct tcp_stream *stream, bool *drained)
{
    struct tcp_queue *queue = stream->queue;
    struct stream_frame *write = &stream->input.write;
    uint8_t *place = write->length ? tcp_landing_place(stream) : NULL;
    struct iovec parts[2] = {
        {place, place ? write->length : 0},
        {queue->inbox + queue->inbox_used + stream->input.partial_size,
         read_ahead(stream, place ? 0 : write->length)},
    };
    if (parts[0].iov_len > TCP_RECEIVE_TURN) {
        parts[0].iov_len = TCP_RECEIVE_TURN;
        parts[1].iov_len = 0;
    }

    ssize_t got = read_parts(stream->socket, parts);
    *drained = got < (ssize_t)(parts[0].iov_len + parts[1].iov_len);
    if (got <= 0) {
        if (got < 0 && errno == EFAULT)
            tcp_refuse_write(stream, REFUSAL_PAGES_GONE);
        else if (!got || (errno != EAGAIN && errno != EINTR))
            tcp_stream_lose(stream, got ? errno : 0);
        return 0;
    }
    size_t landed = (size_t)got < parts[0].iov_len ? (size_t)got : parts[0].iov_len;
    queue->base.progressed |= landed > 0;
    write->offset += landed;
    write->length -= (uint32_t)landed;
    if ((size_t)got > landed)
        take_input(stream, (size_t)got - landed);
    return (size_t)got;
}

bool tcp_receive(struct tcp_stream *stream)
{
    size_t total = 0;
    bool drained = false;
    for (size_t spent = 0; !drained && spent < TCP_RECEIVE_TURN; spent += CALL_COST_BYTES) {
        if (stream->state == TCP_CLOSED || stream->state == TCP_CONNECTING ||
            stream->queue->inbox_used + INBOX_RESERVE > TCP_INBOX_SIZE)
            break;
        size_t got = read_once(stream, &drained);
        total += got;
        spent += got;
    }
    return total;
}
