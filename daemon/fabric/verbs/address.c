/* The addresses that a link's two ends exchange. */
#include <endian.h>
#include <string.h>

#include "common/topology/address.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    ADDRESS_FORMAT = 'V',
    LARGEST_24_BITS = 0xffffff,
    FIRST_ORDINARY_QP = 2,
    FIRST_MULTICAST_LID = 0xc000,
};

/* Travels between daemons. Numbers are little-endian. The address's options are ECE's: the vendor
 * in the upper half, and its options in the lower. */
struct wire_address {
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
    /* These are left off where there is no board. */
    uint64_t board, board_key;
};

static uint32_t address_length(bool has_board)
{
    return has_board ? sizeof(struct wire_address) : offsetof(struct wire_address, board);
}

void verbs_write_address(const struct verbs_link *link)
{
    const struct verbs_address *own = &link->own;
    struct wire_address address = {
        .format = ADDRESS_FORMAT,
        .role = link->role,
        .gid_type = own->gid_type,
        .mtu = own->mtu,
        .lid = htole16(own->lid),
        .pkey = htole16(own->pkey),
        .qp_number = htole32(own->qp_number),
        .first_psn = htole32(own->first_psn),
        .gid = own->gid,
        .board = htole64(own->board),
        .board_key = htole64(own->board_key),
    };
    *link->local =
        (struct fabric_address){.length = address_length(own->board),
                                .options = (uint64_t)own->ece.vendor_id << 32 | own->ece.options};
    memcpy(link->local->bytes, &address, sizeof address);
}

static bool is_well_formed(const struct verbs_address *address)
{
    bool has_lid = address->lid && address->lid < FIRST_MULTICAST_LID;
    return address->gid_type >= GID_TYPE_INFINIBAND && address->gid_type <= GID_TYPE_ROCE_V2 &&
           address->mtu >= IBV_MTU_256 && address->mtu <= IBV_MTU_4096 &&
           address->qp_number >= FIRST_ORDINARY_QP && address->qp_number < LARGEST_24_BITS &&
           address->first_psn <= LARGEST_24_BITS && !ip_is_unspecified(&address->gid) &&
           !ip_is_multicast(&address->gid) && (has_lid || address->gid_type != GID_TYPE_INFINIBAND);
}

/* Each of these would otherwise show only as a timeout. */
static bool check_match(const struct verbs_address *own, const struct verbs_address *peer,
                        struct error *why)
{
    if (peer->gid_type != own->gid_type)
        return failed(why, ERROR_NO_PATH, "this end uses %s and the peer %s",
                      gid_type_name(own->gid_type), gid_type_name(peer->gid_type));
    if (ip_is_v4(&peer->gid) != ip_is_v4(&own->gid))
        return failed(why, ERROR_NO_PATH,
                      "one is IPv4 and the other IPv6; set nics.gid_subnet on both nodes");
    if (!own->pkey || !peer->pkey)
        return true;
    if ((own->pkey ^ peer->pkey) & ~PKEY_FULL_MEMBER)
        return failed(why, ERROR_NO_PATH,
                      "this end is in partition 0x%04x and the peer in 0x%04x; set nics.pkey",
                      own->pkey, peer->pkey);
    return (own->pkey | peer->pkey) & PKEY_FULL_MEMBER ||
           failed(why, ERROR_NO_PATH,
                  "both are only limited members of partition 0x%04x; set nics.pkey", own->pkey);
}

bool verbs_cannot_connect(const struct verbs_link *link, struct error *why)
{
    char from[IP_TEXT_SIZE], to[IP_TEXT_SIZE];
    return failed(why, ERROR_NO_PATH, "%s: cannot connect from %s to %s: %s",
                  link->endpoint->queue->port->name, ip_format(&link->own.gid, from),
                  ip_format(&link->peer.gid, to), why->text);
}

bool verbs_read_address(struct verbs_link *link, const struct fabric_address *remote,
                        struct error *why)
{
    struct wire_address address;
    memcpy(&address, remote->bytes, sizeof address);
    link->peer = (struct verbs_address){
        .gid_type = address.gid_type,
        .mtu = address.mtu,
        .lid = le16toh(address.lid),
        .pkey = le16toh(address.pkey),
        .qp_number = le32toh(address.qp_number),
        .first_psn = le32toh(address.first_psn),
        .gid = address.gid,
        .ece = {.vendor_id = remote->options >> 32, .options = (uint32_t)remote->options},
        .board = le64toh(address.board),
        .board_key = (uint32_t)le64toh(address.board_key),
    };
    if (remote->length != address_length(link->with_board && link->role == FABRIC_TARGET) ||
        address.format != ADDRESS_FORMAT || !is_well_formed(&link->peer))
        return failed(why, ERROR_PEER_PROTOCOL,
                      "the peer's fabric address is not that of a queue pair");
    if (address.role != (link->role == FABRIC_WRITER ? FABRIC_TARGET : FABRIC_WRITER))
        return failed(why, ERROR_PEER_PROTOCOL,
                      "the peer's fabric address is not that of this link's other end");
    return check_match(&link->own, &link->peer, why) || verbs_cannot_connect(link, why);
}
