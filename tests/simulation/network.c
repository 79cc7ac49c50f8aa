#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "tests/simulation/network_objects.h"

/* An event that waits to be polled. */
struct notice {
    struct list in_queue;
    struct fabric_event event;
    char bytes[];
};

struct habits habits;

static struct sim_fabric *fabric_enter(struct fabric *fabric)
{
    process_may_be_interrupted();
    return SIM(fabric, fabric);
}

struct sim_queue *queue_enter(struct fabric_queue *queue)
{
    require(SIM(queue, queue)->owner == running,
            "a queue is used by a thread that does not own it");
    process_may_be_interrupted();
    return SIM(queue, queue);
}

struct sim_link *link_enter(struct fabric_link *link)
{
    require(!SIM(link, link)->closing, "a closed link is used");
    require(!SIM(link, link)->settling, "a link is used before it has settled");
    queue_enter(link->endpoint->queue);
    return SIM(link, link);
}

static bool refresh(struct fabric *fabric, struct nic_info *info)
{
    struct card *card = fabric_enter(fabric)->card;
    bool has_moved = card->has_moved;
    info->up = card_is_up(card);
    card->has_moved = false;
    return has_moved;
}

static void fabric_close(struct fabric *base)
{
    struct sim_fabric *fabric = SIM(fabric, base);
    require(!fabric->objects && !fabric->queues, "%s is closed with %u objects and %u queues open",
            fabric->card->info.name, fabric->objects, fabric->queues);
    fabric->card->fabric = NULL;
}

static struct fabric_domain *domain_open(struct fabric *base, const char *holder, struct error *why)
{
    struct sim_fabric *fabric = fabric_enter(base);
    if (fabric->card->most_domains && fabric->domains == fabric->card->most_domains) {
        error_set(why, ERROR_NIC, "%s has no more protection domains", fabric->card->info.name);
        ledger_explain(&fabric->ledger, why);
        return NULL;
    }
    struct sim_domain *domain = WORLD_NEW(struct sim_domain);
    domain->base.fabric = base;
    account_open(&domain->queue_pairs, &fabric->ledger, holder);
    fabric->domains++;
    fabric->objects++;
    return &domain->base;
}

static void domain_close(struct fabric_domain *base)
{
    struct sim_fabric *fabric = fabric_enter(base->fabric);
    struct sim_domain *domain = SIM(domain, base);
    require(list_is_empty(&domain->mrs) && !domain->endpoints, "a domain is closed while in use");
    account_close(&domain->queue_pairs);
    fabric->domains--;
    fabric->objects--;
}

static struct fabric_mr *mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                                 const struct fabric_memory *memory, struct error *why)
{
    struct sim_fabric *fabric = fabric_enter(domain->fabric);
    require(habits.like_tcp == (queue != NULL), "memory is registered on the wrong thread");
    if (memory->kind == FABRIC_MEMORY_CUDA && fabric->card->refuses_cuda_addresses) {
        error_set(why, ERROR_REGISTRATION, "cannot register GPU memory: Bad address");
        return NULL;
    }
    struct sim_mr *mr = WORLD_NEW(struct sim_mr);
    mr->queue = queue ? queue_enter(queue) : NULL;
    mr->base = (struct fabric_mr){.fabric = domain->fabric,
                                  .key = queue ? memory->proposed_key : pick(1, UINT32_MAX),
                                  .remote_base = queue ? 0 : (uintptr_t)memory->address};
    mr->domain = SIM(domain, domain);
    mr->memory = memory->address;
    mr->length = memory->length;
    list_append(&mr->domain->mrs, &mr->in_domain);
    fabric->objects++;
    return &mr->base;
}

static void mr_close(struct fabric_mr *base)
{
    struct sim_fabric *fabric = fabric_enter(base->fabric);
    struct sim_mr *mr = SIM(mr, base);
    require(list_is_linked(&mr->in_domain) && !mr->operations,
            "memory is deregistered twice, or while an operation uses it");
    list_remove(&mr->in_domain);
    fabric->objects--;
}

