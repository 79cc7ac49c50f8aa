/* A link's life: the steps on its worker, and the commands between them. */
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    SERVICE_LEVEL_MAX = 15
};

/* The links that wait to connect to one GID. They take turns, so that a neighbour that does not
 * answer ARP costs one thread one wait, however many they are. */
struct neighbour {
    struct verbs_command command;
    struct list in_port;
    struct verbs_port *port;
    struct ip_address gid;
    struct list links;
};

static struct verbs_link *link_of_command(struct verbs_command *command)
{
    return CONTAINER_OF(command, struct verbs_link, command);
}

static void begin_command(struct verbs_link *link, void (*run)(struct verbs_command *))
{
    link->in_command = true;
    verbs_command_submit(&link->command, run);
}

/* Gives the link back to its worker, which goes on with `then`. */
static void reply(struct verbs_link *link, void (*then)(struct message *))
{
    mailbox_post(&link->endpoint->queue->mailbox, &link->reply, then);
}

static struct verbs_link *take_back(struct message *message)
{
    struct verbs_link *link = CONTAINER_OF(message, struct verbs_link, reply);
    link->in_command = false;
    return link;
}

static void settle(struct verbs_link *link, const char *error)
{
    backlog_add(&link->endpoint->queue->backlog,
                (struct fabric_event){.kind = FABRIC_SETTLED,
                                      .context = link->health.context,
                                      .failed = *error,
                                      .error = error});
}

static void go_on_closing(struct verbs_link *link);

static void finish_closing(struct message *message)
{
    struct verbs_link *link = take_back(message), *parent = link->parent;
    /* Some drivers leave its completions in the queue, pointing to its requests. */
    verbs_drain_completions(link->endpoint->queue);
    verbs_requests_cancel(&link->posted);
    if (parent) {
        parent->loopback = NULL;
        go_on_closing(parent);
    } else {
        list_remove(&link->in_endpoint);
        link->endpoint->link_count--;
        settle(link, "");
    }
    free(link);
}

static void destroy(struct verbs_command *command)
{
    struct verbs_link *link = link_of_command(command);
    verbs_qp_destroy(link);
    if (link->base.pushes_writes && link->connected)
        verbs_push_writes(link);
    reply(link, finish_closing);
}

/* Others discard its completions as they destroy it, and with them the shared receives that those
 * would have returned. So these are taken first, once the NIC has said that they are the last. */
static void drain(struct message *message)
{
    struct verbs_link *link = take_back(message);
    verbs_drain_completions(link->endpoint->queue);
    begin_command(link, destroy);
}

static void stop(struct verbs_command *command)
{
    struct verbs_link *link = link_of_command(command);
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    if (!link->endpoint->cq->context->dead &&
        ibv_modify_qp(link->qp, &attributes, IBV_QP_STATE) == 0)
        verbs_device_await_flush(link->endpoint->queue->port->device, link);
    reply(link, drain);
}

static void abandon(struct verbs_link *link)
{
    link->closing = link->health.broken = true;
    list_remove(&link->in_busy);
    verbs_requests_cancel(&link->waiting);
}

static void go_on_closing(struct verbs_link *link)
{
    if (link->loopback) {
        link = link->loopback;
        abandon(link);
    }
    if (!link->in_command)
        begin_command(link, link->connected && !link->parent ? stop : destroy);
}

/* Destroying the queue pair is always a fence, and disturbs no other link. */
void verbs_link_close(struct fabric_link *base, bool fence)
{
    struct verbs_link *link = VERBS_LINK(base);
    (void)fence;
    backlog_withdraw(&link->endpoint->queue->backlog, &link->health);
    abandon(link);
    go_on_closing(link);
}

static void finish_opening(struct message *message)
{
    struct verbs_link *link = take_back(message);
    struct verbs_endpoint *endpoint = link->endpoint;
    verbs_endpoint_add_blocks(endpoint, &link->new_blocks);
    if (!*link->why.text) {
        endpoint->queue->polled = endpoint->cq->verbs;
        link->qp_number = link->own.qp_number;
        link->base.board = link->board ? link->board->addr : NULL;
        verbs_write_address(link);
    }
    settle(link, link->why.text);
}

static void create(struct verbs_command *command)
{
    struct verbs_link *link = link_of_command(command);
    struct verbs_endpoint *endpoint = link->endpoint;
    if (verbs_cq_create(endpoint->cq, endpoint->queue, &link->why) &&
        verbs_endpoint_create(endpoint, link->blocks_wanted, &link->new_blocks, &link->why) &&
        verbs_domain_restore(endpoint->domain, &link->why))
        verbs_qp_create(link);
    reply(link, finish_opening);
}

static struct verbs_link *link_new(struct verbs_endpoint *endpoint, const struct verbs_path *path)
{
    struct verbs_link *link = NEW(struct verbs_link);
    link->base.endpoint = &endpoint->base;
    link->endpoint = endpoint;
    link->path = *path;
    link->service_level = endpoint->queue->port->service_level;
    link->traffic_class = endpoint->queue->port->traffic_class;
    return link;
}

