/* What waits to be sent on a stream. */
#include <string.h>

#include "daemon/fabric/tcp/objects.h"

enum {
    OUTPUT_LIMIT = 128 << 10
};

void tcp_output_schedule(struct tcp_stream *stream)
{
    if (stream->state != TCP_OPEN || stream->output.blocked || list_is_linked(&stream->in_sending))
        return;
    if (stream->kind == TCP_EXPRESS)
        list_prepend(&stream->queue->sending, &stream->in_sending);
    else
        list_append(&stream->queue->sending, &stream->in_sending);
}

static void make_room(struct tcp_output *output, size_t size)
{
    if (output->sent) {
        output->used -= output->sent;
        memmove(output->bytes, output->bytes + output->sent, output->used);
        output->sent = 0;
    }
    if (output->used + size <= output->size)
        return;
    output->size = 2 * (output->used + size);
    output->bytes = alloc_grow(output->bytes, output->used, output->size, 1);
}

void tcp_output_frame(struct tcp_stream *stream, struct stream_frame frame, const void *body)
{
    struct tcp_output *output = &stream->output;
    size_t size = sizeof frame + frame.length;
    if (output->used + size > output->size)
        make_room(output, size);
    frame.type += STREAM_MARK;
    memcpy(output->bytes + output->used, &frame, sizeof frame);
    if (body)
        memcpy(output->bytes + output->used + sizeof frame, body, frame.length);
    output->used += size;
    tcp_output_schedule(stream);
}

bool tcp_output_is_full(const struct tcp_stream *stream)
{
    return stream->output.used - stream->output.sent >= OUTPUT_LIMIT;
}

static struct tcp_share *share_of(struct tcp_stream *stream, const struct fabric_endpoint *endpoint)
{
    LIST_EACH (struct tcp_share, share, &stream->output.shares, in_stream)
        if (share->endpoint == endpoint)
            return share;
    struct tcp_share *share = pool_take(&stream->queue->shares, sizeof *share);
    *share = (struct tcp_share){.endpoint = endpoint};
    list_append(&stream->output.shares, &share->in_stream);
    return share;
}

void tcp_output_write(struct tcp_stream *stream, struct tcp_link *link,
                      const struct fabric_write *posted)
{
    assert(posted->length > 0 && posted->length <= STREAM_WRITE_MAX);
    struct tcp_write *write = pool_take(&stream->queue->writes, sizeof *write);
    *write = (struct tcp_write){
        .link = link,
        .context = posted->context,
        .header = {STREAM_MARK + STREAM_WRITE, posted->length, link->remote_number,
                   .key = posted->remote_key, .offset = posted->remote_address},
        .trailer = {STREAM_MARK + STREAM_COMMIT, .writer = link->number,
                    .immediate = posted->immediate},
        .payload = (const uint8_t *)TCP_MR(posted->mr)->memory.address + posted->offset,
    };
    list_append(&link->writes, &write->in_link);
    list_append(&share_of(stream, link->base.endpoint)->writes, &write->in_stream);
    tcp_output_schedule(stream);
}

struct tcp_write *tcp_output_next(struct tcp_stream *stream)
{
    struct tcp_output *output = &stream->output;
    struct tcp_write *write = NULL;
    while (!write && !list_is_empty(&output->shares)) {
        struct tcp_share *share = LIST_POP(&output->shares, struct tcp_share, in_stream);
        if (!list_is_empty(&share->writes)) {
            write = LIST_POP(&share->writes, struct tcp_write, in_stream);
            list_append(&output->batch, &write->in_stream);
        }
        if (list_is_empty(&share->writes))
            pool_give(&stream->queue->shares, share);
        else
            list_append(&output->shares, &share->in_stream);
    }
    return write;
}

static void release(struct tcp_queue *queue, struct tcp_write *write, bool failed)
{
    if (write->link)
        backlog_add_done(&queue->backlog, write->context, failed);
    write->link = NULL;
    list_remove(&write->in_link);
}

void tcp_write_finish(struct tcp_queue *queue, struct tcp_write *write, bool failed)
{
    release(queue, write, failed);
    list_remove(&write->in_stream);
    free(write->filler);
    pool_give(&queue->writes, write);
}

/* The header has promised more bytes. They should be the true ones, since they still land, and LL
 * reads a buffer before its receive completes. */
static void fill_out(struct tcp_write *write, bool readable)
{
    size_t length = write->header.length;
    size_t done = write->sent > sizeof write->header ? write->sent - sizeof write->header : 0;
    if (done >= length)
        return;
    write->filler = alloc_zeroed(1, length);
    if (readable)
        memcpy(write->filler + done, write->payload + done, length - done);
    write->payload = write->filler;
    write->trailer.type = STREAM_MARK + STREAM_CANCEL;
}

void tcp_writes_give_up(struct tcp_link *link, bool readable)
{
    while (!list_is_empty(&link->writes)) {
        struct tcp_write *write = LIST_POP(&link->writes, struct tcp_write, in_link);
        if (write->sent) {
            fill_out(write, readable);
            release(link->queue, write, true);
        } else {
            tcp_write_finish(link->queue, write, true);
        }
    }
}

void tcp_output_discard(struct tcp_stream *stream, const struct link_failure *failure)
{
    while (tcp_output_next(stream))
        continue;
    while (!list_is_empty(&stream->output.batch)) {
        struct tcp_write *write = LIST_POP(&stream->output.batch, struct tcp_write, in_stream);
        if (write->link)
            backlog_break(&stream->queue->backlog, &write->link->health, failure);
        tcp_write_finish(stream->queue, write, true);
    }
    free(stream->output.bytes);
    stream->output = (struct tcp_output){0};
    list_remove(&stream->in_sending);
}
