#include "daemon/engine/lodger.h"

#include <string.h>

#include "daemon/engine/chunk.h"
#include "daemon/engine/flow.h"

enum {
    /* Cancelling disturbs the tenant's other connections, so writes first get time to finish. */
    DRAIN_GRACE_TICKS = 2,
    /* When no call waits. */
    RECLAIM_GRACE_TICKS = TICKS_PER_STALL,
};

/* Waits for the users of a view, or for a connection's lingering writes. `call` may be NULL. */
struct drain {
    struct message message;
    struct list in_worker;
    struct call *call;
    struct lodger *lodger;
    struct view *view;
    uint64_t connection;
    unsigned ticks;
};

/* A receive is known only to its home worker, but its writes may land on any. So no worker closes
 * its registrations until all have drained. The last of them frees this. */
struct retirement {
    struct tenant *tenant;
    atomic_uint draining;
    /* By worker; NULL where it had no view. */
    struct drain *drains[];
};

struct tenant *tenant_new(const struct engine *engine)
{
    size_t head = sizeof(struct tenant) + CACHE_LINE;
    char *block = alloc_zeroed(1, head + engine->options.worker_count * sizeof(struct lodger));
    struct tenant *tenant = (void *)block;
    tenant->weight = 1;
    tenant->max_message = MESSAGE_MAX;
    tenant->lodgers = (void *)(block + head - (uintptr_t)(block + head) % CACHE_LINE);
    return tenant;
}

void tenant_free(struct tenant *tenant)
{
    free(tenant);
}

struct fabric_endpoint *port_take(struct worker *worker, struct tenant *tenant, unsigned nic,
                                  struct error *why)
{
    struct port *port = &lodger_of(worker, tenant)->ports[nic];
    if (!port->endpoint) {
        struct fabric_queue *queue = worker_queue(worker, nic, why);
        if (queue)
            port->endpoint = queue->fabric->ops->endpoint_open(queue, tenant->domains[nic], why);
        if (!port->endpoint)
            return NULL;
        worker->nics[nic].endpoints++;
        list_ensure(&worker->polled_nics, &worker->nics[nic].in_polled);
    }
    port->links++;
    return port->endpoint;
}

void port_give_back(struct worker *worker, struct tenant *tenant, unsigned nic)
{
    struct port *port = &lodger_of(worker, tenant)->ports[nic];
    if (--port->links)
        return;
    port->endpoint->queue->fabric->ops->endpoint_close(port->endpoint);
    port->endpoint = NULL;
    worker->nics[nic].endpoints--;
}

static struct fabric_mr *find_mr(struct call *call, unsigned nic)
{
    const struct tenant *tenant = call->subject;
    struct fabric *fabric = call->worker->engine->options.fabrics[nic];
    if (!fabric->traits.registers_on_worker || !region_is_on_nics(call->region))
        return call->region->mrs[nic];
    struct fabric_queue *queue = worker_queue(call->worker, nic, &call->why);
    return queue ? fabric->ops->mr_open(tenant->domains[nic], queue, &call->region->memory,
                                        &call->why)
                 : NULL;
}

static void share(struct call *call)
{
    struct lodger *lodger = lodger_of(call->worker, call->subject);
    const struct region *region = call->region;
    struct view *view = map_get(&lodger->views, region->id);
    if (!view) {
        view = alloc_zeroed(1, sizeof *view + region->nic_count * sizeof(struct fabric_mr *));
        view->region = region;
        map_put(&lodger->views, region->id, view);
    }
    for (unsigned nic = 0; nic < region->nic_count; nic++)
        if (call->number >> nic & 1 && !view->mrs[nic])
            view->mrs[nic] = find_mr(call, nic);
    call_finish(call);
}

static void free_view(struct view *view)
{
    for (unsigned nic = 0; nic < view->region->nic_count; nic++)
        if (view->mrs[nic] && view->mrs[nic]->fabric->traits.registers_on_worker)
            view->mrs[nic]->fabric->ops->mr_close(view->mrs[nic]);
    free(view);
}

static const struct chunk *lingering_chunk(const struct drain *drain, bool cancellable)
{
    LIST_EACH (struct chunk, chunk, &drain->lodger->lingering_chunks, in_list)
        if ((drain->view ? chunk->view == drain->view : chunk->connection == drain->connection) &&
            !(cancellable && chunk->cancelled))
            return chunk;
    return NULL;
}

