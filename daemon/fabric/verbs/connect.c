/* The addresses that a link's two ends exchange, and connecting a queue pair to one. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "daemon/fabric/verbs/objects.h"
#include "daemon/topology/address.h"

enum {
    ADDRESS_FORMAT = 'V',
    LARGEST_24_BITS = 0xffffff,
    FIRST_ORDINARY_QP = 2,
    FIRST_MULTICAST_LID = 0xc000,
    SUBNET_PREFIX_SIZE = 8,
    HOP_LIMIT = 255,
    /* A sender whose peer is short of receives tries again every 0.08 ms, for ever. */
    RNR_TIMER = 6,
    RNR_FOR_EVER = 7,
    READS_IN_FLIGHT = 16,
};

/* Travels between daemons. Numbers are little-endian. */
struct link_address {
    uint8_t format;
    uint8_t role;
    /* An enum gid_type, which tells InfiniBand and RoCE's versions apart. */
    uint8_t gid_type;
    uint8_t mtu;
    uint16_t lid;
    uint16_t pkey;
    uint32_t qp_number;
    uint32_t first_psn;
    struct ip_address gid;
};

void verbs_write_address(const struct verbs_link *link, const struct verbs_path *path,
                         struct fabric_address *local)
{
    struct link_address address = {
        .format = ADDRESS_FORMAT,
        .role = link->role,
        .gid_type = path->gid.type,
        .mtu = link->mtu,
        .lid = htole16(path->lid),
        .pkey = htole16(path->pkey),
        .qp_number = htole32(link->qp->qp_num),
        .first_psn = htole32(link->first_psn),
        .gid = path->gid.address,
    };
    *local = (struct fabric_address){.length = sizeof address};
    memcpy(local->bytes, &address, sizeof address);
}

static bool is_well_formed(const struct link_address *address)
{
    bool has_lid = address->lid && address->lid < FIRST_MULTICAST_LID;
    return address->gid_type >= GID_TYPE_INFINIBAND && address->gid_type <= GID_TYPE_ROCE_V2 &&
           address->mtu >= IBV_MTU_256 && address->mtu <= IBV_MTU_4096 &&
           address->qp_number >= FIRST_ORDINARY_QP && address->qp_number < LARGEST_24_BITS &&
           address->first_psn <= LARGEST_24_BITS && !ip_is_unspecified(&address->gid) &&
           !ip_is_multicast(&address->gid) && (has_lid || address->gid_type != GID_TYPE_INFINIBAND);
}

static bool read_address(const struct verbs_link *link, const struct fabric_address *remote,
                         struct link_address *address, struct reason *why)
{
    memcpy(address, remote->bytes, sizeof *address);
    address->lid = le16toh(address->lid);
    address->pkey = le16toh(address->pkey);
    address->qp_number = le32toh(address->qp_number);
    address->first_psn = le32toh(address->first_psn);
    if (remote->length != sizeof *address || address->format != ADDRESS_FORMAT ||
        !is_well_formed(address))
        return refuse(why, "the peer's fabric address is not that of a queue pair");
    if (link != link->endpoint->loopback &&
        address->role != (link->role == FABRIC_WRITER ? FABRIC_TARGET : FABRIC_WRITER))
        return refuse(why, "the peer's fabric address is not that of this link's other end");
    return true;
}

/* Each of these would otherwise show only as a timeout. */
static bool check_match(const struct verbs_path *path, const struct link_address *peer,
                        struct reason *why)
{
    if (peer->gid_type != path->gid.type)
        return refuse(why, "this end uses %s and the peer %s", gid_type_name(path->gid.type),
                      gid_type_name(peer->gid_type));
    if (ip_is_v4(&peer->gid) != ip_is_v4(&path->gid.address))
        return refuse(why, "one is IPv4 and the other IPv6; set nics.gid_subnet on both nodes");
    if (!path->pkey || !peer->pkey)
        return true;
    if ((path->pkey ^ peer->pkey) & ~PKEY_FULL_MEMBER)
        return refuse(why, "this end is in partition 0x%04x and the peer in 0x%04x; set nics.pkey",
                      path->pkey, peer->pkey);
    return (path->pkey | peer->pkey) & PKEY_FULL_MEMBER ||
           refuse(why, "both are only limited members of partition 0x%04x; set nics.pkey",
                  path->pkey);
}

static struct ibv_ah_attr route_to(const struct verbs_link *link, const struct verbs_path *path,
                                   const struct link_address *peer)
{
    const struct verbs_port *port = link->endpoint->queue->port;
    struct ibv_ah_attr route = {.sl = link->service_level, .port_num = port->number};
    if (port->kind == NIC_INFINIBAND)
        route.dlid = peer->lid;
    route.is_global = port->kind == NIC_ROCE || path->needs_grh ||
                      memcmp(&peer->gid, &path->gid.address, SUBNET_PREFIX_SIZE) != 0;
    if (route.is_global) {
        memcpy(route.grh.dgid.raw, &peer->gid, sizeof route.grh.dgid.raw);
        route.grh.sgid_index = path->gid.index;
        route.grh.hop_limit = HOP_LIMIT;
        route.grh.traffic_class = link->traffic_class;
    }
    return route;
}

static uint8_t reads_in_flight(const struct verbs_link *link)
{
    const struct ibv_device_attr *device = &link->endpoint->queue->port->device->attributes;
    bool can =
        device->max_qp_rd_atom >= READS_IN_FLIGHT && device->max_qp_init_rd_atom >= READS_IN_FLIGHT;
    return can && link == link->endpoint->loopback ? READS_IN_FLIGHT : 1;
}

static bool connect_qp(struct verbs_link *link, const struct verbs_path *path,
                       const struct link_address *peer, struct reason *why)
{
    const struct verbs_port *port = link->endpoint->queue->port;
    struct ibv_qp_attr to_receive = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = route_to(link, path, peer),
        .path_mtu = peer->mtu < link->mtu ? peer->mtu : link->mtu,
        .dest_qp_num = peer->qp_number,
        .rq_psn = peer->first_psn,
        .max_dest_rd_atomic = reads_in_flight(link),
        .min_rnr_timer = RNR_TIMER,
    };
    struct ibv_qp_attr to_send = {
        .qp_state = IBV_QPS_RTS,
        .timeout = port->ack_timeout,
        .retry_cnt = port->retry_count,
        .rnr_retry = RNR_FOR_EVER,
        .sq_psn = link->first_psn,
        .max_rd_atomic = reads_in_flight(link),
    };
    int error = ibv_modify_qp(link->qp, &to_receive,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (!error)
        error = ibv_modify_qp(link->qp, &to_send,
                              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
    bool no_route = error == ENETUNREACH || error == EHOSTUNREACH || error == ETIMEDOUT;
    return !error || refuse(why, "%s%s", strerror(error),
                            no_route ? "; a link is down, or no route joins the two subnets" : "");
}

bool verbs_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                        struct reason *why)
{
    struct verbs_link *link = VERBS_LINK(base);
    struct verbs_port *port = link->endpoint->queue->port;
    struct verbs_path path = verbs_port_path(port);
    struct link_address peer;
    if (!read_address(link, remote, &peer, why))
        return false;
    if (!check_match(&path, &peer, why) || !connect_qp(link, &path, &peer, why)) {
        char from[IP_TEXT_SIZE], to[IP_TEXT_SIZE];
        return refuse(why, "%s: cannot connect from %s to %s: %s", port->name,
                      ip_format(&path.gid.address, from), ip_format(&peer.gid, to), why->text);
    }
    link->connected = true;
    link->peer = peer.gid;
    base->route = &link->route;
    return true;
}
