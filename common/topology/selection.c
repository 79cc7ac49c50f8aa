#include "common/topology/selection.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/reach.h"

__attribute__((format(printf, 3, 4))) static void
reject(struct nic_candidate *nic, enum nic_verdict verdict, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    nic->verdict = verdict;
    nic->awaited = false;
    vsnprintf(nic->reason, sizeof nic->reason, format, arguments);
    va_end(arguments);
}

static bool answers_to(const struct nic_info *info, const char *name)
{
    char with_port[NIC_NAME_SIZE + 8];
    snprintf(with_port, sizeof with_port, "%s:%u", info->device, info->port);
    return strcmp(name, info->device) == 0 || strcmp(name, with_port) == 0;
}

static bool is_named(const struct nic_names *list, const struct nic_info *info)
{
    for (unsigned i = 0; i < list->count; i++)
        if (answers_to(info, list->names[i]))
            return true;
    return false;
}

static bool passes_names(struct nic_candidate *nic, const struct nic_rules *rules)
{
    if (is_named(&rules->exclude, &nic->info))
        reject(nic, NIC_LEFT_OUT, "named in nics.exclude");
    else if (rules->include.count && !is_named(&rules->include, &nic->info))
        reject(nic, NIC_LEFT_OUT, "not named in nics.include");
    return nic->verdict == NIC_SELECTED;
}

static struct nic_candidate *add_candidate(struct nic_selection *selection, const char *name,
                                           const struct pci_location *pci)
{
    struct nic_candidate *nic = &selection->nics[selection->count++];
    nic->info = (struct nic_info){
        .port = 1, .numa_node = pci->numa_node, .subnet.bits = 128, .gid_index = -1};
    nic->pkey_index = -1;
    snprintf(nic->info.name, sizeof nic->info.name, "%s", name);
    snprintf(nic->info.device, sizeof nic->info.device, "%s", name);
    snprintf(nic->info.pci_path, sizeof nic->info.pci_path, "%s", pci->path);
    memcpy(nic->info.card_path, nic->info.pci_path, sizeof nic->info.card_path);
    return nic;
}

/* Subnet managers write keys in hexadecimal, often with no 0x. */
static void reject_for_pkey(struct nic_candidate *nic, unsigned pkey)
{
    char digits[16];
    snprintf(digits, sizeof digits, "%u", pkey);
    unsigned long as_hex = strtoul(digits, NULL, 16);
    if (as_hex <= UINT16_MAX && pkey_find(&nic->port->pkeys, (unsigned)as_hex) >= 0)
        reject(nic, NIC_FAULTY,
               "the port is not a member of partition 0x%04x; nics.pkey = %u is decimal, so write "
               "0x%u",
               pkey, pkey, pkey);
    else
        reject(nic, NIC_FAULTY, "the port is not a member of partition 0x%04x", pkey);
}

static void judge_port(struct nic_candidate *nic, const struct nic_rules *rules)
{
    const struct rdma_port *port = nic->port;
    if (!passes_names(nic, rules))
        return;
    if (rules->wish == WISH_TCP)
        reject(nic, NIC_LEFT_OUT, "TCP was asked for");
    else if (port->manages_nvswitch && !is_named(&rules->include, &nic->info))
        reject(nic, NIC_LEFT_OUT, "it manages the board's NVSwitches, and reaches nothing else");
    else if (port->iwarp)
        reject(nic, NIC_LEFT_OUT, "iWARP has no write with immediate data");
    else if (!port->kind)
        reject(nic, NIC_FAULTY, "its link layer is unknown");
    else if (port->state == PORT_STATE_DOWN)
        reject(nic, NIC_DOWN, "the port is down");
    else if (port->state == PORT_STATE_WAITING)
        reject(nic, NIC_DOWN, "the link is up, but no subnet manager has activated the port");
    else if (port->kind != NIC_EFA && !nic->gid)
        reject(nic, NIC_FAULTY, "%s", gid_explain_none(&port->gids, &rules->gid_subnet));
    else if (port->kind == NIC_INFINIBAND && rules->pkey && nic->pkey_index < 0)
        reject_for_pkey(nic, rules->pkey);
}

