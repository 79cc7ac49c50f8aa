/* Turning work completions into events, and failed ones into words. */
#include <endian.h>
#include <string.h>

#include "common/topology/address.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    BATCH = 32
};

static const char *hint_for(enum ibv_wc_status status, enum nic_kind kind, bool on_gpu)
{
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
        return kind == NIC_ROCE ? "the peer does not answer: it has closed, or a link, route or "
                                  "switch between the two drops the packets"
                                : "the peer does not answer: it has closed, or a link between the "
                                  "two is down";
    case IBV_WC_LOC_PROT_ERR:
        return on_gpu ? ACS_HINT : "the NIC cannot reach the registered memory";
    case IBV_WC_REM_ACCESS_ERR:
        return "the peer has no such registration; its job may have released the buffer";
    case IBV_WC_REM_OP_ERR:
        return "the peer's NIC cannot reach its memory; for GPU memory, check ACS on that node";
    case IBV_WC_WR_FLUSH_ERR:
        return "the NIC has stopped the queue pair, as when its port goes down or a peer's write "
               "is refused";
    default:
        return "the kernel's log may say more";
    }
}

static const char *work_name(enum verbs_work work)
{
    return work == VERBS_RECEIVE ? "a receive from"
           : work == VERBS_SEND  ? "a packet to"
           : work == VERBS_FLUSH ? "a flush through"
                                 : "a write to";
}

/* Of a failed completion only wr_id, status, qp_num and vendor_err are valid. */
static void fail_link(struct verbs_link *link, const struct ibv_wc *completion,
                      enum verbs_work work, bool on_gpu)
{
    if (link->health.broken)
        return;
    struct verbs_port *port = link->endpoint->queue->port;
    char peer[IP_TEXT_SIZE];
    struct link_failure failure = {.unreachable = completion->status == IBV_WC_RETRY_EXC_ERR ||
                                                  !verbs_port_path(port).up};
    error_set(&failure.why, ERROR_LINK, "%s: %s %s failed with status %d (%s), vendor code %u: %s",
              port->name, work_name(work), ip_format(&link->peer.gid, peer), completion->status,
              ibv_wc_status_str(completion->status), completion->vendor_err,
              hint_for(completion->status, port->kind, on_gpu));
    verbs_link_fail(link, &failure);
}

/* A long write's length comes in a send of its own (post.c). */
static uint32_t length_written(const struct verbs_receive *receive, const struct ibv_wc *completion)
{
    uint32_t length;
    if (completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
        return completion->byte_len;
    memcpy(&length, receive->buffer, sizeof length);
    return le32toh(length);
}

static void take_receive(struct verbs_queue *queue, struct verbs_receive *receive,
                         const struct ibv_wc *completion)
{
    if (completion->status != IBV_WC_SUCCESS) {
        LIST_EACH (struct verbs_link, link, &receive->endpoint->links, in_endpoint) {
            if (link->qp_number == completion->qp_num)
                fail_link(link, completion, VERBS_RECEIVE, false);
        }
    } else if (completion->wc_flags & IBV_WC_WITH_IMM) {
        backlog_add(&queue->backlog,
                    (struct fabric_event){.kind = FABRIC_REMOTE_WRITE,
                                          .immediate = be32toh(completion->imm_data),
                                          .length = length_written(receive, completion)});
    } else {
        backlog_add(&queue->backlog, (struct fabric_event){.kind = FABRIC_PACKET,
                                                           .packet = receive->buffer,
                                                           .length = completion->byte_len});
    }
    receive->seen_at = queue->backlog.added;
    list_append(&queue->spent, &receive->in_spent);
}

/* A queue pair works in order, so all before this request have succeeded without a word. */
static void take_request(struct verbs_request *request, const struct ibv_wc *completion)
{
    struct verbs_link *link = request->link;
    bool failed = completion->status != IBV_WC_SUCCESS;
    LIST_EACH (struct verbs_request, earlier, &link->posted, member) {
        if (earlier == request)
            break;
        verbs_request_finish(earlier, link->health.broken);
    }
    if (failed)
        fail_link(link, completion, request->work, request->on_gpu);
    verbs_request_finish(request, failed);
}

bool verbs_read_completions(struct verbs_queue *queue, unsigned most)
{
    struct ibv_wc completions[BATCH];
    int wanted = most < BATCH ? (int)most : BATCH;
    int count = queue->polled ? ibv_poll_cq(queue->polled, wanted, completions) : 0;
    for (int i = 0; i < count; i++) {
        void *work = (void *)(uintptr_t)completions[i].wr_id;
        if (*(enum verbs_work *)work == VERBS_RECEIVE)
            take_receive(queue, work, &completions[i]);
        else
            take_request(work, &completions[i]);
    }
    return count == wanted;
}

void verbs_drain_completions(struct verbs_queue *queue)
{
    while (verbs_read_completions(queue, BATCH))
        continue;
}