static void finish_drain(struct message *message)
{
    struct drain *drain = CONTAINER_OF(message, struct drain, message);
    if (drain->view)
        free_view(drain->view);
    if (drain->call)
        call_finish(drain->call);
    free(drain);
}

static void note_drained(struct worker *worker, struct retirement *retirement, struct drain *drain)
{
    retirement->drains[worker->index] = drain;
    if (--retirement->draining)
        return;
    for (unsigned i = 0; i < worker->engine->options.worker_count; i++)
        if (retirement->drains[i])
            mailbox_post(&worker->engine->workers[i]->mailbox, &retirement->drains[i]->message,
                         finish_drain);
    free(retirement);
}

void drains_check(struct worker *worker)
{
    LIST_EACH (struct drain, drain, &worker->drains, in_worker) {
        if (drain->view ? drain->view->users > 0 : lingering_chunk(drain, false) != NULL)
            continue;
        list_remove(&drain->in_worker);
        if (drain->view)
            note_drained(worker, drain->call->subject, drain);
        else
            finish_drain(&drain->message);
    }
}

static void cancel_writes(struct lodger *lodger, unsigned nic)
{
    struct fabric_endpoint *endpoint = lodger->ports[nic].endpoint;
    if (endpoint)
        endpoint->queue->fabric->ops->endpoint_cancel(endpoint);
    LIST_EACH (struct chunk, chunk, &lodger->lingering_chunks, in_list)
        chunk->cancelled |= chunk->nic == nic;
}

void drains_tick(struct worker *worker)
{
    drains_check(worker);
    LIST_EACH (struct drain, drain, &worker->drains, in_worker) {
        const struct chunk *chunk;
        if (++drain->ticks >= (drain->call ? DRAIN_GRACE_TICKS : RECLAIM_GRACE_TICKS))
            while ((chunk = lingering_chunk(drain, true)))
                cancel_writes(drain->lodger, chunk->nic);
    }
}

void drains_reclaim(struct worker *worker, struct lodger *lodger, uint64_t connection)
{
    struct drain *drain = NEW(struct drain);
    drain->lodger = lodger;
    drain->connection = connection;
    list_append(&worker->drains, &drain->in_worker);
}

static void start_drain(struct call *call, struct lodger *lodger, struct view *view)
{
    struct drain *drain = NEW(struct drain);
    drain->call = call;
    drain->lodger = lodger;
    drain->view = view;
    drain->connection = call->number;
    list_append(&call->worker->drains, &drain->in_worker);
    drains_check(call->worker);
}

static void retire(struct call *call)
{
    struct retirement *retirement = call->subject;
    struct lodger *lodger = lodger_of(call->worker, retirement->tenant);
    struct view *view = map_get(&lodger->views, call->number);
    if (!view) {
        note_drained(call->worker, retirement, NULL);
        call_finish(call);
        return;
    }
    map_remove(&lodger->views, call->number);
    if (view->users)
        LIST_EACH (struct flow, flow, &lodger->flows, in_lodger)
            if (flow->ops->uses(flow, view))
                circuit_fail(call->worker, flow->circuit, FAILURE_USAGE,
                             "a buffer was deregistered while a request used it");
    start_drain(call, lodger, view);
}

static void drain_connection(struct call *call)
{
    start_drain(call, lodger_of(call->worker, call->subject), NULL);
}

static void call_all(struct engine *engine, const struct call *call, struct calls *calls)
{
    for (unsigned worker = 0; worker < engine->options.worker_count; worker++)
        call_worker(engine, worker, call, calls);
}

void engine_share_region(struct engine *engine, struct tenant *tenant, const struct region *region,
                         uint64_t nics, struct calls *calls)
{
    call_all(engine,
             &(struct call){.handle = share, .subject = tenant, .region = region, .number = nics},
             calls);
}

void engine_retire_region(struct engine *engine, struct tenant *tenant, uint32_t id,
                          struct calls *calls)
{
    unsigned workers = engine->options.worker_count;
    struct retirement *retirement =
        alloc_zeroed(1, sizeof *retirement + workers * sizeof(struct drain *));
    retirement->tenant = tenant;
    retirement->draining = workers;
    call_all(engine, &(struct call){.handle = retire, .subject = retirement, .number = id}, calls);
}

void engine_drain_connection(struct engine *engine, struct tenant *tenant, uint64_t connection,
                             struct calls *calls)
{
    call_all(engine,
             &(struct call){.handle = drain_connection, .subject = tenant, .number = connection},
             calls);
}
