#include "common/topology/gid.h"

#include <string.h>

#include "common/topology/address.h"

/* InfiniBand shows an empty slot as its subnet prefix with no interface id. */
static bool is_empty_slot(const struct gid_entry *entry)
{
    static const uint8_t no_id[8];
    bool lacks_id = memcmp(entry->address.bytes + 8, no_id, sizeof no_id) == 0;
    return ip_is_unspecified(&entry->address) ||
           (lacks_id && (entry->type == GID_TYPE_INFINIBAND || ip_is_link_local(&entry->address)));
}

void gid_table_add(struct gid_table *table, const struct gid_entry *entry)
{
    if (!is_empty_slot(entry) && table->count < GID_TABLE_MAX)
        table->entries[table->count++] = *entry;
}

bool gid_is_routable(const struct gid_entry *entry)
{
    const struct ip_address *ip = &entry->address;
    return !ip_is_link_local(ip) && !ip_is_loopback(ip) && !ip_is_multicast(ip);
}

/* The prefix is 32 bits, then the FLID, then the subnet's number. */
uint16_t gid_flid(const struct ip_address *gid)
{
    return (uint16_t)(gid->bytes[4] << 8 | gid->bytes[5]);
}

bool gid_shares_subnet(const struct ip_address *a, const struct ip_address *b)
{
    return memcmp(a->bytes + 6, b->bytes + 6, 2) == 0;
}

/* GID_CHOSEN if nothing bars it. */
static enum gid_verdict find_bar(const struct gid_entry *entry, const struct subnet *subnet)
{
    if (entry->type == GID_TYPE_UNKNOWN)
        return GID_TYPE_UNREADABLE;
    if (subnet && subnet->bits)
        return subnet_contains(subnet, &entry->address) ? GID_CHOSEN : GID_OUTSIDE_SUBNET;
    return entry->in_container ? GID_OF_CONTAINER : GID_CHOSEN;
}

/* 0 for the port's own interface, 1 for a VLAN on it, 2 for others here, 3 for a container's. */
static int remoteness(const struct gid_table *table, const struct gid_entry *entry)
{
    size_t length = strlen(table->own_interface);
    if (entry->in_container)
        return 3;
    if (!length || strncmp(entry->interface, table->own_interface, length) != 0)
        return 2;
    return !entry->interface[length] ? 0 : entry->interface[length] == '.' ? 1 : 2;
}

/* How much the entry suffers from a flaw: less is better. */
static int penalty(const struct gid_table *table, const struct gid_entry *entry,
                   enum gid_verdict flaw)
{
    if (entry->type == GID_TYPE_INFINIBAND && flaw != GID_LATER_SLOT)
        return flaw == GID_NO_FLID && !gid_flid(&entry->address);
    switch (flaw) {
    case GID_NO_FLID:
        return 0;
    case GID_NOT_V2:
        return entry->type != GID_TYPE_ROCE_V2;
    case GID_NOT_ROUTABLE:
        return !gid_is_routable(entry);
    case GID_NOT_OWN_INTERFACE:
        return remoteness(table, entry);
    case GID_NOT_IPV4:
        return !ip_is_v4(&entry->address);
    default:
        return entry->index;
    }
}

/* The flaw by which `entry` loses to `rival`, or GID_CHOSEN if it does not. */
static enum gid_verdict contest(const struct gid_table *table, const struct gid_entry *entry,
                                const struct gid_entry *rival)
{
    for (enum gid_verdict flaw = GID_NOT_V2; flaw <= GID_LATER_SLOT; flaw++) {
        int difference = penalty(table, entry, flaw) - penalty(table, rival, flaw);
        if (difference)
            return difference > 0 ? flaw : GID_CHOSEN;
    }
    return GID_CHOSEN;
}