static void add_port(struct nic_selection *selection, const struct topology *topology,
                     const struct rdma_port *port, const struct nic_rules *rules)
{
    struct nic_candidate *nic = add_candidate(selection, port->name, &port->pci);
    struct nic_info *info = &nic->info;
    nic->port = port;
    memcpy(info->device, port->device, sizeof info->device);
    memcpy(info->card_path, port->card.path, sizeof info->card_path);
    info->port = port->number;
    info->kind = port->kind;
    info->guid = port->node_guid;
    info->speed_mbps = port->speed_mbps;
    info->up = port->state == PORT_STATE_ACTIVE || port->state == PORT_STATE_UNKNOWN;

    nic->gid = gid_choose(&port->gids, port->kind == NIC_EFA ? NULL : &rules->gid_subnet);
    if (nic->gid) {
        info->subnet = topology_subnet_of(topology, &nic->gid->address);
        info->gid_index = port->kind == NIC_EFA ? -1 : nic->gid->index;
    }
    if (port->kind == NIC_INFINIBAND)
        nic->pkey_index = pkey_find(&port->pkeys, rules->pkey);
    if (port->kind == NIC_ROCE || (port->kind == NIC_INFINIBAND && !rules->pkey))
        nic->pkey_index = nic->pkey_index < 0 ? 0 : nic->pkey_index;
    judge_port(nic, rules);
    /* After a flap, a port is active a little before its address is back. */
    bool lacks_address = nic->verdict == NIC_FAULTY && port->kind == NIC_ROCE;
    nic->awaited = nic->verdict == NIC_DOWN || (lacks_address && rules->gid_subnet.bits);
}

static const char *cable_of(const struct rdma_port *port)
{
    return *port->parent.address ? port->parent.address : port->pci.address;
}

/* More is better. A host may give its addresses to virtual functions, and none to their parent. */
static int fitness_of(const struct nic_candidate *nic)
{
    bool is_addressed = nic->info.kind != NIC_ROCE || (nic->gid && gid_is_routable(nic->gid));
    return 4 * (nic->verdict == NIC_SELECTED) + 2 * is_addressed + !*nic->port->parent.address;
}

/* A physical function and its virtual ones share a cable, so the fittest stands for them all. */
static void keep_one_for_each_cable(struct nic_selection *selection)
{
    struct nic_candidate *end = selection->nics + selection->count;
    for (struct nic_candidate *nic = selection->nics; nic < end; nic++) {
        const struct nic_candidate *best = nic;
        for (const struct nic_candidate *other = selection->nics; other < end; other++)
            if (other->verdict != NIC_LEFT_OUT && other->info.port == nic->info.port &&
                (*other->port->parent.address || *nic->port->parent.address) &&
                strcmp(cable_of(other->port), cable_of(nic->port)) == 0 &&
                fitness_of(other) + (other < best) > fitness_of(best))
                best = other;
        if (best != nic && nic->verdict != NIC_LEFT_OUT)
            reject(nic, NIC_LEFT_OUT, "it is another function on the cable of %s", best->info.name);
    }
}

/* Speed in Mbit/s, with 1 for each port so that unknown speeds count too. */
static uint64_t capacity_of(const struct nic_selection *selection, enum nic_kind kind, bool awaited)
{
    uint64_t total = 0;
    for (unsigned i = 0; i < selection->count; i++) {
        const struct nic_candidate *nic = &selection->nics[i];
        if ((awaited ? nic->awaited : nic->verdict == NIC_SELECTED) && nic->info.kind == kind)
            total += nic->info.speed_mbps + 1;
    }
    return total;
}

/* Keeps the kind with the most bandwidth, among the selected or the awaited. False if none is. */
static bool keep_one_kind(struct nic_selection *selection, bool awaited)
{
    static const enum nic_kind by_preference[] = {NIC_EFA, NIC_INFINIBAND, NIC_ROCE};
    enum nic_kind best = by_preference[0];
    for (size_t i = 1; i < sizeof by_preference / sizeof *by_preference; i++)
        if (capacity_of(selection, by_preference[i], awaited) >
            capacity_of(selection, best, awaited))
            best = by_preference[i];
    if (!capacity_of(selection, best, awaited))
        return false;
    for (unsigned i = 0; i < selection->count; i++) {
        struct nic_candidate *nic = &selection->nics[i];
        if (nic->verdict != NIC_LEFT_OUT && nic->info.kind && nic->info.kind != best)
            reject(nic, NIC_LEFT_OUT,
                   "it is %s, which cannot reach this node's main fabric, %s; to use it, name it "
                   "alone in nics.include",
                   nic_kind_name(nic->info.kind), nic_kind_name(best));
    }
    return true;
}