static bool may_open(const struct verbs_endpoint *endpoint, const struct verbs_path *path,
                     int traffic_class, struct error *why)
{
    const struct verbs_port *port = endpoint->queue->port;
    int most = port->kind == NIC_INFINIBAND ? SERVICE_LEVEL_MAX : UINT8_MAX;
    if (endpoint->cq->context->dead)
        return failed(why, ERROR_NIC, "%s: the NIC is being reset", port->name);
    if (!path->up)
        return failed(why, ERROR_PORT_DOWN, "%s: the port is down, or has lost its address",
                      port->name);
    return traffic_class <= most ||
           failed(why, ERROR_NIC, "the communicator's traffic class is %d, and %s takes 0 to %d",
                  traffic_class, nic_kind_name(port->kind), most);
}

struct fabric_link *verbs_link_open(struct fabric_endpoint *base,
                                    const struct fabric_link_options *options,
                                    struct fabric_address *local, struct error *why)
{
    struct verbs_endpoint *endpoint = VERBS_ENDPOINT(base);
    struct verbs_port *port = endpoint->queue->port;
    struct verbs_path path = verbs_port_path(port);
    if (!may_open(endpoint, &path, options->traffic_class, why))
        return NULL;
    port->used = true;
    struct verbs_link *link = link_new(endpoint, &path);
    link->health.context = options->context;
    link->role = options->role;
    link->legacy = options->legacy;
    link->with_board = options->with_board;
    link->local = local;
    /* NCCL's value is a service level on InfiniBand, and a traffic class on RoCE. */
    if (options->traffic_class >= 0)
        *(port->kind == NIC_INFINIBAND ? &link->service_level : &link->traffic_class) =
            (uint8_t)options->traffic_class;
    list_append(&endpoint->links, &link->in_endpoint);
    endpoint->link_count++;
    link->blocks_wanted = verbs_endpoint_promise_blocks(endpoint);
    begin_command(link, create);
    return &link->base;
}

static void finish_connecting(struct message *message)
{
    struct verbs_link *link = take_back(message);
    if (!*link->why.text) {
        link->base.route = &link->route;
        verbs_write_address(link);
    }
    settle(link, link->why.text);
}

/* NULL once there is none, and then no more can join. */
static struct verbs_link *next_in_turn(struct neighbour *neighbour, bool admits_more)
{
    struct verbs_device *device = neighbour->port->device;
    struct verbs_link *link = NULL;
    pthread_mutex_lock(&device->lock);
    if (!list_is_empty(&neighbour->links))
        link = LIST_POP(&neighbour->links, struct verbs_link, in_neighbour);
    if (!link || !admits_more)
        list_remove(&neighbour->in_port);
    pthread_mutex_unlock(&device->lock);
    return link;
}

static void connect_all(struct verbs_command *command)
{
    struct neighbour *neighbour = CONTAINER_OF(command, struct neighbour, command);
    int error = 0;
    for (struct verbs_link *link; (link = next_in_turn(neighbour, !verbs_is_unreachable(error)));) {
        if (verbs_is_unreachable(error))
            verbs_qp_explain(link, error);
        else
            error = verbs_qp_connect(link);
        reply(link, finish_connecting);
    }
    free(neighbour);
}

static struct neighbour *find_neighbour(struct verbs_port *port, const struct ip_address *gid)
{
    LIST_EACH (struct neighbour, neighbour, &port->neighbours, in_port)
        if (memcmp(&neighbour->gid, gid, sizeof *gid) == 0)
            return neighbour;
    struct neighbour *neighbour = NEW(struct neighbour);
    neighbour->port = port;
    neighbour->gid = *gid;
    list_append(&port->neighbours, &neighbour->in_port);
    verbs_command_submit(&neighbour->command, connect_all);
    return neighbour;
}

bool verbs_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                        struct error *why)
{
    struct verbs_link *link = VERBS_LINK(base);
    struct verbs_port *port = link->endpoint->queue->port;
    if (!verbs_read_address(link, remote, why))
        return false;
    link->in_command = true;
    pthread_mutex_lock(&port->device->lock);
    list_append(&find_neighbour(port, &link->peer.gid)->links, &link->in_neighbour);
    pthread_mutex_unlock(&port->device->lock);
    return true;
}

static void finish_loopback(struct message *message)
{
    struct verbs_link *link = take_back(message);
    if (link->closing)
        go_on_closing(link);
    else if (*link->why.text)
        verbs_link_fail(link, &(struct link_failure){.why = link->why});
}

static void create_loopback(struct verbs_command *command)
{
    struct verbs_link *link = link_of_command(command);
    verbs_qp_make_loopback(link);
    reply(link, finish_loopback);
}

enum fabric_post verbs_flush(struct fabric_link *base, struct fabric_mr *mr, uint64_t offset,
                             void *context)
{
    struct verbs_link *link = VERBS_LINK(base);
    if (link->health.broken)
        return FABRIC_FAILED;
    if (!link->loopback) {
        link->loopback = link_new(link->endpoint, &link->path);
        link->loopback->parent = link;
        begin_command(link->loopback, create_loopback);
    }
    return link->loopback->in_command ? FABRIC_AGAIN
                                      : verbs_read(link->loopback, mr, offset, context);
}
