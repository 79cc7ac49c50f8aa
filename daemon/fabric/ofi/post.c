/* Starting operations.
 *
 * Packets are tagged, all with 0, wherever the provider has tags: on TCP only a tagged receive
 * wakes every connection of the domain that was waiting for a buffer, and old daemons tag on EFA
 * too. */
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <string.h>

#include "daemon/fabric/ofi/objects.h"

/* For each peer, so that one which has stopped cannot use up the pools. */
enum {
    SENDS_PENDING = 32
};

static void mark_posted(struct ofi_operation *operation)
{
    list_remove(&operation->member);
    list_append(&operation->ep->posted, &operation->member);
}

int ofi_post_receive(struct ofi_operation *operation)
{
    struct fid_ep *ep = operation->ep->fid_ep;
    ssize_t status = operation->endpoint->queue->fabric->provider->is_direct
                         ? fi_recv(ep, operation->buffer, FABRIC_PACKET_MAX, operation->descriptor,
                                   FI_ADDR_UNSPEC, operation)
                         : fi_trecv(ep, operation->buffer, FABRIC_PACKET_MAX, operation->descriptor,
                                    FI_ADDR_UNSPEC, 0, 0, operation);
    if (!status)
        mark_posted(operation);
    return (int)status;
}

static enum fabric_post judge(struct ofi_peer *peer, enum ofi_operation_kind kind, ssize_t status)
{
    if (!status) {
        peer->reached = true;
        return FABRIC_POSTED;
    }
    if (status == -FI_EAGAIN) {
        /* A stream takes every post once it is up. So it has dropped, and with it whatever was on
         * its way, and the provider is quietly connecting again. */
        if (!peer->reached || !peer->endpoint->queue->fabric->provider->streams)
            return FABRIC_AGAIN;
        status = -FI_ENOTCONN;
    }
    struct link_failure failure;
    ofi_peer_describe(peer, kind, (int)-status, &failure);
    if (kind == OFI_FLUSH)
        ofi_endpoint_break(peer->endpoint, true, &failure);
    else
        ofi_peer_fail(peer, &failure);
    return FABRIC_FAILED;
}

/* Frees an operation that the provider did not take. */
static enum fabric_post settle(struct ofi_operation *operation, ssize_t status)
{
    enum fabric_post result = judge(operation->peer, operation->kind, status);
    if (result == FABRIC_POSTED)
        mark_posted(operation);
    else
        ofi_operation_free(operation->endpoint->queue, operation);
    return result;
}

/* Only the route counts here: other links may still depend on a broken link's packets. */
enum fabric_post ofi_send(struct fabric_link *base, const void *packet, uint32_t length)
{
    struct ofi_peer *peer = OFI_LINK(base)->route.peer;
    struct ofi_endpoint *endpoint = peer->endpoint;
    if (!endpoint)
        return FABRIC_FAILED;
    struct fid_ep *ep = endpoint->outbound.fid_ep;
    const struct ofi_fabric *fabric = endpoint->queue->fabric;
    /* An injected packet's loss is never reported, except by a stream's next post. */
    if (fabric->provider->streams && length <= fabric->info->tx_attr->inject_size)
        return judge(peer, OFI_SEND, fi_tinject(ep, packet, length, peer->address, 0));

    struct error why;
    struct ofi_operation *operation =
        peer->pending < SENDS_PENDING ? ofi_operation_new(endpoint, OFI_SEND, peer, &why) : NULL;
    if (!operation)
        return FABRIC_AGAIN;
    memcpy(operation->buffer, packet, length);
    if (fabric->provider->is_direct)
        return settle(operation, fi_send(ep, operation->buffer, length, operation->descriptor,
                                         peer->address, operation));
    return settle(operation, fi_tsend(ep, operation->buffer, length, operation->descriptor,
                                      peer->address, 0, operation));
}

void ofi_prod(struct ofi_peer *peer)
{
    struct error why;
    struct ofi_operation *operation = ofi_operation_new(peer->endpoint, OFI_SEND, peer, &why);
    if (operation)
        settle(operation, fi_tsend(operation->ep->fid_ep, operation->buffer, 0,
                                   operation->descriptor, peer->address, 0, operation));
}

static ssize_t start_write(struct ofi_operation *operation)
{
    const struct fabric_write *write = &operation->write;
    const struct ofi_fabric *fabric = operation->endpoint->queue->fabric;
    struct ofi_mr *mr = OFI_MR(write->mr);
    struct iovec local = {mr->address + write->offset, write->length};
    struct fi_rma_iov remote = {write->remote_address, write->length, write->remote_key};
    struct fi_msg_rma message = {
        .msg_iov = &local,
        .desc = &mr->descriptor,
        .iov_count = 1,
        .addr = operation->peer->address,
        .rma_iov = &remote,
        .rma_iov_count = 1,
        .context = operation,
        .data = write->immediate,
    };
    /* If the write fails at the target, this alone tells which of its endpoints that concerns. */
    if (fabric->info->domain_attr->cq_data_size >= sizeof(uint64_t))
        message.data |= (uint64_t)operation->link->inbound_id << 32;
    uint64_t flags = FI_COMPLETION | (fabric->provider->sends_notices ? 0 : FI_REMOTE_CQ_DATA);
    ssize_t status = fi_writemsg(operation->ep->fid_ep, &message, flags);
    operation->peer->writing = !status && fabric->provider->streams;
    return status;
}