const struct gid_entry *gid_choose(const struct gid_table *table, const struct subnet *subnet)
{
    const struct gid_entry *best = NULL;
    for (unsigned i = 0; i < table->count; i++) {
        const struct gid_entry *entry = &table->entries[i];
        if (find_bar(entry, subnet) == GID_CHOSEN &&
            (!best || contest(table, entry, best) == GID_CHOSEN))
            best = entry;
    }
    return best;
}

enum gid_verdict gid_judge(const struct gid_table *table, const struct subnet *subnet,
                           const struct gid_entry *entry)
{
    enum gid_verdict bar = find_bar(entry, subnet);
    const struct gid_entry *best = gid_choose(table, subnet);
    return bar != GID_CHOSEN || !best ? bar : contest(table, entry, best);
}

const char *gid_explain_none(const struct gid_table *table, const struct subnet *subnet)
{
    enum gid_verdict nearest_miss = GID_CHOSEN;
    for (unsigned i = 0; i < table->count; i++) {
        enum gid_verdict bar = find_bar(&table->entries[i], subnet);
        nearest_miss = bar > nearest_miss ? bar : nearest_miss;
    }
    switch (nearest_miss) {
    case GID_TYPE_UNREADABLE:
        return "no GID's type can be read, as when they all belong to another network namespace";
    case GID_OUTSIDE_SUBNET:
        return "no GID is in the configured subnet";
    case GID_OF_CONTAINER:
        return "every GID belongs to a container; give the port's own interface an address";
    default:
        return "the GID table is empty; bring the port's interface up and give it an address";
    }
}

const struct gid_entry *gid_find_again(const struct gid_table *table,
                                       const struct gid_entry *remembered)
{
    const struct gid_entry *found = NULL;
    for (unsigned i = 0; i < table->count; i++) {
        const struct gid_entry *entry = &table->entries[i];
        if (entry->type != remembered->type ||
            memcmp(&entry->address, &remembered->address, sizeof entry->address) != 0)
            continue;
        /* VLANs of one port share its link-local address. */
        if (!found || strcmp(entry->interface, remembered->interface) == 0)
            found = entry;
    }
    return found;
}

const char *gid_type_name(enum gid_type type)
{
    static const char *const names[] = {
        [GID_TYPE_UNKNOWN] = "unknown",
        [GID_TYPE_INFINIBAND] = "InfiniBand",
        [GID_TYPE_ROCE_V1] = "RoCE v1",
        [GID_TYPE_ROCE_V2] = "RoCE v2",
    };
    return names[type];
}

const char *gid_verdict_text(enum gid_verdict verdict)
{
    static const char *const texts[] = {
        [GID_CHOSEN] = "the best entry",
        [GID_TYPE_UNREADABLE] = "its type cannot be read, as with another namespace's slot",
        [GID_OUTSIDE_SUBNET] = "outside the configured subnet",
        [GID_OF_CONTAINER] = "belongs to a container, and goes when that does",
        [GID_NOT_V2] = "RoCE v1 cannot cross a router",
        [GID_NOT_ROUTABLE] = "a link-local address is not routable",
        [GID_NOT_OWN_INTERFACE] = "not on the port's own interface",
        [GID_NOT_IPV4] = "as good, but IPv4 comes first so that all nodes take one family",
        [GID_NO_FLID] = "it has no FLID, by which InfiniBand routers find a port",
        [GID_LATER_SLOT] = "as good, but in a later slot",
    };
    return texts[verdict];
}

int pkey_find(const struct pkey_table *table, unsigned value)
{
    const unsigned partition_mask = PKEY_FULL_MEMBER - 1;
    int limited = -1;
    for (unsigned slot = 0; slot < table->count; slot++) {
        unsigned partition = table->keys[slot] & partition_mask;
        if (!partition || (value && partition != (value & partition_mask)))
            continue;
        if (table->keys[slot] & PKEY_FULL_MEMBER)
            return (int)slot;
        if (limited < 0)
            limited = (int)slot;
    }
    return limited;
}
