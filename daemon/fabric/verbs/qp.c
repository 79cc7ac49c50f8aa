/* The firmware commands that make a link's queue pair and connect it. A command thread. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    HOP_LIMIT = 255,
    /* A sender whose peer is short of receives tries again every 0.08 ms, for ever. */
    RNR_TIMER = 6,
    RNR_FOR_EVER = 7,
    READS_IN_FLIGHT = 16,
};

static struct verbs_port *port_of(const struct verbs_link *link)
{
    return link->endpoint->queue->port;
}

/* A NIC tells how much it can inline only by refusing more. */
static bool create_qp(struct verbs_link *link)
{
    static const uint32_t inline_sizes[] = {VERBS_INLINE_MAX, 96, 48, 0};
    struct verbs_endpoint *endpoint = link->endpoint;
    struct ibv_srq *srq = link->parent ? NULL : endpoint->srq;
    struct ibv_cq *cq = link->private_cq ?: endpoint->cq->verbs;
    for (size_t i = 0; i < COUNT_OF(inline_sizes) && !link->qp; i++) {
        link->inline_size = inline_sizes[i];
        struct ibv_qp_init_attr attributes = {
            .qp_context = link,
            .send_cq = cq,
            .recv_cq = cq,
            .srq = srq,
            .cap = {.max_send_wr = VERBS_SEND_DEPTH,
                    .max_recv_wr = !srq,
                    .max_send_sge = 1,
                    .max_recv_sge = !srq,
                    .max_inline_data = link->inline_size},
            .qp_type = IBV_QPT_RC,
        };
        link->qp = ibv_create_qp(endpoint->pd->verbs, &attributes);
    }
    if (link->qp)
        account_take(&endpoint->domain->queue_pairs, 0);
    return link->qp;
}

static bool initialise_qp(struct verbs_link *link)
{
    bool is_written = link->role == FABRIC_TARGET || link->with_board;
    unsigned access = link->parent ? IBV_ACCESS_REMOTE_READ
                      : is_written ? IBV_ACCESS_REMOTE_WRITE
                                   : 0;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .qp_access_flags = access,
                                     .pkey_index = link->path.pkey_index,
                                     .port_num = port_of(link)->number};
    errno = ibv_modify_qp(link->qp, &attributes,
                          IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
    return !errno;
}

/* So that a stale peer's packets do not suit a new queue pair with the same number. */
static uint32_t random_psn(void)
{
    uint32_t psn;
    if (getrandom(&psn, sizeof psn, GRND_NONBLOCK) != sizeof psn)
        psn = (uint32_t)clock_now();
    return psn & 0xffffff;
}

/* Enhanced connection establishment (ECE) is how NICs agree on congestion control, adaptive
 * routing and selective repeat. */
static void query_ece(struct verbs_link *link, bool wanted)
{
    if (!wanted || ibv_query_ece(link->qp, &link->own.ece) != 0)
        link->own.ece = (struct ibv_ece){0};
}

/* It has a registration of its own, so that no other link's peer can write to it. */
static bool create_board(struct verbs_link *link)
{
    void *bytes = alloc_aligned(FABRIC_BOARD_SIZE);
    link->board =
        ibv_reg_mr_iova2(link->endpoint->pd->verbs, bytes, FABRIC_BOARD_SIZE, (uintptr_t)bytes,
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!link->board) {
        explain_registration(&link->why, port_of(link)->name,
                             &(struct fabric_memory){.length = FABRIC_BOARD_SIZE}, errno);
        free(bytes);
        return false;
    }
    link->own.board = (uintptr_t)bytes;
    link->own.board_key = link->board->rkey;
    return true;
}

void verbs_qp_destroy(struct verbs_link *link)
{
    if (link->qp) {
        ibv_destroy_qp(link->qp);
        account_return(&link->endpoint->domain->queue_pairs);
    }
    if (link->board) {
        void *bytes = link->board->addr;
        ibv_dereg_mr(link->board);
        free(bytes);
    }
}

