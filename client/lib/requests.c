/* The data path: posting and testing. */
#include "client/lib/requests.h"

#include <string.h>

#include "client/lib/copies.h"
#include "client/lib/ends.h"
#include "proto/ordered_copy.h"

/* An empty buffer names no memory, whatever registration comes with it. */
static inline bool locate(const struct buffer *buffer, size_t size, struct extent *extent,
                          struct error *error)
{
    const struct client_region *region =
        size && buffer->registration ? buffer->registration->region : NULL;
    uintptr_t start = (uintptr_t)buffer->address;
    *extent = (struct extent){.size = (uint32_t)size, .tag = buffer->tag};
    if (!size)
        return true;
    if (!region || start < region->start || start > region->end || size > region->end - start)
        return failed(error, ERROR_BAD_BUFFER, "%zu bytes at %p are not within their registration",
                      size, buffer->address);
    extent->region = region->object.id;
    extent->offset = start - region->start;
    return true;
}

static inline struct registration *hold(const struct buffer *buffer)
{
    if (!buffer->size)
        return NULL;
    buffer->registration->pending++;
    return buffer->registration;
}

static inline void let_go(struct registration **registration)
{
    if (*registration)
        atomic_fetch_sub_explicit(&(*registration)->pending, 1, memory_order_release);
    SHARED_SET(*registration, NULL);
}

static bool explain_failure(const struct end *end, struct error *error)
{
    pthread_mutex_lock(&end->client->session.lock);
    bool alive = end_check(end, error);
    SHARED_SET(end->queue.ring->failure_seen, !alive);
    pthread_mutex_unlock(&end->client->session.lock);
    return alive;
}

static inline bool is_alive(const struct end *end, struct error *error)
{
    return !SHARED_GET(end->queue.ring->failure) || explain_failure(end, error);
}

void client_set_purpose(struct end *end, enum ring_purpose purpose)
{
    SHARED_SET(end->queue.ring->purpose, purpose);
}

bool client_check(const struct end *end, struct error *error)
{
    return is_alive(end, error);
}

struct one_sided_counts *client_one_sided_counts(const struct end *end)
{
    return &end->device->arena->one_sided;
}

bool client_is_using(const struct registration *registration)
{
    return registration->pending;
}

static bool wants_copy(const struct end *sender, const struct buffer *message)
{
    return message->size && message->size <= SHARED_GET(sender->queue.ring->copy_limit) &&
           !message->registration->region->gpu;
}

bool client_send(struct end *sender, const struct buffer *message, struct request **request,
                 struct error *error)
{
    struct queue *queue = &sender->queue;
    struct extent extent;
    *request = NULL;
    if (!sender->sends || message->size > MESSAGE_MAX)
        return failed(error, ERROR_USAGE,
                      sender->sends ? "a message of %zu bytes is over the limit of 1 GiB"
                                    : "cannot send %zu bytes on a receiving connection",
                      message->size);
    if (!client_is_own(sender->client, error) || !is_alive(sender, error) ||
        !locate(message, message->size, &extent, error))
        return false;
    if (!queue_can_send(queue))
        queue_reclaim_send_slots(queue);
    if (!queue_can_send(queue))
        return true;
    bool copied = wants_copy(sender, message) && copies_take(sender, message->address, &extent);
    struct registration *held = copied ? NULL : hold(message);
    if (held && held->region->filling_shadow) {
        let_go(&held);
        return true;
    }
    if (held && held->region->shadow)
        memcpy(held->region->shadow + extent.offset, message->address, extent.size);

    unsigned slot = queue_next_send_slot(queue);
    struct request *send = *request = &sender->requests[slot];
    send->end = sender;
    send->kind = REQUEST_SEND;
    send->size = extent.size;
    send->copied = copied || !extent.size;
    SHARED_SET(send->registration, held);
    send->sequence = queue_send(queue, &extent);
    if (copied)
        copies_entrust(sender->client, &extent, &queue->ring->sends[slot]);
    return true;
}

