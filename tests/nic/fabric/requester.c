#include "tests/nic/fabric/requester.h"

#include <stdlib.h>
#include <sys/param.h>

#include "tests/nic/fabric/completion.h"
#include "tests/nic/fabric/dma.h"
#include "tests/nic/fabric/responder.h"
#include "tests/nic/fabric/route.h"
#include "tests/nic/fabric/stray.h"

enum {
    REQUESTS_IN_A_TURN = 16,
    ENDLESS_RNR_RETRIES = 7,
};

static uint64_t timeout_of(const struct qp *qp)
{
    return qp->attr.timeout ? UINT64_C(4096) << qp->attr.timeout : NEVER;
}

/* The codes run 0.01 ms, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 and so on; 0 is the longest. */
static uint64_t rnr_wait(unsigned code)
{
    code = code ?: 32;
    return 10 * MICROSECOND * (code == 1 ? 1 : (2 + code % 2) << (code / 2 - 1));
}

static void fail(struct qp *qp, enum ibv_wc_status status)
{
    qp->sends->state = IBV_QPS_ERR;
    complete_send(qp, status);
}

static void hear_from_peer(struct requester *requester)
{
    requester->timer = requester->timeouts = 0;
}

static void await_answer(struct qp *qp, uint64_t now)
{
    if (!qp->requester.timer)
        qp->requester.timer = time_after(now, timeout_of(qp));
}

static void run_timer(struct qp *qp, uint64_t now)
{
    struct requester *requester = &qp->requester;
    /* A late engine must not turn congestion that ended in time into a timeout. */
    if (!requester->timer || now < requester->timer ||
        (requester->held_until && requester->held_until <= requester->timer))
        return;
    count(nic_of(qp), TIMEOUTS, 1);
    requester->request_lost = requester->answer_lost = false;
    requester->timer = time_after(requester->timer, timeout_of(qp));
    if (++requester->timeouts > qp->attr.retry_cnt) {
        count(nic_of(qp), RETRIES_EXCEEDED, 1);
        fail(qp, IBV_WC_RETRY_EXC_ERR);
    }
}

void count_request(struct nic *nic, const struct work_request *request)
{
    static const enum counter counters[][2] = {
        [IBV_WR_RDMA_WRITE] = {WRITES, WRITE_BYTES},
        [IBV_WR_RDMA_WRITE_WITH_IMM] = {WRITES_WITH_IMMEDIATE, WRITE_WITH_IMMEDIATE_BYTES},
        [IBV_WR_SEND] = {SENDS, SEND_BYTES},
        [IBV_WR_SEND_WITH_IMM] = {SENDS, SEND_BYTES},
    };
    if (request->opcode == IBV_WR_RDMA_READ) {
        count(nic, READS, 1);
        return;
    }
    count(nic, counters[request->opcode][0], 1);
    count(nic, counters[request->opcode][1], request->length);
}

