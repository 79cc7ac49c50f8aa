#include "daemon/engine/core/chunk.h"

#include "daemon/engine/core/flow.h"
#include "daemon/engine/core/quiesce.h"
#include "daemon/engine/core/staging.h"

void chunk_free(struct worker *worker, struct chunk *chunk)
{
    if (chunk->staging_buffer >= 0)
        staging_give_back(chunk->job_ctx, (unsigned)chunk->staging_buffer);
    mr_ref_put(chunk->ref);
    list_remove(&chunk->in_list);
    pool_give(&worker->chunks, chunk);
    if (!list_is_empty(&worker->quiesces))
        quiesces_check(worker);
}

static void post_waiting(struct worker *worker, struct lane *lane)
{
    const struct fabric_ops *ops = lane->link->endpoint->queue->fabric->ops;
    while (!list_is_empty(&lane->waiting_chunks)) {
        struct chunk *chunk = LIST_FIRST(&lane->waiting_chunks, struct chunk, in_list);
        const struct fabric_write *write = &chunk->write;
        enum fabric_post result = write->length
                                      ? ops->write(lane->link, write)
                                      : ops->flush(lane->link, write->mr, write->offset, chunk);
        if (result == FABRIC_AGAIN) {
            list_ensure(&worker->blocked_lanes, &lane->in_blocked);
            return;
        }
        if (result == FABRIC_FAILED && chunk_is_flush(chunk)) {
            chunk_done(worker, LIST_POP(&lane->waiting_chunks, struct chunk, in_list), true);
            continue;
        }
        if (result == FABRIC_FAILED)
            break;
        list_remove(&chunk->in_list);
        list_append(&lane->posted_chunks, &chunk->in_list);
        COUNT_UP(worker->bytes_posted, write->length);
    }
    list_remove(&lane->in_blocked);
}

static void enqueue(struct worker *worker, struct chunk *chunk)
{
    struct lane *lane = chunk->lane;
    struct mr_ref *ref = map_get(&worker_ctx_of(worker, chunk->job_ctx)->mr_refs, chunk->region);
    assert(lane->worker == worker->index);
    worker->active_at = worker->now;
    /* The region is being retired, which fails the connection, or the lane never connected. */
    if (!ref || !ref->mrs[lane_nic(lane)] || !lane->coalescer) {
        lane_fault(worker, lane, false, ERROR_BAD_BUFFER, "a buffer is no longer registered");
        chunk_done(worker, chunk, true);
        return;
    }
    ref->users++;
    chunk->ref = ref;
    chunk->write.mr = ref->mrs[lane_nic(lane)];
    chunk->write.context = chunk;
    if (!chunk_is_flush(chunk)) {
        lane->sent++;
        lane_watch(worker, lane);
    }
    list_append(&lane->waiting_chunks, &chunk->in_list);
    if (!list_is_linked(&lane->in_blocked))
        post_waiting(worker, lane);
}

static void enqueue_from_home(struct message *message)
{
    struct chunk *chunk = CONTAINER_OF(message, struct chunk, message);
    enqueue(chunk->worker, chunk);
}

void chunk_dispatch(struct worker *home, struct chunk *chunk)
{
    chunk->worker = home->engine->workers[chunk->lane->worker];
    if (chunk->worker == home)
        enqueue(home, chunk);
    else
        mailbox_post(&chunk->worker->mailbox, &chunk->message, enqueue_from_home);
}

void chunks_retry(struct worker *worker)
{
    LIST_EACH (struct lane, lane, &worker->blocked_lanes, in_blocked)
        post_waiting(worker, lane);
}

/* Tells the home worker that one rail's flush is over. */
struct flush_result {
    struct message message;
    struct conn_epoch *epoch;
    bool failed;
};

static void finish_flush_at_home(struct message *message)
{
    struct flush_result *result = CONTAINER_OF(message, struct flush_result, message);
    struct flow *flow = result->epoch->flow;
    flow->ops->flushed(flow, result->failed);
    free(result);
}

void chunk_done(struct worker *worker, struct chunk *chunk, bool failed)
{
    if (chunk->lane && chunk_is_flush(chunk)) {
        struct flush_result *result = NEW(struct flush_result);
        result->epoch = chunk->lane->epoch;
        result->failed = failed;
        mailbox_post(&worker->engine->workers[result->epoch->lanes[0].worker]->mailbox,
                     &result->message, finish_flush_at_home);
    }
    chunk_free(worker, chunk);
}

void chunks_abandon(struct worker *worker, struct lane *lane)
{
    struct job_worker_ctx *worker_ctx = worker_ctx_of(worker, lane->epoch->job_ctx);
    list_remove(&lane->in_blocked);
    while (!list_is_empty(&lane->waiting_chunks))
        chunk_free(worker, LIST_POP(&lane->waiting_chunks, struct chunk, in_list));
    bool holds_staging = false;
    while (!list_is_empty(&lane->posted_chunks)) {
        struct chunk *chunk = LIST_POP(&lane->posted_chunks, struct chunk, in_list);
        chunk->connection = lane->epoch->connection;
        chunk->nic = lane_nic(lane);
        chunk->cancelled = false;
        chunk->lane = NULL;
        list_append(&worker_ctx->lingering_chunks, &chunk->in_list);
        lane->epoch->left_writes = true;
        holds_staging |= chunk->staging_buffer >= 0;
    }
    /* On a dead rail they would never finish, and the next epoch needs the staging buffers. */
    if (holds_staging)
        quiesce_reclaim(worker, worker_ctx, lane->epoch->connection);
}