bool client_receive(struct end *receiver, const struct buffer *buffers, unsigned count,
                    struct request **request, struct error *error)
{
    struct extent extents[GROUP_MAX];
    *request = NULL;
    if (receiver->sends || count < 1 || count > GROUP_MAX)
        return failed(error, ERROR_USAGE,
                      "a receive takes a receiving connection and 1 to %d buffers", GROUP_MAX);
    if (!client_is_own(receiver->client, error) || !is_alive(receiver, error))
        return false;
    for (unsigned i = 0; i < count; i++) {
        size_t size = buffers[i].size < MESSAGE_MAX ? buffers[i].size : MESSAGE_MAX;
        if (!locate(&buffers[i], size, &extents[i], error))
            return false;
    }
    struct receive_request *receive = &receiver->receives[receiver->queue.posted % RECEIVE_SLOTS];
    if (receive->request.kind != REQUEST_FREE)
        return true;

    receive->request.end = receiver;
    receive->request.kind = REQUEST_RECEIVE;
    receive->request.count = (uint8_t)count;
    receive->copied = false;
    for (unsigned i = 0; i < count; i++) {
        receive->buffers[i].address = buffers[i].address;
        receive->buffers[i].capacity = extents[i].size;
        SHARED_SET(receive->buffers[i].registration, hold(&buffers[i]));
    }
    receive->request.sequence = queue_receive(&receiver->queue, extents, count);
    *request = &receive->request;
    return true;
}

bool client_flush(struct end *receiver, const struct buffer *buffers, unsigned count,
                  struct request **request, struct error *error)
{
    /* One read flushes them all, since they are on one GPU. */
    const struct buffer *last = NULL;
    struct extent extent;
    *request = NULL;
    if (!client_is_own(receiver->client, error))
        return false;
    for (unsigned i = 0; i < count; i++) {
        const struct client_region *region =
            buffers[i].size && buffers[i].registration ? buffers[i].registration->region : NULL;
        if (region && region->gpu)
            last = &buffers[i];
    }
    if (!last || receiver->sends || receiver->client->session.stages)
        return true;
    struct request *flush = &receiver->requests[receiver->queue.flushes % FLUSH_SLOTS];
    if (flush->kind != REQUEST_FREE)
        return failed(error, ERROR_USAGE, "more than %d flushes are unfinished", FLUSH_SLOTS);
    if (!locate(last, 1, &extent, error))
        return false;
    flush->end = receiver;
    flush->kind = REQUEST_FLUSH;
    SHARED_SET(flush->registration, hold(last));
    flush->sequence = queue_flush(&receiver->queue, extent.region, extent.offset);
    *request = flush;
    return true;
}

static uint32_t received_size(const struct receive_request *receive, unsigned index)
{
    const struct receive_slot *slot =
        queue_receive_slot(&receive->request.end->queue, receive->request.sequence);
    uint32_t size = SHARED_GET(slot->buffers[index].received);
    return size < receive->buffers[index].capacity ? size : receive->buffers[index].capacity;
}

static void copy_from_shadows(struct receive_request *receive)
{
    if (receive->copied)
        return;
    receive->copied = true;
    for (unsigned i = 0; i < receive->request.count; i++) {
        const struct registration *registration = receive->buffers[i].registration;
        const struct client_region *region = registration ? registration->region : NULL;
        uint8_t *address = receive->buffers[i].address;
        if (region && region->shadow)
            ordered_copy(address, region->shadow + ((uintptr_t)address - region->start),
                         received_size(receive, i));
    }
}

static void finish_receive(struct receive_request *receive, int *sizes)
{
    copy_from_shadows(receive);
    for (unsigned i = 0; i < receive->request.count; i++) {
        if (sizes)
            sizes[i] = (int)received_size(receive, i);
        let_go(&receive->buffers[i].registration);
    }
}

static inline bool daemon_is_done(const struct request *request)
{
    const struct end *end = request->end;
    if (request->kind == REQUEST_SEND) {
        unsigned slot = (unsigned)(request - end->requests);
        return (request->copied && queue_is_released(&end->queue, slot)) ||
               queue_is_sent(&end->queue, slot, request->sequence);
    }
    return request->kind == REQUEST_RECEIVE ? queue_is_received(&end->queue, request->sequence)
                                            : queue_is_flushed(&end->queue, request->sequence);
}