bool verbs_qp_create(struct verbs_link *link)
{
    const struct verbs_path *path = &link->path;
    if (!create_qp(link) || !initialise_qp(link))
        return verbs_cannot_create(port_of(link), "a queue pair", &link->why);
    link->own = (struct verbs_address){.gid_type = path->gid.type,
                                       .mtu = path->mtu,
                                       .lid = path->lid,
                                       .pkey = path->pkey,
                                       .qp_number = link->qp->qp_num,
                                       .first_psn = random_psn(),
                                       .gid = path->gid.address};
    query_ece(link, port_of(link)->ece && !link->parent);
    return !link->with_board || link->role == FABRIC_TARGET || create_board(link);
}

static struct ibv_ah_attr route_to_peer(const struct verbs_link *link)
{
    const struct verbs_port *port = port_of(link);
    const struct ip_address *peer = &link->peer.gid;
    struct ibv_ah_attr route = {.sl = link->service_level, .port_num = port->number};
    bool is_local = port->kind == NIC_INFINIBAND && gid_shares_subnet(&link->own.gid, peer);
    /* A LID means nothing in another subnet, but routers forward the FLID in a port's GID. */
    if (port->kind == NIC_INFINIBAND)
        route.dlid = !is_local && gid_flid(peer) ? gid_flid(peer) : link->peer.lid;
    route.is_global = !is_local || link->path.needs_grh;
    if (route.is_global) {
        memcpy(route.grh.dgid.raw, peer, sizeof route.grh.dgid.raw);
        route.grh.sgid_index = link->path.gid.index;
        route.grh.hop_limit = HOP_LIMIT;
        route.grh.traffic_class = link->traffic_class;
    }
    return route;
}

static uint8_t reads_in_flight(const struct verbs_link *link)
{
    const struct ibv_device_attr *device = &link->endpoint->cq->context->attributes;
    bool can =
        device->max_qp_rd_atom >= READS_IN_FLIGHT && device->max_qp_init_rd_atom >= READS_IN_FLIGHT;
    return can && link->parent ? READS_IN_FLIGHT : 1;
}

bool verbs_is_unreachable(int error)
{
    return error == ENETUNREACH || error == EHOSTUNREACH || error == ETIMEDOUT;
}

void verbs_qp_explain(struct verbs_link *link, int error)
{
    error_set(&link->why, ERROR_NIC, "%s%s", strerror(error),
              verbs_is_unreachable(error) ? "; a link is down, or no route joins the two subnets"
                                          : "");
    verbs_cannot_connect(link, &link->why);
}

int verbs_qp_connect(struct verbs_link *link)
{
    struct verbs_address *own = &link->own, *peer = &link->peer;
    struct ibv_qp_attr to_receive = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = route_to_peer(link),
        .path_mtu = peer->mtu < own->mtu ? peer->mtu : own->mtu,
        .dest_qp_num = peer->qp_number,
        .rq_psn = peer->first_psn,
        .max_dest_rd_atomic = reads_in_flight(link),
        .min_rnr_timer = RNR_TIMER,
    };
    struct ibv_qp_attr to_send = {
        .qp_state = IBV_QPS_RTS,
        .timeout = port_of(link)->ack_timeout,
        .retry_cnt = port_of(link)->retry_count,
        .rnr_retry = RNR_FOR_EVER,
        .sq_psn = own->first_psn,
        .max_rd_atomic = reads_in_flight(link),
    };
    /* The NIC brings the peer's options down to its own as it connects. The end that connects
     * first passes the result on, and the other sets that. */
    bool has_ece = own->ece.vendor_id && own->ece.vendor_id == peer->ece.vendor_id &&
                   ibv_set_ece(link->qp, &peer->ece) == 0;
    int error = ibv_modify_qp(link->qp, &to_receive,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    link->connected = !error;
    if (!error)
        error = ibv_modify_qp(link->qp, &to_send,
                              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
    if (error)
        verbs_qp_explain(link, error);
    else
        query_ece(link, has_ece);
    return error;
}

bool verbs_qp_make_loopback(struct verbs_link *link)
{
    if (!verbs_qp_create(link))
        return false;
    link->peer = link->own;
    return verbs_qp_connect(link) == 0;
}
