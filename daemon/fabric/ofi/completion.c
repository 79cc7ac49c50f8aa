/* Turning libfabric's completions into events. */
#include "daemon/fabric/ofi/objects.h"

enum {
    BATCH = 64
};

/* After its event, if it has one, has been added. */
static void spend_receive(struct ofi_queue *queue, struct ofi_operation *operation)
{
    operation->seen_at = queue->backlog.added;
    list_remove(&operation->member);
    list_append(&queue->spent, &operation->member);
}

static void finish(struct ofi_operation *operation, bool failed)
{
    struct ofi_peer *peer = operation->peer;
    peer->written |= operation->kind == OFI_WRITE && !failed;
    if (operation->kind == OFI_WRITE && peer->writing) {
        peer->writing = false;
        ofi_peer_make_ready(peer);
    }
    ofi_operation_finish(operation, failed);
}

static void hold_notice(struct ofi_operation *operation)
{
    operation->kind = OFI_NOTICE;
    list_remove(&operation->member);
    list_append(&operation->peer->held, &operation->member);
    ofi_peer_make_ready(operation->peer);
}

static void take_completion(struct ofi_queue *queue, const struct fi_cq_data_entry *entry)
{
    struct ofi_operation *operation = entry->op_context;
    struct fabric_event landed = {.kind = FABRIC_REMOTE_WRITE,
                                  .immediate = (uint32_t)entry->data,
                                  .length = (uint32_t)entry->len};
    if (entry->flags & FI_REMOTE_WRITE) {
        backlog_add(&queue->backlog, landed);
        if (queue->fabric->provider->is_direct)
            spend_receive(queue, operation);
    } else if (operation->kind == OFI_RECEIVE) {
        struct fabric_event packet = {
            .kind = FABRIC_PACKET, .packet = operation->buffer, .length = (uint32_t)entry->len};
        bool is_notice = operation->ep != &operation->endpoint->outbound;
        if (!is_notice || queue->fabric->provider->sends_notices)
            backlog_add(&queue->backlog, is_notice ? landed : packet);
        spend_receive(queue, operation);
    } else if (operation->kind == OFI_WRITE && queue->fabric->provider->sends_notices) {
        hold_notice(operation);
    } else {
        finish(operation, false);
    }
}

static void add_provider_words(const struct ofi_queue *queue, const struct fi_cq_err_entry *error,
                               struct link_failure *failure)
{
    if (queue->fabric->provider->explain)
        queue->fabric->provider->explain(error, failure);
}

static bool is_hang_up(int error)
{
    return error == FI_ENOTCONN || error == FI_ECONNRESET;
}

/* An error with no operation says little about whom it concerns, so it breaks all that it may. */
static void take_stray_error(struct ofi_queue *queue, const struct fi_cq_err_entry *error)
{
    /* Our own closing causes these, and a writer that went away knows that it did. */
    bool incoming = error->flags & FI_REMOTE_WRITE;
    if (error->err == FI_ECANCELED || (incoming && is_hang_up(error->err)))
        return;
    /* It may be any client's. The lane that misses the write finds that out by its counts. */
    if (queue->fabric->provider->needs_event_queue)
        return;
    uint32_t inbound_id = incoming ? error->data >> 32 : 0;
    struct link_failure failure = {0};
    error_set(&failure.why, ERROR_LINK, "%s: %s failed: %s", queue->fabric->nic,
              incoming ? "an incoming write" : "an operation of the provider's own",
              libfabric.strerror(error->err));
    add_provider_words(queue, error, &failure);
    LIST_EACH (struct ofi_endpoint, endpoint, &queue->endpoints, in_queue) {
        if (inbound_id)
            ofi_inbound_break(endpoint, inbound_id, &failure);
        else
            ofi_endpoint_break(endpoint, incoming, &failure);
    }
}

static void take_failed_post(struct ofi_queue *queue, struct ofi_operation *operation,
                             const struct fi_cq_err_entry *error)
{
    struct ofi_endpoint *endpoint = operation->endpoint;
    struct link_failure failure;
    ofi_peer_describe(operation->peer, operation->kind, error->err, &failure);
    add_provider_words(queue, error, &failure);
    if (queue->fabric->provider->remembers_peers) {
        operation->peer->gone |= error->prov_errno == queue->fabric->provider->gone_status;
        operation->peer->has_gap =
            !operation->peer->gone && (operation->peer->has_gap || operation->kind == OFI_SEND);
        endpoint->failed_posts += !ofi_can_forget(operation->peer);
    }
    if (operation->kind == OFI_FLUSH)
        ofi_endpoint_break(endpoint, true, &failure);
    else if (operation->failures == operation->peer->failures)
        ofi_peer_fail(operation->peer, &failure);

    /* The provider keeps the stream, though the target still waits for the rest of this write. */
    if (queue->fabric->provider->streams && error->err == EFAULT)
        ofi_endpoint_doom(endpoint, &failure);
    finish(operation, true);
}

static bool take_error(struct ofi_queue *queue)
{
    OFI_PADDED(struct fi_cq_err_entry) error = {0};
    if (fi_cq_readerr(queue->cq, &error.known, 0) != 1)
        return false;
    struct ofi_operation *operation = error.known.op_context;
    if (!operation || (error.known.flags & FI_REMOTE_WRITE && !queue->fabric->provider->is_direct))
        take_stray_error(queue, &error.known);
    else if (operation->kind == OFI_RECEIVE)
        spend_receive(queue, operation);
    else
        take_failed_post(queue, operation, &error.known);
    return true;
}

static bool take_errors(struct ofi_queue *queue)
{
    bool any = false;
    while (take_error(queue))
        any = true;
    return any;
}

/* These name no operation, and may concern any client. watch.c finds the writes that they strand.
 */
static bool drop_provider_error(struct ofi_queue *queue)
{
    return queue->eq && fi_eq_readerr(queue->eq, &(struct fi_eq_err_entry){0}, 0) > 0;
}

bool ofi_read_completions(struct ofi_queue *queue, unsigned most)
{
    struct fi_cq_data_entry entries[BATCH];
    ssize_t wanted = most < BATCH ? most : BATCH;
    ssize_t count = fi_cq_read(queue->cq, entries, wanted);
    if (count <= 0)
        return count == -FI_EAVAIL ? take_errors(queue) : drop_provider_error(queue);
    for (ssize_t i = 0; i < count; i++)
        take_completion(queue, &entries[i]);
    /* On streams each read is a system call. One stops short only at the end or at an error, and
     * looking for an error is free. */
    return count == wanted || !queue->fabric->provider->streams || take_errors(queue);
}

void ofi_drain_completions(struct ofi_queue *queue)
{
    while (ofi_read_completions(queue, BATCH))
        continue;
}
