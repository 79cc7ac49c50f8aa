/* Work requests. A link's gather until a submit, which rings the NIC once for them all, and asks
 * for a completion only for the last, if for any. */
#include <endian.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    /* So that a peer that has stopped cannot take them all. */
    SEND_BUFFERS_PER_LINK = VERBS_SEND_BUFFERS / 4,
    /* Switches route a write adaptively only if it has no immediate data. As in NCCL, longer ones
     * are therefore sent as two requests. */
    LONGEST_WHOLE_WRITE = 8192,
    UNSIGNALLED_MAX = 16,
    /* Below this, idle links must not sit on the completion queue's room. */
    PLENTY_OF_ROOM = 1024,
};

_Static_assert(VERBS_SEND_BUFFERS == 64, "an endpoint's `sending` has a bit for each");

void verbs_link_fail(struct verbs_link *link, const struct link_failure *failure)
{
    if (link->parent) {
        link->health.broken = true;
        link = link->parent;
    }
    backlog_break(&link->endpoint->queue->backlog, &link->health, failure);
}

static bool has_room(const struct verbs_link *link, unsigned requests)
{
    return link->requests + requests <= VERBS_SEND_DEPTH &&
           link->endpoint->queue->send_room >= requests;
}

static char *outgoing_buffer(const struct verbs_endpoint *endpoint, unsigned number)
{
    return endpoint->outgoing.bytes + (size_t)number * FABRIC_PACKET_MAX;
}

static struct verbs_request *add_request(struct verbs_link *link, enum verbs_work work,
                                         enum ibv_wr_opcode opcode)
{
    struct verbs_queue *queue = link->endpoint->queue;
    struct verbs_request *request =
        list_is_empty(&queue->idle)
            ? NEW(struct verbs_request)
            : CONTAINER_OF(queue->idle.previous, struct verbs_request, member);
    list_remove(&request->member);
    request->work = work;
    request->link = link;
    request->on_gpu = false;
    request->buffer = 0;
    request->wr = (struct ibv_send_wr){
        .wr_id = (uintptr_t)request, .sg_list = &request->piece, .num_sge = 1, .opcode = opcode};

    queue->send_room--;
    link->requests++;
    list_append(&link->waiting, &request->member);
    if (!list_is_linked(&link->in_busy))
        list_append(&queue->busy, &link->in_busy);
    return request;
}

void verbs_request_finish(struct verbs_request *request, bool failed)
{
    struct verbs_link *link = request->link;
    struct verbs_endpoint *endpoint = link->endpoint;
    if (request->work == VERBS_WRITE || request->work == VERBS_FLUSH)
        backlog_add_done(&endpoint->queue->backlog, request->context, failed);
    endpoint->sending &= ~request->buffer;
    link->send_buffers -= request->buffer != 0;
    link->requests--;
    endpoint->queue->send_room++;
    list_remove(&request->member);
    list_append(&endpoint->queue->idle, &request->member);
}

void verbs_requests_cancel(struct list *requests)
{
    LIST_EACH (struct verbs_request, request, requests, member)
        verbs_request_finish(request, true);
}

static bool can_copy(const struct verbs_link *link, uint32_t length)
{
    return length <= link->inline_size ||
           (~link->endpoint->sending && link->send_buffers < SEND_BUFFERS_PER_LINK);
}

static void copy_into(struct verbs_request *request, const void *bytes, uint32_t length)
{
    struct verbs_link *link = request->link;
    struct verbs_endpoint *endpoint = link->endpoint;
    char *copy = request->small_packet;
    if (length <= link->inline_size) {
        request->wr.send_flags = IBV_SEND_INLINE;
    } else {
        unsigned number = (unsigned)__builtin_ctzll(~endpoint->sending);
        copy = outgoing_buffer(endpoint, number);
        endpoint->sending |= request->buffer = UINT64_C(1) << number;
        link->send_buffers++;
    }
    memcpy(copy, bytes, length);
    request->piece = (struct ibv_sge){(uintptr_t)copy, length, endpoint->outgoing.mr->lkey};
}

enum fabric_post verbs_send(struct fabric_link *base, const void *packet, uint32_t length)
{
    struct verbs_link *link = VERBS_LINK(base);
    if (link->health.broken)
        return FABRIC_FAILED;
    if (!has_room(link, 1) || !can_copy(link, length))
        return FABRIC_AGAIN;
    copy_into(add_request(link, VERBS_SEND, IBV_WR_SEND), packet, length);
    return FABRIC_POSTED;
}

enum fabric_post verbs_write_board(struct fabric_link *base, uint32_t offset, const void *bytes,
                                   uint32_t length)
{
    struct verbs_link *link = VERBS_LINK(base);
    if (link->health.broken)
        return FABRIC_FAILED;
    if (!has_room(link, 1) || !can_copy(link, length))
        return FABRIC_AGAIN;
    struct verbs_request *request = add_request(link, VERBS_BOARD, IBV_WR_RDMA_WRITE);
    copy_into(request, bytes, length);
    request->wr.wr.rdma.remote_addr = link->peer.board + offset;
    request->wr.wr.rdma.rkey = link->peer.board_key;
    return FABRIC_POSTED;
}

