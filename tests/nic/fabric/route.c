#include "tests/nic/fabric/route.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/param.h>

enum {
    FULL_MEMBER = 0x8000
};

static bool is_up(const struct port *port)
{
    return port->nic->set.present && port->state == IBV_PORT_ACTIVE;
}

static bool has_gid(const struct port *port, const union ibv_gid *gid, enum ibv_gid_type type)
{
    for (const struct gid_slot *slot = port->gids; slot < port->gids + GID_SLOTS; slot++)
        if (slot->used && slot->type == type && memcmp(slot->gid.raw, gid->raw, 16) == 0)
            return true;
    return false;
}

static bool is_addressed(const struct qp *qp, const struct port *port)
{
    const struct ibv_ah_attr *to = &qp->attr.ah_attr;
    const union ibv_gid *gid = &to->grh.dgid;
    bool routed = port->subnet != qp->port->subnet;
    if (to->is_global ? !has_gid(port, gid, qp->source.type) : routed || port->grh_required)
        return false;
    if (routed && to->grh.hop_limit < 2)
        return false;
    if (!port->nic->roce)
        return to->dlid && to->dlid == (routed ? port->flid : port->lid);
    bool link_local = gid->raw[0] == 0xfe && gid->raw[1] == 0x80;
    return !routed || (qp->source.type == IBV_GID_TYPE_ROCE_V2 && !link_local);
}

struct port *route_port(const struct qp *qp)
{
    const struct port *own = qp->port;
    const struct ibv_ah_attr *to = &qp->attr.ah_attr;
    if (!is_up(own) || (to->is_global &&
                        memcmp(own->gids[to->grh.sgid_index].gid.raw, qp->source.gid.raw, 16) != 0))
        return NULL;
    EACH_NIC (nic)
        EACH_PORT (port, nic)
            if (is_up(port) && nic->roce == own->nic->roce && port->network == own->network &&
                is_addressed(qp, port))
                return port;
    return NULL;
}

static bool share_partition(const struct qp *a, const struct qp *b)
{
    unsigned first = a->port->pkeys[a->attr.pkey_index];
    unsigned second = b->port->pkeys[b->attr.pkey_index];
    return first & ~FULL_MEMBER && !((first ^ second) & ~FULL_MEMBER) &&
           (first | second) & FULL_MEMBER;
}

void route_update(struct qp *qp)
{
    struct requester *requester = &qp->requester;
    if (requester->routed == fabric.generation)
        return;
    requester->routed = fabric.generation;
    struct port *port = route_port(qp);
    struct qp *peer = port ? nic_find(port->nic, KIND_QP, qp->attr.dest_qp_num) : NULL;
    /* A responder checks where a packet comes from, but not from which queue pair. */
    bool accepts = peer && peer->port == port && peer->sends->state >= IBV_QPS_RTR &&
                   share_partition(qp, peer) && route_port(peer) == qp->port;
    requester->peer = accepts ? peer : NULL;
    requester->answers_return = accepts && peer->attr.dest_qp_num == qp->object.handle;
}

/* What a port sends to itself never reaches the cable. */
bool route_loses(const struct port *from, const struct port *to, uint64_t now)
{
    return from != to &&
           (now < from->lose_until || now < to->lose_until || now < to->lose_incoming_until);
}

uint64_t route_held_until(const struct port *from, const struct port *to)
{
    return from == to ? 0 : MAX(from->hold_until, to->hold_until);
}
