#include "daemon/engine/msg/transmit.h"

#include "daemon/engine/msg/stage.h"

void transmit_start(struct sender *sender)
{
    const struct conn_epoch *epoch = sender->flow.epoch;
    const struct engine_options *options = &sender->flow.worker->engine->options;
    sender->max_chunk = smaller(sender->flow.longest_write, smaller(options->chunk, MESSAGE_MAX));
    /* So that connections do not all begin on the same lane. */
    for (unsigned i = 0; i < epoch->lane_count; i++)
        sender->lane_load[i] = (i + epoch->connection) % epoch->lane_count;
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

uint32_t transmit_chunk(struct sender *sender, bool urgent)
{
    struct flow *flow = &sender->flow;
    struct span *span = LIST_FIRST(&sender->spans, struct span, in_sender);
    struct outgoing *send = span->send;
    uint32_t length = transmit_next_length(sender);
    struct staged_part *part = NULL;
    if (outgoing_is_staged(send) && !(part = stage_part(sender, send, span->offset, length))) {
        list_ensure(&flow->worker->starved_flows, &flow->in_starved);
        return 0;
    }

    struct lane *lane = choose_lane(sender, send->size, length);
    struct chunk *chunk = chunk_new(flow->worker, lane, send->ref->region->id);
    chunk->write = (struct fabric_write){
        .offset = send->offset + span->offset,
        .length = length,
        .immediate = lane->remote_id << IMMEDIATE_LANE_SHIFT | span->name,
        .remote_address = span->address,
        .remote_key = span->keys[lane->rail],
        .urgent = urgent,
    };
    span->address += length;
    span->offset += length;
    if (span->offset == span->end)
        pool_give(&flow->worker->spans, LIST_POP(&sender->spans, struct span, in_sender));

    sender->chunks_out++;
    if (part)
        stage_send(part, chunk);
    else
        outgoing_dispatch(sender, send, chunk);
    return length;
}

void transmit_release(struct sender *sender)
{
    while (!list_is_empty(&sender->spans))
        pool_give(&sender->flow.worker->spans, LIST_POP(&sender->spans, struct span, in_sender));
}