static struct verbs_request *add_write(struct verbs_link *link, enum verbs_work work,
                                       const struct fabric_write *write)
{
    const struct verbs_mr *mr = VERBS_MR(write->mr);
    struct verbs_request *request = add_request(
        link, work, work == VERBS_BULK ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM);
    request->context = write->context;
    request->on_gpu = mr->memory.kind != FABRIC_MEMORY_HOST;
    request->piece =
        (struct ibv_sge){mr->base.remote_base + write->offset, write->length, mr->lkey};
    /* That spares the NIC a read over PCIe. */
    if (mr->memory.sealed && write->length <= link->inline_size) {
        request->piece.addr = (uintptr_t)mr->memory.address + write->offset;
        request->wr.send_flags = IBV_SEND_INLINE;
    }
    request->wr.imm_data = htobe32(write->immediate);
    request->wr.wr.rdma.remote_addr = write->remote_address;
    request->wr.wr.rdma.rkey = (uint32_t)write->remote_key;
    return request;
}

/* An empty write does not tell the length of the one before it, so a new length is sent. */
static void add_tail(struct verbs_link *link, const struct fabric_write *write)
{
    struct verbs_request *request = add_write(link, VERBS_WRITE, write);
    if (link->legacy || write->length == link->last_length) {
        request->wr.num_sge = 0;
        return;
    }
    request->wr.opcode = IBV_WR_SEND_WITH_IMM;
    copy_into(request, &(uint32_t){htole32(write->length)}, sizeof(uint32_t));
}

enum fabric_post verbs_write(struct fabric_link *base, const struct fabric_write *write)
{
    struct verbs_link *link = VERBS_LINK(base);
    bool split =
        write->length > LONGEST_WHOLE_WRITE && link->endpoint->queue->port->adaptive_routing;
    if (link->health.broken)
        return FABRIC_FAILED;
    if (!has_room(link, 1 + split) || (split && !can_copy(link, sizeof(uint32_t))))
        return FABRIC_AGAIN;
    add_write(link, split ? VERBS_BULK : VERBS_WRITE, write);
    if (split)
        add_tail(link, write);
    link->last_length = write->length;
    return FABRIC_POSTED;
}

void verbs_aim_read(const struct verbs_endpoint *endpoint, struct ibv_send_wr *read,
                    const struct fabric_mr *mr, uint64_t offset)
{
    *read->sg_list = (struct ibv_sge){(uintptr_t)outgoing_buffer(endpoint, VERBS_SEND_BUFFERS), 1,
                                      endpoint->outgoing.mr->lkey};
    read->wr.rdma.remote_addr = mr->remote_base + offset;
    read->wr.rdma.rkey = (uint32_t)mr->key;
}

enum fabric_post verbs_read(struct verbs_link *link, struct fabric_mr *mr, uint64_t offset,
                            void *context)
{
    if (!has_room(link, 1))
        return FABRIC_AGAIN;
    struct verbs_request *request = add_request(link, VERBS_FLUSH, IBV_WR_RDMA_READ);
    request->context = context;
    request->on_gpu = VERBS_MR(mr)->memory.kind != FABRIC_MEMORY_HOST;
    verbs_aim_read(link->endpoint, &request->wr, mr, offset);
    return FABRIC_POSTED;
}

/* No one waits for a write to a board, so a later request's completion will do for it. */
static struct ibv_send_wr *chain(struct verbs_link *link)
{
    struct ibv_send_wr *first = NULL, **next = &first;
    bool signals = link->endpoint->queue->send_room < PLENTY_OF_ROOM;
    LIST_EACH (struct verbs_request, request, &link->waiting, member) {
        *next = &request->wr;
        next = &request->wr.next;
        signals |= request->work != VERBS_BOARD || request->buffer ||
                   ++link->unsignalled >= UNSIGNALLED_MAX;
        if (signals && request->member.next == &link->waiting) {
            request->wr.send_flags |= IBV_SEND_SIGNALED;
            link->unsignalled = 0;
        }
    }
    return first;
}

static void fail_to_post(struct verbs_link *link, int error)
{
    struct link_failure failure = {0};
    error_set(&failure.why, ERROR_LINK, "%s: cannot post to a queue pair: %s",
              link->endpoint->queue->port->name, strerror(error));
    verbs_link_fail(link, &failure);
    verbs_requests_cancel(&link->waiting);
}

static void submit_link(struct verbs_link *link)
{
    list_remove(&link->in_busy);
    struct ibv_send_wr *refused = NULL;
    int error = ibv_post_send(link->qp, chain(link), &refused);
    LIST_EACH (struct verbs_request, request, &link->waiting, member) {
        if (error && &request->wr == refused)
            break;
        list_remove(&request->member);
        list_append(&link->posted, &request->member);
    }
    if (error)
        fail_to_post(link, error);
}

void verbs_submit(struct fabric_queue *base)
{
    LIST_EACH (struct verbs_link, link, &VERBS_QUEUE(base)->busy, in_busy)
        submit_link(link);
}
