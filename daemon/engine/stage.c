#include "daemon/engine/stage.h"

#include "daemon/engine/pieces.h"

enum {
    /* For one connection. These pass no gate, so they must not crowd out other jobs' copies. */
    PARTS_AHEAD = 8
};

struct staged_part {
    struct gpu_copy copy;
    /* In the send's `ahead` until it is granted. */
    struct list in_send;
    struct sender *sender;
    struct outgoing *send;
    uint32_t offset;
    unsigned piece;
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
        transmit_dispatch(part->sender, part->send, part->chunk);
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
                                      uint32_t length, unsigned piece)
{
    struct staged_part *part = NEW(struct staged_part);
    *part = (struct staged_part){.copy = {.host = piece_memory(sender->flow.lodger, piece),
                                          .size = length,
                                          .finished = finish_copy},
                                 .sender = sender,
                                 .send = send,
                                 .offset = offset,
                                 .piece = piece};
    flow_copy(&sender->flow, &part->copy, send->view, send->offset + offset);
    return part;
}

void stage_ahead(struct sender *sender, struct outgoing *send)
{
    if (!outgoing_is_staged(send) || sender->peer_cuts_otherwise)
        return;
    for (uint32_t offset = 0; offset < send->size && sender->parts_ahead < PARTS_AHEAD;) {
        int piece = piece_take_ahead(sender->flow.circuit->tenant);
        if (piece < 0)
            return;
        uint32_t length = flow_grant_length(&sender->flow, send->size, offset);
        list_append(&send->ahead,
                    &start_copy(sender, send, offset, length, (unsigned)piece)->in_send);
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
        piece_give_back(sender->flow.circuit->tenant, part->piece);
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
    int piece = piece_take_for_send(sender->flow.circuit->tenant);
    return piece < 0 ? NULL : start_copy(sender, send, offset, length, (unsigned)piece);
}

void stage_send(struct staged_part *part, struct chunk *chunk)
{
    chunk->region = STAGING_REGION_ID;
    chunk->piece = (int)part->piece;
    chunk->write.offset = piece_offset(part->piece);
    part->chunk = chunk;
    send_if_ready(part);
}
