/* Making and destroying queue pairs. */
#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "daemon/base/alloc.h"
#include "daemon/base/clock.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    SERVICE_LEVEL_MAX = 15,
    STOP_MICROSECONDS = 2000,
};

/* NCCL's value is a service level on InfiniBand, and a traffic class on RoCE. */
static bool choose_class(struct verbs_link *link, int wanted, struct reason *why)
{
    const struct verbs_port *port = link->endpoint->queue->port;
    bool is_level = port->kind == NIC_INFINIBAND;
    int most = is_level ? SERVICE_LEVEL_MAX : UINT8_MAX;
    if (wanted > most)
        return refuse(why, "the communicator's traffic class is %d, and %s takes 0 to %d", wanted,
                      nic_kind_name(port->kind), most);
    link->service_level = wanted >= 0 && is_level ? wanted : port->service_level;
    link->traffic_class = wanted >= 0 && !is_level ? wanted : port->traffic_class;
    return true;
}

/* A NIC tells how much it can inline only by refusing more. */
static bool create_qp(struct verbs_link *link, struct ibv_srq *srq, struct reason *why)
{
    static const uint32_t inline_sizes[] = {VERBS_INLINE_MAX, 96, 48, 0};
    struct verbs_endpoint *endpoint = link->endpoint;
    for (size_t i = 0; i < COUNT_OF(inline_sizes) && !link->qp; i++) {
        link->inline_size = inline_sizes[i];
        struct ibv_qp_init_attr attributes = {
            .send_cq = endpoint->queue->cq,
            .recv_cq = endpoint->queue->cq,
            .srq = srq,
            .cap = {.max_send_wr = VERBS_SEND_DEPTH,
                    .max_recv_wr = !srq,
                    .max_send_sge = 1,
                    .max_recv_sge = !srq,
                    .max_inline_data = link->inline_size},
            .qp_type = IBV_QPT_RC,
        };
        link->qp = ibv_create_qp(endpoint->domain->pd, &attributes);
    }
    return link->qp || verbs_cannot_create(endpoint->queue->port, "a queue pair", why);
}

static bool initialise_qp(struct verbs_link *link, const struct verbs_path *path, unsigned access,
                          struct reason *why)
{
    struct verbs_port *port = link->endpoint->queue->port;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .qp_access_flags = access,
                                     .pkey_index = path->pkey_index,
                                     .port_num = port->number};
    errno = ibv_modify_qp(link->qp, &attributes,
                          IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
    return !errno || verbs_cannot_create(port, "a queue pair", why);
}

/* So that a stale peer's packets do not suit a new queue pair with the same number. */
static uint32_t random_psn(void)
{
    uint32_t psn;
    if (getrandom(&psn, sizeof psn, GRND_NONBLOCK) != sizeof psn)
        psn = (uint32_t)clock_now();
    return psn & 0xffffff;
}

static struct verbs_link *open_link(struct verbs_endpoint *endpoint,
                                    const struct fabric_link_options *options, bool loopback,
                                    struct fabric_address *local, struct reason *why)
{
    struct verbs_path path = verbs_port_path(endpoint->queue->port);
    if (!path.up) {
        reason_set(why, "%s: the port is down, or has lost its address",
                   endpoint->queue->port->name);
        return NULL;
    }
    endpoint->queue->port->used = true;
    struct verbs_link *link = NEW(struct verbs_link);
    *link = (struct verbs_link){.base.endpoint = &endpoint->base,
                                .endpoint = endpoint,
                                .health.context = options->context,
                                .role = options->role,
                                .first_psn = random_psn(),
                                .mtu = path.mtu,
                                .generation = path.generation};
    unsigned access = loopback                         ? IBV_ACCESS_REMOTE_READ
                      : options->role == FABRIC_TARGET ? IBV_ACCESS_REMOTE_WRITE
                                                       : 0;
    if (!choose_class(link, options->traffic_class, why) ||
        !create_qp(link, loopback ? NULL : endpoint->srq, why) ||
        !initialise_qp(link, &path, access, why)) {
        if (link->qp)
            ibv_destroy_qp(link->qp);
        free(link);
        return NULL;
    }
    account_take(&endpoint->domain->queue_pairs, 0);
    verbs_write_address(link, &path, local);
    return link;
}

struct fabric_link *verbs_link_open(struct fabric_endpoint *base,
                                    const struct fabric_link_options *options,
                                    struct fabric_address *local, struct reason *why)
{
    struct verbs_endpoint *endpoint = VERBS_ENDPOINT(base);
    if (!verbs_endpoint_prepare(endpoint, why))
        return NULL;
    struct verbs_link *link = open_link(endpoint, options, false, local, why);
    if (!link)
        return NULL;
    list_append(&endpoint->links, &link->in_endpoint);
    return &link->base;
}

struct verbs_link *verbs_loopback(struct verbs_endpoint *endpoint, struct reason *why)
{
    struct verbs_link *link = endpoint->loopback;
    if (link && !link->health.broken &&
        link->generation == verbs_port_path(endpoint->queue->port).generation)
        return link;
    if (link)
        verbs_link_close(&link->base, false);

    struct fabric_address address;
    struct fabric_link_options options = {.role = FABRIC_WRITER, .traffic_class = -1};
    link = endpoint->loopback = open_link(endpoint, &options, true, &address, why);
    if (!link || verbs_link_connect(&link->base, &address, why))
        return link;
    verbs_link_close(&link->base, false);
    return NULL;
}

/* Some drivers discard a queue pair's completions as they destroy it, and with them the shared
 * receives that those would have returned. So wait briefly for the NIC to finish, and take them. */
static void stop_qp(struct verbs_link *link)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    if (ibv_modify_qp(link->qp, &attributes, IBV_QP_STATE) != 0)
        return;
    verbs_post_last(link);
    uint64_t deadline = clock_now() + STOP_MICROSECONDS * MICROSECOND;
    do
        verbs_drain_completions(link->endpoint->queue);
    while (!list_is_empty(&link->posted) && clock_now() < deadline);
}

/* Destroying the queue pair is always a fence, and disturbs no other link. */
void verbs_link_close(struct fabric_link *base, bool fence)
{
    (void)fence;
    struct verbs_link *link = VERBS_LINK(base);
    struct verbs_endpoint *endpoint = link->endpoint;
    if (link == endpoint->loopback)
        endpoint->loopback = NULL;
    else
        backlog_withdraw(&endpoint->queue->backlog, &link->health);
    link->health.broken = true;
    list_remove(&link->in_endpoint);
    list_remove(&link->in_busy);
    verbs_requests_cancel(&link->waiting);

    if (link->connected)
        stop_qp(link);
    ibv_destroy_qp(link->qp);
    /* Other drivers leave its completions in the queue, pointing to its requests. */
    verbs_drain_completions(endpoint->queue);
    verbs_requests_cancel(&link->posted);
    account_return(&endpoint->domain->queue_pairs);
    free(link);
}