static void add_interface(struct nic_selection *selection, const struct net_interface *interface,
                          const struct nic_rules *rules, enum reach reach, enum reach best)
{
    struct nic_candidate *nic = add_candidate(selection, interface->name, &interface->pci);
    const struct subnet *address = reach_address(interface);
    bool named = is_named(&rules->include, &nic->info);
    nic->info.kind = NIC_TCP;
    nic->info.guid = interface->mac;
    nic->info.speed_mbps = interface->speed_mbps;
    nic->info.up = interface->up;
    if (address)
        nic->info.subnet = *address;

    if (!address && !named)
        selection->count--;
    else if (!passes_names(nic, rules))
        return;
    else if (!named && (reach < best || reach == REACH_CONTAINERS || reach == REACH_BMC))
        reject(nic, NIC_LEFT_OUT, "%s%s", reach_explain(reach),
               reach == REACH_LOOPBACK ? "" : "; to use it, name it in nics.include");
    else if (!interface->up)
        reject(nic, NIC_DOWN, "the interface is down");
    else if (!address)
        reject(nic, NIC_FAULTY, "the interface has no address");
    nic->awaited = nic->verdict == NIC_DOWN && named && address;
}

static void add_interfaces(struct nic_selection *selection, const struct topology *topology,
                           const struct nic_rules *rules)
{
    const struct net_interface *first = topology->interfaces;
    enum reach best = REACH_NONE;
    for (unsigned i = 0; i < topology->interface_count; i++) {
        struct nic_info named = {.port = 1};
        enum reach reach = reach_of(topology, &first[i]);
        memcpy(named.device, first[i].name, sizeof first[i].name);
        if (first[i].up && reach > best && reach != REACH_BMC && !is_named(&rules->exclude, &named))
            best = reach;
    }
    for (unsigned pass = 0; pass < 2; pass++) {
        for (unsigned i = 0; i < topology->interface_count; i++) {
            enum reach reach = reach_of(topology, &first[i]);
            if (first[i].loopback == pass)
                add_interface(selection, &first[i], rules, reach, best);
        }
    }
}

static void explain_fallback(struct nic_selection *selection, unsigned port_count)
{
    const struct nic_candidate *example = selection->nics;
    for (unsigned i = 0; i < port_count && example->verdict == NIC_LEFT_OUT; i++)
        example = &selection->nics[i];
    if (port_count)
        snprintf(selection->tcp_fallback, sizeof selection->tcp_fallback,
                 "no RDMA NIC can be used (%s: %s)", example->info.name, example->reason);
    else
        strcpy(selection->tcp_fallback, "this node has no RDMA NIC");
}

/* A misspelt name must not vanish in silence. */
static void add_missing(struct nic_selection *selection, const struct topology *topology,
                        const char *name)
{
    for (unsigned i = 0; i < selection->count; i++)
        if (answers_to(&selection->nics[i].info, name))
            return;
    struct nic_candidate *nic =
        add_candidate(selection, name, &(struct pci_location){.numa_node = -1});
    if (topology_interface(topology, name))
        reject(nic, NIC_LEFT_OUT, "a network interface, which only TCP can use");
    else
        reject(nic, NIC_FAULTY, "named in nics.include, but there is no such NIC");
}

static uint64_t hash_name(const char *name)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * UINT64_C(0x100000001b3);
    return hash | 1;
}

/* Virtual functions may have no GUID, and VLANs share a MAC address; NCCL would take them all for
 * one port. */
static void make_guid_unique(struct nic_candidate *nics, unsigned index)
{
    struct nic_info *info = &nics[index].info;
    bool unique = info->guid != 0;
    for (unsigned i = 0; unique && i < index; i++)
        unique = nics[i].info.guid != info->guid || nics[i].info.port != info->port;
    if (!unique)
        info->guid = hash_name(info->device);
}

bool nic_select(struct nic_selection *selection, const struct topology *topology,
                const struct nic_rules *rules)
{
    size_t most = topology->port_count + topology->interface_count + rules->include.count;
    *selection = (struct nic_selection){.nics = calloc(most + 1, sizeof *selection->nics)};
    if (!selection->nics)
        return false;

    for (unsigned i = 0; i < topology->port_count; i++)
        add_port(selection, topology, &topology->ports[i], rules);
    if (!rules->include.count)
        keep_one_for_each_cable(selection);
    bool has_rdma = keep_one_kind(selection, false) || keep_one_kind(selection, true);
    if (!has_rdma && rules->wish != WISH_RDMA) {
        add_interfaces(selection, topology, rules);
        if (rules->wish == WISH_ANY && !rules->include.count &&
            capacity_of(selection, NIC_TCP, false))
            explain_fallback(selection, topology->port_count);
    }
    for (unsigned i = 0; i < rules->include.count; i++)
        add_missing(selection, topology, rules->include.names[i]);
    for (unsigned i = 0; i < selection->count; i++) {
        make_guid_unique(selection->nics, i);
        selection->selected += selection->nics[i].verdict == NIC_SELECTED;
    }
    return true;
}

void nic_selection_free(struct nic_selection *selection)
{
    free(selection->nics);
    *selection = (struct nic_selection){0};
}
