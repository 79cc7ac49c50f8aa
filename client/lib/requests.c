/* The data path: posting and testing. */
#include <string.h>

#include "client/lib/state.h"
#include "proto/ordered_copy.h"

static bool is_staged(const struct region *region)
{
    return region->gpu && region->device->info.gpu_way == FERRY__GPU_WAY__GPU_WAY_STAGED;
}

/* An empty buffer names no memory, whatever registration comes with it. */
static inline bool locate(const struct buffer *buffer, size_t size, struct extent *extent,
                          struct error *error)
{
    const struct region *region =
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
    atomic_fetch_add_explicit(&buffer->registration->pending, 1, memory_order_relaxed);
    return buffer->registration;
}

static inline void let_go(struct registration **registration)
{
    if (*registration)
        atomic_fetch_sub_explicit(&(*registration)->pending, 1, memory_order_release);
    SHARED_SET(*registration, NULL);
}

static inline bool is_alive(const struct end *end, struct error *error)
{
    return !SHARED_GET(end->queue.ring->failure) || end_check(end, error);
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
    if (!is_alive(sender, error) || !locate(message, message->size, &extent, error))
        return false;
    if (!queue_can_send(queue))
        return true;
    if (extent.size && message->registration->region->shadow)
        memcpy(message->registration->region->shadow + extent.offset, message->address,
               extent.size);

    struct request *send = *request = &sender->requests[queue_next_send_slot(queue)];
    send->end = sender;
    send->kind = REQUEST_SEND;
    send->size = extent.size;
    SHARED_SET(send->registration, hold(message));
    send->sequence = queue_send(queue, &extent);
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
    if (!is_alive(receiver, error))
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
    for (unsigned i = 0; i < count; i++) {
        const struct region *region =
            buffers[i].size && buffers[i].registration ? buffers[i].registration->region : NULL;
        if (region && region->gpu && !is_staged(region))
            last = &buffers[i];
    }
    if (!last || receiver->sends)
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
        const struct region *region = registration ? registration->region : NULL;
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
    if (request->kind == REQUEST_SEND)
        return queue_is_sent(&end->queue, (unsigned)(request - end->requests), request->sequence);
    return request->kind == REQUEST_RECEIVE ? queue_is_received(&end->queue, request->sequence)
                                            : queue_is_flushed(&end->queue, request->sequence);
}

bool client_test(struct request *request, bool *done, int *sizes, struct error *error)
{
    struct end *end = request->end;
    *done = false;
    if (request->kind == REQUEST_FREE)
        return failed(error, ERROR_USAGE, "that request has finished already");
    if (!daemon_is_done(request)) {
        if (is_alive(end, error))
            return true;
        /* What was delivered counts, even if the failure was published right behind it. By then
         * the NIC's queues have been closed, so a flush has nothing left to wait for. */
        if (!daemon_is_done(request) && request->kind != REQUEST_FLUSH)
            return false;
    }
    if (request->kind == REQUEST_RECEIVE) {
        finish_receive((struct receive_request *)request, sizes);
    } else if (request->kind == REQUEST_SEND) {
        queue_free_send_slot(&end->queue, (unsigned)(request - end->requests));
        if (sizes)
            *sizes = (int)request->size;
    }
    let_go(&request->registration);
    request->kind = REQUEST_FREE;
    *done = true;
    return true;
}

static bool names(struct registration *const *held, const struct registration *registration)
{
    const struct registration *named = SHARED_GET(*held);
    return named && (!registration || named == registration);
}

static bool release_receive(struct receive_request *receive,
                            const struct registration *registration)
{
    bool unfinished = false;
    for (unsigned i = 0; i < GROUP_MAX; i++) {
        if (!names(&receive->buffers[i].registration, registration))
            continue;
        /* It may yet be tested, and must then be whole. */
        if (!daemon_is_done(&receive->request))
            unfinished = true;
        else
            copy_from_shadows(receive);
        if (!unfinished || !registration)
            let_go(&receive->buffers[i].registration);
    }
    return unfinished;
}

bool requests_release(struct end *end, const struct registration *registration)
{
    bool unfinished = false;
    for (unsigned i = 0; i < (end->sends ? SEND_SLOTS : FLUSH_SLOTS); i++) {
        struct request *request = &end->requests[i];
        if (!names(&request->registration, registration))
            continue;
        if (registration && !daemon_is_done(request))
            unfinished = true;
        else
            let_go(&request->registration);
    }
    for (unsigned i = 0; end->receives && i < RECEIVE_SLOTS; i++)
        unfinished |= release_receive(&end->receives[i], registration);
    return unfinished;
}
