#include "daemon/engine/msg/stage.h"

#include "daemon/engine/core/staging.h"

enum {
    /* For one connection. These pass no scheduler, so they must not crowd out other jobs' copies.
     */
    PARTS_AHEAD = 8
};

struct staged_part {
    struct gpu_copy copy;
    /* In the send's `ahead` until it is granted. */
    struct list in_send;
    struct sender *sender;
    struct outgoing *send;
    uint32_t offset;
    unsigned staging_buffer;
    bool copied;
    struct chunk *chunk;
};

static void send_if_ready(struct staged_part *part)
{
    if (!part->copied || !part->chunk)
        return;
    if (part->sender->flow.stopped)
        chunk_free(part->sender->flow.worker, part->chunk);
    else
        outgoing_dispatch(part->sender, part->send, part->chunk);
    free(part);
}

static void finish_copy(struct message *message)
{
    struct staged_part *part = CONTAINER_OF(message, struct staged_part, copy.message);
    flow_copied(&part->sender->flow, &part->copy);
    part->copied = true;
    send_if_ready(part);
}

static struct staged_part *start_copy(struct sender *sender, struct outgoing *send, uint32_t offset,
                                      uint32_t length, unsigned staging_buffer)
{
    struct staged_part *part = NEW(struct staged_part);
    *part = (struct staged_part){
        .copy = {.host = staging_memory(sender->flow.worker_ctx, staging_buffer),
                 .size = length,
                 .finished = finish_copy},
        .sender = sender,
        .send = send,
        .offset = offset,
        .staging_buffer = staging_buffer};
    flow_copy(&sender->flow, &part->copy, send->ref, send->offset + offset);
    return part;
}

void stage_ahead(struct sender *sender, struct outgoing *send)
{
    if (!outgoing_is_staged(send) || sender->peer_cuts_otherwise)
        return;
    for (uint32_t offset = 0; offset < send->size && sender->parts_ahead < PARTS_AHEAD;) {
        int staging_buffer = staging_take_ahead(sender->flow.epoch->job_ctx);
        if (staging_buffer < 0)
            return;
        uint32_t length = flow_grant_length(&sender->flow, send->size, offset);
        list_append(&send->ahead,
                    &start_copy(sender, send, offset, length, (unsigned)staging_buffer)->in_send);
        sender->parts_ahead++;
        offset += length;
    }
}

static void unlist(struct staged_part *part)
{
    list_remove(&part->in_send);
    part->sender->parts_ahead--;
}

void stage_discard(struct sender *sender, struct outgoing *send)
{
    LIST_EACH (struct staged_part, part, &send->ahead, in_send) {
        unlist(part);
        staging_give_back(sender->flow.epoch->job_ctx, part->staging_buffer);
        free(part);
    }
}

struct staged_part *stage_part(struct sender *sender, struct outgoing *send, uint32_t offset,
                               uint32_t length)
{
    bool copying = false, miscut = false;
    LIST_EACH (struct staged_part, part, &send->ahead, in_send) {
        if (part->offset == offset && part->copy.size == length) {
            unlist(part);
            return part;
        }
        copying |= !part->copied;
        miscut |= offset < part->offset + part->copy.size && part->offset < offset + length;
    }
    if (miscut) {
        sender->peer_cuts_otherwise = true;
        /* Waiting keeps a copy from outliving its send. */
        if (copying)
            return NULL;
        stage_discard(sender, send);
    }
    int staging_buffer = staging_take_for_send(sender->flow.epoch->job_ctx);
    return staging_buffer < 0 ? NULL
                              : start_copy(sender, send, offset, length, (unsigned)staging_buffer);
}

void stage_send(struct staged_part *part, struct chunk *chunk)
{
    chunk->region = STAGING_REGION_ID;
    chunk->staging_buffer = (int)part->staging_buffer;
    chunk->write.offset = staging_offset(part->staging_buffer);
    part->chunk = chunk;
    send_if_ready(part);
}