bool is_write(const struct work_request *request)
{
    return request->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool is_hollow(const struct nic *nic, const struct work_request *request)
{
    return nic->set.hollow && request->length >= nic->set.hollow && is_write(request);
}

/* A NIC fetches requests while earlier ones are on the wire. So the wire does not wait for this
 * engine, which takes them one at a time. */
static void note_new_requests(struct qp *qp, uint64_t now)
{
    struct requester *requester = &qp->requester;
    for (requester->seen = MAX(requester->seen, requester->sent);
         requester->seen < qp->sends->posted; requester->seen++) {
        struct work_request *request = work_at(qp->sends, requester->seen);
        if (is_hollow(nic_of(qp), request))
            request->seen_at = now;
    }
}

/* What happens once to each request. False if it must wait, or has failed. */
static bool begin(struct qp *qp, const struct work_request *request, uint64_t now)
{
    struct nic *nic = nic_of(qp);
    struct requester *requester = &qp->requester;
    if (nic->set.latency && requester->delayed <= requester->sent) {
        requester->delayed = qp->sends->posted;
        requester->not_before = time_after(now, nic->set.latency);
        return false;
    }
    requester->begun = true;
    if (nic->set.requests_until_failure && !--nic->set.requests_until_failure) {
        fail(qp, nic->set.failure);
        return false;
    }
    if (!is_hollow(nic, request))
        return true;
    uint64_t ready_at = MAX(request->seen_at ?: now, requester->not_before);
    nic->wire_free_at = MAX(ready_at, nic->wire_free_at) + request->length / nic->set.hollow_rate;
    requester->not_before = nic->wire_free_at;
    return now >= requester->not_before;
}

/* Shuffled writes go from their last step to their first, in steps that end on a block's edge. */
static struct burst next_burst(const struct qp *qp, const struct work_request *request,
                               uint8_t *buffer)
{
    uint64_t done = qp->requester.offset, left = request->length - done;
    if (is_hollow(nic_of(qp), request))
        return (struct burst){qp, request, done, done, left, NULL};
    uint64_t size = MIN(left, STEP_BYTES);
    if (!is_write(request) || !nic_of(qp->requester.peer)->set.shuffle)
        return (struct burst){qp, request, done, done, size, buffer};
    if (size < left)
        size -= -(request->remote_address + left) % SHUFFLE_BLOCK;
    return (struct burst){qp, request, done, left - size, size, buffer};
}

static void advance(struct qp *qp, const struct work_request *request, uint64_t size)
{
    struct requester *requester = &qp->requester;
    requester->rnr_retries = 0;
    if ((requester->offset += size) < request->length)
        return;
    count_request(nic_of(qp), request);
    requester->psn = psn_after(requester->psn, qp, request->length);
    requester->sent++;
    requester->offset = 0;
    requester->begun = false;
}

static void take_refusal(struct qp *qp, enum answer answer, uint64_t now)
{
    struct requester *requester = &qp->requester;
    if (answer != ANSWER_NOT_READY) {
        fail(qp, answer == ANSWER_INVALID     ? IBV_WC_REM_INV_REQ_ERR
                 : answer == ANSWER_NO_ACCESS ? IBV_WC_REM_ACCESS_ERR
                                              : IBV_WC_REM_OP_ERR);
        return;
    }
    count(nic_of(qp), RNR_WAITS, 1);
    hear_from_peer(requester);
    requester->not_before = now + rnr_wait(requester->peer->attr.min_rnr_timer);
    if (qp->attr.rnr_retry != ENDLESS_RNR_RETRIES && requester->rnr_retries++ == qp->attr.rnr_retry)
        fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
}

/* Sends one burst. `answered` says whether the peer's answers arrive. False if it did not go. */
static bool transmit(struct qp *qp, const struct work_request *request, bool answered, uint64_t now,
                     uint8_t *buffer)
{
    struct span own = {qp, qp->pd, false, request->pieces, request->piece_count};
    struct burst burst = next_burst(qp, request, buffer);
    bool reads = request->opcode == IBV_WR_RDMA_READ;
    enum dma local = dma_allows(&own, reads ? IBV_ACCESS_LOCAL_WRITE : 0) ? DMA_DONE : DMA_REFUSED;
    if (burst.bytes && request->flags & IBV_SEND_INLINE)
        burst.bytes = (uint8_t *)request->pieces;
    else if (burst.bytes && !reads && local == DMA_DONE)
        local = dma_read(&own, burst.offset, burst.bytes, burst.size);
    enum answer answer = local != DMA_DONE || (reads && !answered)
                             ? ANSWER_NONE
                             : respond(qp->requester.peer, &burst);
    if (reads && answer == ANSWER_TAKEN)
        local = dma_write(&own, burst.offset, burst.bytes, burst.size);

    if (local != DMA_DONE && qp->requester.acknowledged == qp->requester.sent) {
        fail(qp, IBV_WC_LOC_PROT_ERR);
    } else if (answer == ANSWER_TAKEN || answer == ANSWER_DUPLICATE) {
        advance(qp, request, answer == ANSWER_TAKEN ? burst.size : request->length - burst.done);
        return true;
    } else if (answer != ANSWER_NONE && answered) {
        take_refusal(qp, answer, now);
    } else {
        qp->requester.request_lost = true;
        await_answer(qp, now);
    }
    return false;
}

static void acknowledge(struct qp *qp)
{
    hear_from_peer(&qp->requester);
    while (qp->requester.acknowledged < qp->requester.sent)
        complete_send(qp, IBV_WC_SUCCESS);
}

/* Sends what the path lets through. True if it should go on at once. */
static bool send_some(struct qp *qp, uint64_t now, uint8_t *buffer)
{
    struct requester *requester = &qp->requester;
    const struct qp *peer = requester->peer;
    bool waiting = requester->acknowledged < requester->sent;
    bool arrives =
        peer && peer->sends->state != IBV_QPS_ERR && !route_loses(qp->port, peer->port, now);
    uint64_t held_until = arrives ? route_held_until(qp->port, peer->port) : 0;
    requester->held_until = now < held_until && !requester->request_lost ? held_until : 0;
    requester->request_lost |= !arrives;
    if (requester->held_until)
        stray_send(qp, now);
    if (requester->request_lost || requester->held_until) {
        await_answer(qp, now);
        return false;
    }
    requester->answer_lost |= !requester->answers_return || route_loses(peer->port, qp->port, now);
    bool answered = !requester->answer_lost;
    if (!answered)
        await_answer(qp, now);
    else if (waiting)
        acknowledge(qp);

    for (unsigned i = 0; requester->sent < qp->sends->posted; i++) {
        const struct work_request *request = work_at(qp->sends, requester->sent);
        bool is_long = request->length > STEP_BYTES / REQUESTS_IN_A_TURN;
        if (i == REQUESTS_IN_A_TURN || (nic_of(peer)->set.shuffle && random() % 4 == 0))
            return true;
        if (request->length > MESSAGE_BYTES_MAX) {
            fail(qp, IBV_WC_LOC_LEN_ERR);
            return false;
        }
        if ((!requester->begun && !begin(qp, request, now)) ||
            !transmit(qp, request, answered, now, buffer))
            return false;
        if (answered)
            acknowledge(qp);
        if (is_long)
            return true;
    }
    return answered;
}

uint64_t requester_turn(struct qp *qp, uint64_t now, uint8_t *buffer)
{
    struct requester *requester = &qp->requester;
    bool busy = qp->sends->state == IBV_QPS_RTS && requester->acknowledged < qp->sends->posted;
    bool eager = false;
    if (nic_of(qp)->set.hollow)
        note_new_requests(qp, now);
    if (busy && now >= requester->not_before) {
        route_update(qp);
        run_timer(qp, now);
        eager = qp->sends->state == IBV_QPS_RTS && send_some(qp, now, buffer);
    }
    if (qp->sends->state == IBV_QPS_ERR)
        return qp_flush(qp, now);
    if (!busy || eager)
        return busy ? now : 0;
    if (now < requester->not_before || !requester->timer)
        return MAX(now, requester->not_before);
    return MIN(requester->timer, requester->held_until ?: NEVER);
}
