#include <string.h>

#include "daemon/engine/chunk.h"
#include "daemon/engine/lane.h"
#include "daemon/engine/sender.h"
#include "daemon/engine/stage.h"
#include "daemon/engine/tx_sched.h"

enum {
    /* What one connection may have between its lanes and the receiver. */
    WINDOW_BYTES = 16 << 20,
    WINDOW_CHUNKS = 512,
};

/* A stretch of a message, with a place to go. */
struct span {
    struct list in_sender;
    struct outgoing *send;
    uint32_t offset, end, chunk;
    uint32_t name;
    uint64_t address;
    uint64_t keys[RAILS_MAX];
};

static uint32_t smaller(uint64_t a, uint32_t b)
{
    return a < b ? (uint32_t)a : b;
}

void transmit_start(struct sender *sender)
{
    const struct conn_epoch *epoch = sender->flow.epoch;
    const struct engine_options *options = &sender->flow.worker->engine->options;
    sender->max_chunk = smaller(sender->flow.longest_write, smaller(options->chunk, MESSAGE_MAX));
    /* So that connections do not all begin on the same lane. */
    for (unsigned i = 0; i < epoch->lane_count; i++)
        sender->lane_load[i] = (i + epoch->connection) % epoch->lane_count;
    SHARED_SET(epoch->counters->first_write_awaited_since, 0);
    join(sender);
}

static void add_span(struct sender *sender, struct outgoing *send, const struct target *target,
                     uint32_t offset, uint32_t size, uint32_t chunk, uint32_t name)
{
    struct span *span = pool_take(&sender->flow.worker->spans, sizeof *span);
    span->send = send;
    span->offset = offset;
    span->end = offset + size;
    span->chunk = chunk;
    span->name = name;
    span->address = target->where.address;
    memcpy(span->keys, target->keys, sizeof span->keys);
    list_append(&sender->spans, &span->in_sender);
    tx_sched_send(sender);
}

uint32_t transmit_message(struct sender *sender, struct outgoing *send, const struct target *target)
{
    bool staged = outgoing_is_staged(send);
    uint32_t longest = staged ? smaller(STAGING_BUFFER_SIZE, sender->max_chunk) : sender->max_chunk;
    uint32_t chunk = flow_chunk_length(&sender->flow, send->size, longest, staged);
    add_span(sender, send, target, 0, send->size, chunk,
             immediate_for_buffer(send->receive, send->index));
    return chunk < send->size ? (send->size - 1) / chunk + 1 : 1;
}

void transmit_part(struct sender *sender, struct outgoing *send, const struct target *grant)
{
    add_span(sender, send, grant, grant->where.offset, grant->where.size, grant->where.size,
             IMMEDIATE_STAGED | grant->where.staging_buffer % IMMEDIATE_STAGED);
}

bool transmit_is_ready(const struct sender *sender)
{
    return !list_is_empty(&sender->spans) && sender->in_flight < WINDOW_BYTES &&
           sender->chunks_out - sender->chunks_arrived < WINDOW_CHUNKS && !sender->flow.stopped &&
           !list_is_linked(&sender->flow.in_starved);
}

uint32_t transmit_next_length(const struct sender *sender)
{
    const struct span *span = LIST_FIRST(&sender->spans, struct span, in_sender);
    return smaller(span->end - span->offset, span->chunk);
}

/* The lane that would finish first, had each rail run at its speed. */
static struct lane *choose_lane(struct sender *sender, uint32_t message_size, uint32_t length)
{
    struct conn_epoch *epoch = sender->flow.epoch;
    if (epoch->lane_count == 1)
        return epoch->lanes;
    if (epoch->first_bulk_lane && message_size <= SMALL_MESSAGE)
        return &epoch->lanes[sender->next_small_lane++ % epoch->first_bulk_lane];

    unsigned best = epoch->first_bulk_lane;
    for (unsigned i = best + 1; i < epoch->lane_count; i++)
        if (sender->lane_load[i] < sender->lane_load[best])
            best = i;
    sender->lane_load[best] +=
        ((uint64_t)length << 20) / epoch->rails[epoch->lanes[best].rail].speed_mbps;
    return &epoch->lanes[best];
}

void transmit_dispatch(struct sender *sender, struct outgoing *send, struct chunk *chunk)
{
    struct worker *worker = sender->flow.worker;
    send->unwritten -= chunk->write.length;
    COUNT_UP(worker->counters.bytes_sent[lane_nic(chunk->lane)], chunk->write.length);
    chunk_dispatch(worker, chunk);
}

void transmit_chunk(struct sender *sender)
{
    struct flow *flow = &sender->flow;
    struct span *span = LIST_FIRST(&sender->spans, struct span, in_sender);
    struct outgoing *send = span->send;
    uint32_t length = transmit_next_length(sender);
    struct staged_part *part = NULL;
    if (outgoing_is_staged(send) && !(part = stage_part(sender, send, span->offset, length))) {
        list_ensure(&flow->worker->starved_flows, &flow->in_starved);
        return;
    }

    struct lane *lane = choose_lane(sender, send->size, length);
    struct chunk *chunk = chunk_new(flow->worker, lane, send->ref->region->id);
    chunk->write = (struct fabric_write){
        .offset = send->offset + span->offset,
        .length = length,
        .immediate = lane->remote_id << IMMEDIATE_LANE_SHIFT | span->name,
        .remote_address = span->address,
        .remote_key = span->keys[lane->rail],
    };
    span->address += length;
    span->offset += length;
    if (span->offset == span->end)
        pool_give(&flow->worker->spans, LIST_POP(&sender->spans, struct span, in_sender));

    sender->chunks_out++;
    charge(sender, length);
    if (part)
        stage_send(part, chunk);
    else
        transmit_dispatch(sender, send, chunk);
}

bool transmit_arrived(struct sender *sender, uint64_t arrived)
{
    if (arrived > sender->chunks_arrived && arrived <= sender->chunks_out) {
        /* The receiver counts chunks and cannot know their lengths, so take them as equal. */
        uint64_t bytes = sender->in_flight;
        if (arrived < sender->chunks_out)
            bytes = bytes * (arrived - sender->chunks_arrived) /
                    (sender->chunks_out - sender->chunks_arrived);
        sender->chunks_arrived = arrived;
        SHARED_SET(sender->flow.epoch->counters->first_write_awaited_since, 0);
        refund(sender, bytes);
        tx_sched_send(sender);
    }
    return arrived <= sender->chunks_out;
}

void transmit_release(struct sender *sender)
{
    while (!list_is_empty(&sender->spans))
        pool_give(&sender->flow.worker->spans, LIST_POP(&sender->spans, struct span, in_sender));
}
