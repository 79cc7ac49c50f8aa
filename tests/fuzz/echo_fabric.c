#include "tests/fuzz/echo_fabric.h"

#include <string.h>

#include "common/list.h"
#include "daemon/base/alloc.h"
#include "tests/fuzz/input.h"

struct arrival {
    struct list in_queue;
    struct fabric_event event;
    uint8_t packet[];
};

struct queue {
    struct fabric_queue base;
    struct list waiting, polled;
};

struct link {
    struct fabric_link base;
    struct fabric_route route;
    struct list in_all;
    uint64_t number, remote;
    _Alignas(uint64_t) uint8_t board[FABRIC_BOARD_SIZE];
};

struct mr {
    struct fabric_mr base;
    struct list in_all;
    struct fabric_memory memory;
};

static struct {
    struct list links, mrs;
    uint64_t last_link;
    unsigned open;
    bool mute;
} all;

void echo_set_mute(bool mute)
{
    all.mute = mute;
}

void echo_reset(void)
{
    REQUIRE(!all.open);
    all.last_link = 0;
    all.mute = false;
}

void echo_inject(struct fabric_queue *queue, const struct fabric_event *event)
{
    size_t size = event->kind == FABRIC_PACKET ? event->length : 0;
    struct arrival *arrival = alloc_zeroed(1, sizeof *arrival + size);
    arrival->event = *event;
    if (size)
        arrival->event.packet = memcpy(arrival->packet, event->packet, size);
    list_append(&((struct queue *)queue)->waiting, &arrival->in_queue);
}

static void *open_copy(const void *object, size_t size)
{
    all.open++;
    return alloc_copy(object, size);
}

static void close_object(void *object)
{
    all.open--;
    free(object);
}

static bool refresh(struct fabric *fabric, struct nic_info *info)
{
    (void)fabric, (void)info;
    return false;
}

static struct fabric_domain *domain_open(struct fabric *fabric, const char *holder,
                                         struct error *why)
{
    (void)holder, (void)why;
    return open_copy(&(struct fabric_domain){fabric}, sizeof(struct fabric_domain));
}

static void domain_close(struct fabric_domain *domain)
{
    close_object(domain);
}

static struct fabric_mr *mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                                 const struct fabric_memory *memory, struct error *why)
{
    (void)queue, (void)why;
    struct mr shape = {.base = {.fabric = domain->fabric, .key = memory->proposed_key},
                       .memory = *memory};
    struct mr *mr = open_copy(&shape, sizeof shape);
    list_append(&all.mrs, &mr->in_all);
    return &mr->base;
}

static void mr_close(struct fabric_mr *mr)
{
    list_remove(&((struct mr *)mr)->in_all);
    close_object(mr);
}

static struct fabric_queue *queue_open(struct fabric *fabric, struct error *why)
{
    (void)why;
    return open_copy(&(struct queue){.base = {.fabric = fabric, .wait_fd = -1}},
                     sizeof(struct queue));
}

static void free_arrivals(struct list *arrivals)
{
    while (!list_is_empty(arrivals))
        free(LIST_POP(arrivals, struct arrival, in_queue));
}

static void queue_close(struct fabric_queue *queue)
{
    free_arrivals(&((struct queue *)queue)->waiting);
    free_arrivals(&((struct queue *)queue)->polled);
    close_object(queue);
}

static void submit(struct fabric_queue *queue)
{
    (void)queue;
}

static unsigned poll_queue(struct fabric_queue *base, struct fabric_event *events,
                           unsigned capacity)
{
    struct queue *queue = (struct queue *)base;
    unsigned count = 0;
    free_arrivals(&queue->polled);
    while (count < capacity && !list_is_empty(&queue->waiting)) {
        struct arrival *arrival = LIST_POP(&queue->waiting, struct arrival, in_queue);
        list_append(&queue->polled, &arrival->in_queue);
        events[count++] = arrival->event;
    }
    return count;
}

static bool arm(struct fabric_queue *queue)
{
    return list_is_empty(&((struct queue *)queue)->waiting);
}

static struct fabric_endpoint *endpoint_open(struct fabric_queue *queue,
                                             struct fabric_domain *domain, struct error *why)
{
    (void)domain, (void)why;
    return open_copy(&(struct fabric_endpoint){queue}, sizeof(struct fabric_endpoint));
}

static void endpoint_cancel(struct fabric_endpoint *endpoint)
{
    (void)endpoint;
}

static void endpoint_close(struct fabric_endpoint *endpoint)
{
    close_object(endpoint);
}