static struct fabric_queue *queue_open(struct fabric *fabric, struct error *why)
{
    (void)why;
    fabric_enter(fabric)->queues++;
    struct sim_queue *queue = WORLD_NEW(struct sim_queue);
    queue->base = (struct fabric_queue){.fabric = fabric,
                                        .wait_fd = habits.has_wait_fd ? file_new_event() : -1};
    queue->owner = running;
    return &queue->base;
}

static void free_notices(struct list *notices)
{
    while (!list_is_empty(notices))
        free(LIST_POP(notices, struct notice, in_queue));
}

static void queue_close(struct fabric_queue *base)
{
    struct sim_queue *queue = SIM(queue, base);
    require(!queue->endpoints, "a queue is closed before its endpoints");
    free_notices(&queue->notices);
    free_notices(&queue->polled);
    if (base->wait_fd >= 0)
        close(base->wait_fd);
    queue->owner = NULL;
    SIM(fabric, base->fabric)->queues--;
}

void queue_notify_of(struct sim_queue *queue, struct fabric_event event, const void *bytes)
{
    if (!queue->owner || queue->owner->process->dead)
        return;
    struct notice *notice = alloc_zeroed(1, sizeof *notice + (bytes ? event.length : 0));
    notice->event = event;
    if (bytes)
        notice->event.packet = notice->event.error = memcpy(notice->bytes, bytes, event.length);
    if (one_in(4))
        list_prepend(&queue->notices, &notice->in_queue);
    else
        list_append(&queue->notices, &notice->in_queue);
    if (queue->armed)
        file_signal(queue->base.wait_fd);
    queue->armed = false;
}

static unsigned queue_poll(struct fabric_queue *base, struct fabric_event *events,
                           unsigned capacity)
{
    struct sim_queue *queue = queue_enter(base);
    unsigned count = 0;
    free_notices(&queue->polled);
    for (; count < capacity && !list_is_empty(&queue->notices); count++) {
        struct notice *notice = LIST_POP(&queue->notices, struct notice, in_queue);
        list_append(&queue->polled, &notice->in_queue);
        events[count] = notice->event;
    }
    return count;
}

static bool queue_arm(struct fabric_queue *base)
{
    struct sim_queue *queue = queue_enter(base);
    if (base->wait_fd >= 0) {
        file_take_signal(base->wait_fd);
        queue->armed = true;
    }
    return list_is_empty(&queue->notices);
}

static struct fabric_endpoint *endpoint_open(struct fabric_queue *queue,
                                             struct fabric_domain *domain, struct error *why)
{
    (void)why;
    struct sim_endpoint *endpoint = WORLD_NEW(struct sim_endpoint);
    endpoint->base.queue = queue;
    endpoint->queue = queue_enter(queue);
    require(domain && domain->fabric == queue->fabric, "an endpoint has no domain on its NIC");
    endpoint->domain = SIM(domain, domain);
    endpoint->queue->endpoints++;
    endpoint->domain->endpoints++;
    SIM(fabric, queue->fabric)->objects++;
    return &endpoint->base;
}

static void break_with(struct sim_link *link, struct fabric_event event, const char *error)
{
    if (link->closed || link->broken || link->fabric->process->dead)
        return;
    trace("%s link %u breaks: %s", link->fabric->process->name, link->number, error);
    link->broken = true;
    event.kind = FABRIC_BROKEN;
    event.length = (uint32_t)strlen(error) + 1;
    event.context = link->options.context;
    queue_notify_of(link->endpoint->queue, event, error);
}

void link_break(struct sim_link *link, bool unreachable, const char *error)
{
    break_with(link, (struct fabric_event){.unreachable = unreachable}, error);
}

static void break_bystander(struct sim_link *link, const char *error)
{
    break_with(link, (struct fabric_event){.bystander = true}, error);
}

void route_break(struct sim_link *link, bool unreachable, const char *error)
{
    LIST_EACH (struct sim_link, other, &link->fabric->links, in_fabric)
        if (other == link || (link->route && other->route == link->route))
            link_break(other, unreachable, error);
}

