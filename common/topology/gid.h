/* Choosing a port's GID and partition key. Pure functions on plain values. */
#pragma once

#include <net/if.h>

#include "common/topology/nic.h"

enum gid_type {
    GID_TYPE_UNKNOWN,
    GID_TYPE_INFINIBAND,
    GID_TYPE_ROCE_V1,
    GID_TYPE_ROCE_V2,
};

struct gid_entry {
    int index;
    struct ip_address address;
    enum gid_type type;
    /* Empty if unknown. */
    char interface[IF_NAMESIZE];
    /* Its interface is in another network namespace, and may go at any time. */
    bool in_container;
};

enum {
    GID_TABLE_MAX = 256,
    PKEY_TABLE_MAX = 256,
    PKEY_FULL_MEMBER = 0x8000,
};

/* The slots in use, in any order. */
struct gid_table {
    unsigned count;
    struct gid_entry entries[GID_TABLE_MAX];
    /* The port's own network interface; empty if unknown. */
    char own_interface[IF_NAMESIZE];
};

/* Why an entry won or lost. */
enum gid_verdict {
    GID_CHOSEN,
    /* These may never be used. */
    GID_TYPE_UNREADABLE,
    GID_OUTSIDE_SUBNET,
    GID_OF_CONTAINER,
    /* These lose to a better entry, in order of weight. */
    GID_NOT_V2,
    GID_NOT_ROUTABLE,
    GID_NOT_OWN_INTERFACE,
    GID_NOT_IPV4,
    GID_NO_FLID,
    GID_LATER_SLOT,
};

/* Leaves out empty slots. */
void gid_table_add(struct gid_table *table, const struct gid_entry *entry);

/* The best entry, or NULL. `subnet` may be NULL or have 0 bits to allow any address; naming a
 * subnet also allows a container's entry in it. */
const struct gid_entry *gid_choose(const struct gid_table *table, const struct subnet *subnet);
enum gid_verdict gid_judge(const struct gid_table *table, const struct subnet *subnet,
                           const struct gid_entry *entry);
/* Why gid_choose found nothing. */
const char *gid_explain_none(const struct gid_table *table, const struct subnet *subnet);
/* The entry that now holds a remembered address and type, or NULL while it is away. */
const struct gid_entry *gid_find_again(const struct gid_table *table,
                                       const struct gid_entry *remembered);

bool gid_is_routable(const struct gid_entry *entry);
/* On InfiniBand: the LID by which other subnets reach the port, or 0. */
uint16_t gid_flid(const struct ip_address *gid);
/* On InfiniBand: whether no router lies between them. */
bool gid_shares_subnet(const struct ip_address *a, const struct ip_address *b);
const char *gid_type_name(enum gid_type type);
const char *gid_verdict_text(enum gid_verdict verdict);

/* Indexed by slot; 0 where empty. */
struct pkey_table {
    unsigned count;
    uint16_t keys[PKEY_TABLE_MAX];
};

/* The slot of the partition with this value, or of any partition if it is 0; full membership
 * first, since two limited members cannot talk. -1 if there is none. */
int pkey_find(const struct pkey_table *table, unsigned value);