static uint32_t sent_size(const struct request *send)
{
    struct client *client = send->end->client;
    const struct send_slot *slot = &send->end->queue.ring->sends[send - send->end->requests];
    uint32_t left_out = SHARED_GET(slot->truncated);
    if (!left_out || left_out > send->size)
        return send->size;
    if (send->end->queue.ring->purpose != RING_SIGNALS && !client->has_truncated &&
        !atomic_exchange(&client->has_truncated, true) && client->session.options.warn) {
        struct error note;
        error_set(
            &note, ERROR_NONE,
            "a send of %u bytes was truncated to its receive of %u. NCCL 2.20 to 2.23 do that "
            "when only one rank has registered its buffer; otherwise the ranks' collectives "
            "or registrations do not match, and results will be wrong. `ferryctl stats` counts any "
            "more",
            send->size, send->size - left_out);
        client->session.options.warn(note.text);
    }
    return send->size - left_out;
}

/* The daemon flushes before it says that the sender has closed; an old one gives no code. A flush
 * that has waited out the deadline is seconds behind writes that cross PCIe in microseconds. */
static bool needs_no_answer(const struct request *request)
{
    uint32_t code = SHARED_GET(request->end->queue.ring->error_code);
    return request->kind == REQUEST_FLUSH &&
           (code == ERROR_PEER_CLOSED || code == ERROR_NO_RECOVERY || code == ERROR_NONE);
}

bool client_test(struct request *request, bool *done, int *sizes, struct error *error)
{
    struct end *end = request->end;
    *done = false;
    if (request->kind == REQUEST_FREE)
        return failed(error, ERROR_USAGE, "that request has finished already");
    if (!client_is_own(end->client, error))
        return false;
    if (request->cancelled)
        return explain_failure(end, error);
    if (!daemon_is_done(request)) {
        if (is_alive(end, error))
            return true;
        /* What was delivered counts, even if the failure was published right behind it. */
        if (!daemon_is_done(request) && !needs_no_answer(request))
            return false;
        SHARED_SET(end->queue.ring->failure_seen, 0);
    }
    if (request->kind == REQUEST_RECEIVE) {
        finish_receive((struct receive_request *)request, sizes);
    } else if (request->kind == REQUEST_SEND) {
        uint32_t size = sent_size(request);
        (request->copied ? queue_release_send_slot
                         : queue_free_send_slot)(&end->queue, (unsigned)(request - end->requests));
        if (sizes)
            *sizes = (int)size;
    }
    let_go(&request->registration);
    request->kind = REQUEST_FREE;
    *done = true;
    return true;
}

/* Returns true if the request was unfinished. */
static bool untie(struct request *request, struct registration **held,
                  const struct registration *registration)
{
    struct registration *named = SHARED_GET(*held);
    if (!named || (registration && named != registration))
        return false;
    bool unfinished = request->cancelled || !daemon_is_done(request);
    if (unfinished) {
        request->cancelled = true;
        if (!end_is_stopped(request->end))
            named->was_in_use = true;
    } else if (request->kind == REQUEST_RECEIVE) {
        /* It may yet be tested, and must then be whole. */
        copy_from_shadows((struct receive_request *)request);
    }
    let_go(held);
    return unfinished;
}

bool requests_untie(struct end *end, const struct registration *registration)
{
    bool unfinished = false;
    for (unsigned i = 0; i < (end->sends ? SEND_SLOTS : FLUSH_SLOTS); i++)
        unfinished |= untie(&end->requests[i], &end->requests[i].registration, registration);
    for (unsigned i = 0; end->receives && i < RECEIVE_SLOTS; i++) {
        struct receive_request *receive = &end->receives[i];
        for (unsigned at = 0; at < GROUP_MAX; at++)
            unfinished |=
                untie(&receive->request, &receive->buffers[at].registration, registration);
    }
    return unfinished;
}