static void endpoint_cancel(struct fabric_endpoint *base)
{
    struct sim_endpoint *endpoint = SIM(endpoint, base);
    queue_enter(base->queue);
    LIST_EACH (struct sim_link, link, &SIM(fabric, base->queue->fabric)->links, in_fabric)
        if (link->endpoint == endpoint)
            break_bystander(link, "the endpoint's operations were cancelled");
    endpoint->life++;
    transit_cancel(endpoint);
}

static void endpoint_close(struct fabric_endpoint *base)
{
    struct sim_endpoint *endpoint = SIM(endpoint, base);
    require(!endpoint->links, "an endpoint is closed before its links");
    endpoint_cancel(base);
    endpoint->queue->endpoints--;
    endpoint->domain->endpoints--;
    SIM(fabric, base->queue->fabric)->objects--;
}

static bool take_queue_pair(struct sim_fabric *fabric, struct sim_domain *domain, struct error *why)
{
    const struct card *card = fabric->card;
    if (!habits.like_tcp && !card_is_up(card))
        return failed(why, ERROR_PORT_DOWN, "%s: the port is down", card->info.name);
    if (world.now >= card->short_until && account_take(&domain->queue_pairs, card->most_links))
        return true;
    error_set(why, ERROR_NIC, "%s has no more queue pairs", card->info.name);
    ledger_explain(&fabric->ledger, why);
    return false;
}

static void settle(struct sim_link *link)
{
    link->settling = false;
    if (habits.settles_later)
        queue_notify_of(
            link->endpoint->queue,
            (struct fabric_event){.kind = FABRIC_SETTLED, .context = link->options.context}, NULL);
}

static void run_command(struct sim_link *link, void (*finish)(struct task *task))
{
    link->settling = true;
    task_init(&link->command, running->process, finish);
    if (habits.settles_later)
        timer_set(&link->command.timer, world.now + pick_scale(MICROSECOND, 2 * MILLISECOND));
    else
        finish(&link->command);
}

static void finish_opening(struct task *task)
{
    struct sim_link *link = CONTAINER_OF(task, struct sim_link, command);
    link->local->length = sizeof(void *);
    memcpy(link->local->bytes, &link, sizeof(void *));
    settle(link);
}

static struct fabric_link *link_open(struct fabric_endpoint *endpoint,
                                     const struct fabric_link_options *options,
                                     struct fabric_address *local, struct error *why)
{
    static unsigned last_number;
    struct sim_fabric *fabric = SIM(fabric, queue_enter(endpoint->queue)->base.fabric);
    if (!take_queue_pair(fabric, SIM(endpoint, endpoint)->domain, why))
        return NULL;
    struct sim_link *link = WORLD_NEW(struct sim_link);
    *link = (struct sim_link){.base.endpoint = endpoint,
                              .fabric = fabric,
                              .endpoint = SIM(endpoint, endpoint),
                              .options = *options,
                              .number = ++last_number,
                              .life = SIM(endpoint, endpoint)->life};
    list_append(&fabric->links, &link->in_fabric);
    link->endpoint->links++;
    fabric->objects++;
    link->local = local;
    if (options->with_board && options->role == FABRIC_WRITER)
        link->base.board = link->board = world_alloc(FABRIC_BOARD_SIZE);
    run_command(link, finish_opening);
    return &link->base;
}

static struct sim_route *find_route(const struct sim_link *link)
{
    LIST_EACH (struct sim_link, other, &link->fabric->links, in_fabric)
        if (habits.like_tcp && other->route && other->endpoint == link->endpoint &&
            other->life == link->life && other->remote->endpoint == link->remote->endpoint &&
            other->remote->life == link->remote->life)
            return other->route;
    return WORLD_NEW(struct sim_route);
}

static void finish_connecting(struct task *task)
{
    settle(CONTAINER_OF(task, struct sim_link, command));
}