/* A stream is given one write at a time. If a write's pages fault half-way, the provider goes on to
 * the next, and the target would take that for the rest of the first. */
enum fabric_post ofi_write(struct fabric_link *base, const struct fabric_write *write)
{
    struct ofi_link *link = OFI_LINK(base);
    struct ofi_peer *peer = link->sink.peer;
    if (link->health.broken)
        return FABRIC_FAILED;
    if (peer->pending >= OFI_WRITES_PENDING)
        return FABRIC_AGAIN;
    struct ofi_operation *operation = ofi_operation_new(link->endpoint, OFI_WRITE, peer, NULL);
    operation->write = *write;
    operation->link = link;
    bool streams = link->endpoint->queue->fabric->provider->streams;
    if (!streams || (!peer->writing && list_is_empty(&peer->held)))
        return settle(operation, start_write(operation));
    list_append(&peer->held, &operation->member);
    return FABRIC_POSTED;
}

static void start_held_write(struct ofi_peer *peer)
{
    if (peer->writing || list_is_empty(&peer->held))
        return;
    struct ofi_operation *operation = LIST_POP(&peer->held, struct ofi_operation, member);
    /* It waited behind a write that was taken, so the stream has been up. */
    peer->reached = true;
    if (judge(peer, OFI_WRITE, start_write(operation)) == FABRIC_POSTED)
        mark_posted(operation);
    else
        ofi_operation_finish(operation, true);
}

void ofi_peer_make_ready(struct ofi_peer *peer)
{
    if (!list_is_empty(&peer->held) && !list_is_linked(&peer->in_ready))
        list_append(&peer->endpoint->queue->ready, &peer->in_ready);
}

/* Leaves the peer among the ready while the provider has no room. */
static void send_notices(struct ofi_peer *peer)
{
    enum fabric_post result = FABRIC_POSTED;
    peer->references++;
    while (result == FABRIC_POSTED && !list_is_empty(&peer->held)) {
        struct ofi_operation *notice = LIST_FIRST(&peer->held, struct ofi_operation, member);
        result = judge(peer, OFI_NOTICE,
                       fi_tsenddata(notice->ep->fid_ep, NULL, 0, NULL, notice->write.immediate,
                                    peer->address, 0, notice));
        if (result == FABRIC_POSTED)
            mark_posted(notice);
    }
    if (result != FABRIC_AGAIN)
        list_remove(&peer->in_ready);
    ofi_peer_put(peer);
}

void ofi_start_held(struct ofi_queue *queue)
{
    LIST_EACH (struct ofi_peer, peer, &queue->ready, in_ready) {
        if (queue->fabric->provider->sends_notices) {
            send_notices(peer);
        } else if (!list_is_linked(&peer->endpoint->in_doomed)) {
            list_remove(&peer->in_ready);
            start_held_write(peer);
        }
    }
}

static enum fabric_post read_back(struct ofi_link *link, struct fabric_mr *mr, uint64_t offset,
                                  void *context)
{
    struct ofi_endpoint *endpoint = link->endpoint;
    struct link_failure failure = {0};
    if (!endpoint->self)
        endpoint->self = ofi_peer_get(endpoint, &endpoint->outbound.name, &failure.why);
    struct ofi_operation *operation =
        endpoint->self ? ofi_operation_new(endpoint, OFI_FLUSH, endpoint->self, &failure.why)
                       : NULL;
    if (!operation) {
        backlog_break(&endpoint->queue->backlog, &link->health, &failure);
        return FABRIC_FAILED;
    }
    operation->write.context = context;
    return settle(operation,
                  fi_read(endpoint->outbound.fid_ep, operation->buffer, 1, operation->descriptor,
                          endpoint->self->address, mr->remote_base + offset, mr->key, operation));
}

enum fabric_post ofi_flush(struct fabric_link *base, struct fabric_mr *mr, uint64_t offset,
                           void *context)
{
    struct ofi_link *link = OFI_LINK(base);
    struct ofi_queue *queue = link->endpoint->queue;
    if (link->health.broken)
        return FABRIC_FAILED;
    if (!queue->fabric->provider->streams)
        return read_back(link, mr, offset, context);
    /* This thread wrote the bytes itself. */
    backlog_add_done(&queue->backlog, context, false);
    return FABRIC_POSTED;
}