static struct fabric_link *link_open(struct fabric_endpoint *endpoint,
                                     const struct fabric_link_options *options,
                                     struct fabric_address *local, struct error *why)
{
    (void)why;
    struct link shape = {.base.endpoint = endpoint, .number = ++all.last_link};
    struct link *link = open_copy(&shape, sizeof shape);
    if (options->with_board && options->role == FABRIC_WRITER)
        link->base.board = link->board;
    list_append(&all.links, &link->in_all);
    local->length = sizeof link->number;
    memcpy(local->bytes, &link->number, local->length);
    return &link->base;
}

static bool link_connect(struct fabric_link *base, const struct fabric_address *remote,
                         struct error *why)
{
    struct link *link = (struct link *)base;
    REQUIRE(remote->length <= sizeof remote->bytes);
    if (remote->length < sizeof link->remote)
        return failed(why, ERROR_SYSTEM, "the address is too short");
    memcpy(&link->remote, remote->bytes, sizeof link->remote);
    base->route = &link->route;
    return true;
}

static void link_close(struct fabric_link *link, bool fence)
{
    (void)fence;
    list_remove(&((struct link *)link)->in_all);
    close_object(link);
}

static struct link *far_link(const struct fabric_link *from)
{
    LIST_EACH (struct link, link, &all.links, in_all)
        if (link->number == ((const struct link *)from)->remote && !all.mute)
            return link;
    return NULL;
}

static struct fabric_queue *far_queue(const struct fabric_link *from)
{
    const struct link *far = far_link(from);
    return far ? far->base.endpoint->queue : NULL;
}

static enum fabric_post write_board(struct fabric_link *link, uint32_t offset, const void *bytes,
                                    uint32_t length)
{
    struct link *far = far_link(link);
    REQUIRE(offset + length <= FABRIC_BOARD_SIZE);
    if (far)
        memcpy(far->board + offset, bytes, length);
    return FABRIC_POSTED;
}

static enum fabric_post send_packet(struct fabric_link *link, const void *packet, uint32_t length)
{
    struct fabric_queue *far = far_queue(link);
    REQUIRE(length <= FABRIC_PACKET_MAX);
    if (far)
        echo_inject(
            far, &(struct fabric_event){.kind = FABRIC_PACKET, .packet = packet, .length = length});
    return FABRIC_POSTED;
}

/* NULL if the range is not within it. */
static uint8_t *locate(const struct fabric_mr *mr, uint64_t offset, uint64_t length)
{
    const struct fabric_memory *memory = &((const struct mr *)mr)->memory;
    return offset <= memory->length && length <= memory->length - offset
               ? (uint8_t *)memory->address + offset
               : NULL;
}

static enum fabric_post flush(struct fabric_link *link, struct fabric_mr *mr, uint64_t offset,
                              void *context)
{
    REQUIRE(locate(mr, offset, 1));
    echo_inject(link->endpoint->queue,
                &(struct fabric_event){.kind = FABRIC_DONE, .context = context});
    return FABRIC_POSTED;
}

static enum fabric_post write_remote(struct fabric_link *link, const struct fabric_write *write)
{
    const uint8_t *from = locate(write->mr, write->offset, write->length);
    struct fabric_queue *far = far_queue(link);
    REQUIRE(from && write->length && write->length <= echo_fabric.traits.max_write);
    LIST_EACH (struct mr, mr, &all.mrs, in_all) {
        uint8_t *to = locate(&mr->base, write->remote_address, write->length);
        if (!far || !to || mr->base.key != write->remote_key)
            continue;
        memmove(to, from, write->length);
        echo_inject(far, &(struct fabric_event){.kind = FABRIC_REMOTE_WRITE,
                                                .immediate = write->immediate,
                                                .length = write->length});
        break;
    }
    return flush(link, write->mr, write->offset, write->context);
}

static const struct fabric_ops ops = {
    .refresh = refresh,
    .domain_open = domain_open,
    .domain_close = domain_close,
    .mr_open = mr_open,
    .mr_close = mr_close,
    .queue_open = queue_open,
    .queue_close = queue_close,
    .submit = submit,
    .poll = poll_queue,
    .arm = arm,
    .endpoint_open = endpoint_open,
    .endpoint_cancel = endpoint_cancel,
    .endpoint_close = endpoint_close,
    .link_open = link_open,
    .link_connect = link_connect,
    .link_close = link_close,
    .send = send_packet,
    .write = write_remote,
    .write_board = write_board,
    .flush = flush,
};

struct fabric echo_fabric = {
    .ops = &ops,
    .traits = {.backend = KNOWN_BACKEND, .order = ORDER_LL, .cpu_bound = true, .max_write = 8192},
    .event_fd = -1,
};
