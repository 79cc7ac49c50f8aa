/* Acting on the frames that a peer sends. Nothing in them is trusted. */
#include <stdio.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/fabric/tcp/objects.h"
#include "proto/ordered_copy.h"

static const char *const refusals[] = {
    [REFUSAL_CLOSED] = "the receiving end has closed",
    [REFUSAL_UNREGISTERED] = "its buffer is not registered",
    [REFUSAL_PAGES_GONE] = "the memory behind its receive is gone (Bad address)",
};

static void break_for_refusal(struct tcp_stream *stream, struct tcp_link *link,
                              enum stream_refusal reason)
{
    struct link_failure failure;
    tcp_stream_describe(stream, "carried a write that could not land", &failure);
    error_reword(&failure.why, "%s: %s", failure.why.text, refusals[reason]);
    backlog_break(&stream->queue->backlog, &link->health, &failure);
}

/* It is looked up afresh at each step. That is the fence: a link that has closed is not found. */
static struct tcp_link *find_target(const struct tcp_stream *stream)
{
    struct tcp_link *link = tcp_find_link(stream->queue, stream->input.write.link);
    return link && link->role == FABRIC_TARGET && !link->health.broken ? link : NULL;
}

void tcp_refuse_write(struct tcp_stream *stream, enum stream_refusal reason)
{
    struct tcp_link *link = find_target(stream);
    stream->input.refusal = reason;
    if (link)
        break_for_refusal(stream, link, reason);
}

uint8_t *tcp_landing_place(struct tcp_stream *stream)
{
    const struct stream_frame *write = &stream->input.write;
    if (stream->input.refusal)
        return NULL;
    const struct tcp_link *link = find_target(stream);
    const struct tcp_mr *mr = write->key ? map_get(&stream->queue->mrs, write->key) : NULL;
    if (link && mr && mr->domain == TCP_ENDPOINT(link->base.endpoint)->domain &&
        write->offset <= mr->memory.length && write->length <= mr->memory.length - write->offset)
        return (uint8_t *)mr->memory.address + write->offset;
    tcp_refuse_write(stream, link ? REFUSAL_UNREGISTERED : REFUSAL_CLOSED);
    return NULL;
}

static size_t take_payload(struct tcp_stream *stream, const uint8_t *bytes, size_t size)
{
    struct stream_frame *write = &stream->input.write;
    uint32_t taken = size < write->length ? (uint32_t)size : write->length;
    uint8_t *place = tcp_landing_place(stream);
    if (place)
        ordered_copy(place, bytes, taken);
    write->offset += taken;
    write->length -= taken;
    return taken;
}

static void begin_write(struct tcp_stream *stream, const struct stream_frame *frame)
{
    stream->input.in_write = true;
    stream->input.write = *frame;
    stream->input.write_length = frame->length;
    stream->input.refusal = REFUSAL_NONE;
    if (stream->kind == TCP_BULK && tcp_landing_place(stream))
        tcp_join(find_target(stream), stream);
}

static void commit_write(struct tcp_stream *stream, const struct stream_frame *frame)
{
    if (tcp_landing_place(stream))
        backlog_add(&stream->queue->backlog,
                    (struct fabric_event){.kind = FABRIC_REMOTE_WRITE,
                                          .immediate = (uint32_t)frame->immediate,
                                          .length = stream->input.write_length});
    else if (!tcp_output_is_full(stream))
        tcp_output_frame(stream,
                         (struct stream_frame){STREAM_REFUSAL, .link = frame->writer,
                                               .reason = stream->input.refusal},
                         NULL);
}

static void take_packet(struct tcp_queue *queue, const uint8_t *packet, uint32_t length)
{
    backlog_add(&queue->backlog,
                (struct fabric_event){.kind = FABRIC_PACKET, .packet = packet, .length = length});
    queue->inbox_needed_until = queue->backlog.added;
}

/* Whether the frame may come now, judged by its header alone. */
static bool is_in_order(const struct tcp_stream *stream, const struct stream_frame *frame)
{
    uint32_t type = frame->type - STREAM_MARK;
    bool express = stream->kind == TCP_EXPRESS, accepted = !stream->route;
    if (stream->state != TCP_OPEN)
        return (type == STREAM_WELCOME || type == STREAM_WRONG_PROOF) && !frame->length;
    if (stream->input.in_write)
        return (type == STREAM_COMMIT || type == STREAM_CANCEL) && !frame->length;
    switch (type) {
    case STREAM_JOIN:
        return express && accepted && !frame->length;
    case STREAM_PACKET:
        return express && frame->length && frame->length <= FABRIC_LONG_PACKET_MAX;
    case STREAM_WRITE:
        return (express || accepted) && frame->length && frame->length <= STREAM_WRITE_MAX;
    case STREAM_REFUSAL:
        return !frame->length && frame->reason && frame->reason < COUNT_OF(refusals);
    default:
        return false;
    }
}

static void take_frame(struct tcp_stream *stream, const struct stream_frame *frame,
                       const uint8_t *body)
{
    struct tcp_link *link = tcp_find_link(stream->queue, frame->link);
    stream->input.in_write = false;
    switch (frame->type - STREAM_MARK) {
    case STREAM_WELCOME:
        tcp_take_welcome(stream);
        break;
    case STREAM_WRONG_PROOF:
        tcp_try_another_proof(stream);
        break;
    case STREAM_JOIN:
        if (link && link->secret == frame->secret)
            tcp_join(link, stream);
        break;
    case STREAM_PACKET:
        take_packet(stream->queue, body, frame->length);
        break;
    case STREAM_WRITE:
        begin_write(stream, frame);
        break;
    case STREAM_COMMIT:
        commit_write(stream, frame);
        break;
    case STREAM_REFUSAL:
        if (link && link->role == FABRIC_WRITER)
            break_for_refusal(stream, link, (enum stream_refusal)frame->reason);
        break;
    default:
        break;
    }
}

static void reject_garbage(struct tcp_stream *stream, const struct stream_frame *frame)
{
    struct link_failure failure;
    tcp_stream_describe(stream, "sent garbage, and was closed", &failure);
    error_reword(&failure.why, "%s (a frame of type 0x%08x and length %u)", failure.why.text,
                 frame->type, frame->length);
    log_warning("%s", failure.why.text);
    tcp_stream_fail(stream, &failure, true);
}

size_t tcp_parse(struct tcp_stream *stream, const uint8_t *bytes, size_t size)
{
    struct stream_frame frame;
    size_t at = 0;
    while (at < size) {
        if (stream->state == TCP_CLOSED || stream->state == TCP_CONNECTING)
            return size;
        if (stream->input.write.length) {
            at += take_payload(stream, bytes + at, size - at);
            continue;
        }
        if (size - at < sizeof frame)
            break;
        memcpy(&frame, bytes + at, sizeof frame);
        if (!is_in_order(stream, &frame)) {
            reject_garbage(stream, &frame);
            return size;
        }
        size_t body = frame.type == STREAM_MARK + STREAM_PACKET ? frame.length : 0;
        if (size - at - sizeof frame < body)
            break;
        take_frame(stream, &frame, bytes + at + sizeof frame);
        at += sizeof frame + body;
    }
    return at;
}