static bool link_connect(struct fabric_link *base, const struct fabric_address *remote,
                         struct error *why)
{
    struct sim_link *link = link_enter(base);
    if (link->life != link->endpoint->life)
        return failed(why, ERROR_NIC,
                      "the link's endpoint was cancelled while it was being set up");
    memcpy(&link->remote, remote->bytes, sizeof(void *));
    require(link->remote->options.role != link->options.role, "a link's ends have one role");
    require(link->remote->options.with_board == link->options.with_board,
            "only one of a link's ends has a board");
    link->route = find_route(link);
    link->route->links++;
    base->route = &link->route->base;
    trace("%s link %u on %s connects to link %u", running->process->name, link->number,
          link->fabric->card->info.name, link->remote->number);
    run_command(link, finish_connecting);
    return true;
}

static void fence_targets(struct sim_link *link)
{
    link->fenced = true;
    LIST_EACH (struct sim_link, other, &link->fabric->links, in_fabric) {
        if (habits.like_tcp && other->endpoint == link->endpoint &&
            other->options.role == FABRIC_TARGET) {
            other->fenced = true;
            break_bystander(other, "the endpoint was closed to stop another connection's writes");
        }
    }
}

static void finish_closing(struct task *task)
{
    struct sim_link *link = CONTAINER_OF(task, struct sim_link, command);
    trace("%s link %u closes%s", running->process->name, link->number,
          link->fences ? " and fences" : "");
    link->closed = true;
    if (link->fences && link->options.role == FABRIC_TARGET && !link->fenced)
        fence_targets(link);
    if (!habits.like_tcp)
        transit_cancel(link);
    if (link->route)
        link->route->links--;
    account_return(&link->endpoint->domain->queue_pairs);
    link->endpoint->links--;
    link->fabric->objects--;
    settle(link);
}

static void link_close(struct fabric_link *base, bool fence)
{
    struct sim_link *link = link_enter(base);
    link->closing = true;
    link->fences = fence;
    list_remove(&link->in_fabric);
    LIST_EACH (struct notice, notice, &link->endpoint->queue->notices, in_queue) {
        if (notice->event.kind == FABRIC_BROKEN && notice->event.context == link->options.context) {
            list_remove(&notice->in_queue);
            free(notice);
        }
    }
    run_command(link, finish_closing);
}

static const struct fabric_ops ops = {
    .refresh = refresh,
    .close = fabric_close,
    .domain_open = domain_open,
    .domain_close = domain_close,
    .mr_open = mr_open,
    .mr_close = mr_close,
    .queue_open = queue_open,
    .queue_close = queue_close,
    .submit = transit_submit,
    .poll = queue_poll,
    .arm = queue_arm,
    .endpoint_open = endpoint_open,
    .endpoint_cancel = endpoint_cancel,
    .endpoint_close = endpoint_close,
    .link_open = link_open,
    .link_connect = link_connect,
    .link_close = link_close,
    .send = transit_send,
    .write = transit_write,
    .write_board = transit_write_board,
    .flush = transit_flush,
};

struct fabric *card_open(struct card *card)
{
    struct sim_fabric *fabric = WORLD_NEW(struct sim_fabric);
    fabric->base =
        (struct fabric){.ops = &ops,
                        .traits = {.backend = "simulation",
                                   .order = habits.order,
                                   .cpu_bound = habits.like_tcp,
                                   .registers_on_worker = habits.like_tcp,
                                   .settles_later = habits.settles_later,
                                   .long_packets = habits.like_tcp && habits.tells_lengths,
                                   .tells_lengths = habits.tells_lengths,
                                   .has_boards = habits.has_boards,
                                   .max_write = habits.max_write},
                        .event_fd = -1};
    fabric->card = card;
    fabric->process = running->process;
    return card->fabric = &fabric->base;
}

void card_abandon(struct card *card)
{
    if (card->fabric)
        transit_cancel(SIM(fabric, card->fabric));
    card->fabric = NULL;
}

bool card_break_a_link(struct card *card)
{
    struct sim_link *chosen = NULL;
    unsigned seen = 0;
    if (card->fabric)
        LIST_EACH (struct sim_link, link, &SIM(fabric, card->fabric)->links, in_fabric)
            if (one_in(++seen))
                chosen = link;
    if (chosen)
        route_break(chosen, one_in(2), "the link failed");
    return chosen;
}

unsigned card_objects(const struct card *card)
{
    return card->fabric ? SIM(fabric, card->fabric)->objects : 0;
}
