/* What senders and receivers have in common. A flow belongs to its epoch's home worker.
 *
 * The worker polls the ring of a hot flow on every turn. A flow that has posted nothing for a while
 * cools, and its plugin then rings the doorbell. The same goes for a sender's board: once the flow
 * has cooled, the receiver sends a packet instead. */
#pragma once

#include "daemon/engine/core/cmd.h"
#include "daemon/engine/core/coalescer.h"
#include "daemon/engine/core/fault.h"
#include "daemon/engine/core/job_ctx.h"
#include "proto/records_v1.h"

struct flow {
    const struct flow_ops *ops;
    struct worker *worker;
    struct conn_epoch *epoch;
    struct ring *ring;
    struct job_worker_ctx *worker_ctx;
    struct list in_hot, in_starved, in_gate, in_worker_ctx;
    uint64_t posted_at;
    /* What every rail takes in one write, as a multiple of CUT_ALIGNMENT. */
    size_t longest_write;
    /* It has failed or been halted, and touches neither the ring nor the lanes again. */
    bool stopped;
    bool has_board;
    /* A sender's: it expects something on its board. */
    bool awaits_notice;
    /* Copies that the copier has and a last flush, and a halt that waits for them. */
    unsigned copies;
    bool flushes_last;
    unsigned flush_ticks;
    struct worker_cmd *halt;
};

struct flow_ops {
    size_t size;
    /* Takes up the unfinished requests in the ring. */
    void (*start)(struct flow *flow);
    /* Takes new requests from the ring. False if there were none. */
    bool (*poll)(struct flow *flow);
    /* A sender's: the first takes all notices that have come, and is false if there were none. The
     * second has the receiver send a packet in place of its next. */
    bool (*read_board)(struct flow *flow);
    void (*doze)(struct flow *flow);
    /* Tries again to get staging buffers. */
    void (*feed)(struct flow *flow);
    /* False if the record is not valid. `body` may be unaligned. */
    bool (*take_record)(struct flow *flow, const struct record *record, const uint8_t *body,
                        size_t size);
    /* A receiver's. False if the peer had no right to make that write. */
    bool (*take_write)(struct flow *flow, unsigned rail, uint32_t name, uint32_t length);
    /* A receiver's: the first flushes what it has delivered to GPU memory, and is false if there is
     * no flush to wait for. The second says that one rail's flush is over. */
    bool (*flush_delivered)(struct flow *flow);
    void (*flushed)(struct flow *flow, bool failed);
    void (*compose)(struct flow *flow, struct packet *packet);
    bool (*uses)(const struct flow *flow, const struct mr_ref *ref);
    void (*stop)(struct flow *flow);
    /* Lets go of everything. The lanes have closed. */
    void (*release)(struct flow *flow);
};

void flow_heat(struct flow *flow);
void flows_poll(struct worker *worker);
/* Cools every flow. False if one had a new request. */
bool flows_cool(struct worker *worker);

/* Checks a range that the ring names, and takes a use of its reference. If it is not valid, this
 * fails the epoch and returns NULL. */
struct mr_ref *flow_take_ref(struct flow *flow, uint32_t region, uint64_t offset, uint64_t size);
/* Cuts a message evenly, so that the lanes share it. `longest` is a multiple of CUT_ALIGNMENT. */
uint32_t flow_chunk_length(const struct flow *flow, uint32_t size, uint32_t longest, bool staged);
/* How much of a message the grant that starts at `offset` covers. */
uint32_t flow_grant_length(const struct flow *flow, uint32_t size, uint32_t offset);
/* The flow has records to send, at the latest after `delay`. */
void flow_schedule_tx(struct flow *flow, uint64_t delay);

/* Fills in the GPU's side of `copy` from the reference, and submits it. */
void flow_copy(struct flow *flow, struct gpu_copy *copy, const struct mr_ref *ref, uint64_t offset);
/* Every copy's `finished` calls this. False if the flow must not go on with it. */
bool flow_copied(struct flow *flow, const struct gpu_copy *copy);

static inline void flow_finish_halt_if_idle(struct flow *flow)
{
    if (!flow->halt || flow->copies || flow->flushes_last)
        return;
    cmd_finish(flow->halt);
    flow->halt = NULL;
}

static inline void flow_end_last_flush(struct flow *flow)
{
    flow->flushes_last = false;
    flow_finish_halt_if_idle(flow);
}

/* NULL unless the lane is lane 0, which carries the records. */
static inline struct flow *flow_of(const struct lane *lane)
{
    return lane == lane->epoch->lanes ? lane->epoch->flow : NULL;
}

/* The same, but only while the flow runs. */
static inline struct flow *flow_on(const struct lane *lane)
{
    struct flow *flow = flow_of(lane);
    return flow && !flow->stopped ? flow : NULL;
}

/* The receives that a write's immediate data can tell apart. */
static inline uint32_t flow_immediate_receives(const struct flow *flow)
{
    return flow->epoch->legacy ? V1_IMMEDIATE_RECEIVES : IMMEDIATE_RECEIVES;
}

static inline void joint_wait_change(struct joint_wait *joint, uint64_t now, bool begins)
{
    if (begins && !joint->waiting)
        SHARED_SET(joint->since, now);
    SHARED_SET(joint->waiting, begins ? joint->waiting + 1 : joint->waiting - 1);
    if (!joint->waiting)
        COUNT_UP(joint->total, now - joint->since);
}

static inline void flow_wait_for(struct flow *flow, enum waiting waiting)
{
    struct flow_counters *counters = flow->epoch->counters;
    if (counters->waiting == waiting)
        return;
    uint64_t length = flow->worker->now - counters->waiting_since;
    COUNT_UP(counters->waited[counters->waiting], length);
    if (counters->waiting != WAITING_FOR_NOTHING)
        COUNT_UP(counters->waits_squared, length / MICROSECOND * (length / MICROSECOND));
    if (counters->joint &&
        (waiting == WAITING_FOR_NOTHING || counters->waiting == WAITING_FOR_NOTHING))
        joint_wait_change(counters->joint, flow->worker->now, waiting != WAITING_FOR_NOTHING);
    SHARED_SET(counters->waiting_since, flow->worker->now);
    SHARED_SET(counters->waiting, waiting);
}

static inline void flow_count_message(struct flow *flow, uint32_t size)
{
    struct flow_counters *counters = flow->epoch->counters;
    COUNT_UP(counters->bytes, size);
    COUNT_UP(counters->messages, 1);
    SHARED_SET(flow->ring->bytes, counters->bytes);
    SHARED_SET(flow->ring->messages, counters->messages);
}

static inline void flow_await_write(struct flow *flow)
{
    if (!flow->epoch->counters->write_awaited_since)
        SHARED_SET(flow->epoch->counters->write_awaited_since, flow->worker->now);
}

static inline void flow_note_landed_write(struct flow *flow, bool awaits_more)
{
    atomic_store_explicit(&flow->epoch->has_landed_write, true, memory_order_relaxed);
    SHARED_SET(flow->epoch->counters->write_awaited_since, awaits_more ? flow->worker->now : 0);
}
