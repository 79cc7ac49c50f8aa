/* doctor: NICs, as the daemon reports them or, without one, as it would find them. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/describe.h"
#include "client/ctl/doctor.h"
#include "common/topology/address.h"
#include "common/topology/reach.h"
#include "common/topology/sysfs.h"

#define LINK_REMEDY                                                                            \
    "check the cable, the switch port and, on InfiniBand, the subnet manager; if the port is " \
    "spare, name it in nics.exclude"
#define ADDRESS_REMEDY "give the port's interface an IP address; see `ferryctl explain gid`"

enum {
    RECENT_MS = 10 * 60 * 1000
};

static void check_gid(struct doctor *doctor, const char *name, const struct gid_entry *gid)
{
    char address[IP_TEXT_SIZE];
    if (gid->type == GID_TYPE_ROCE_V1)
        find(doctor, LEVEL_WARNING, "enable RoCE v2 on the NIC; see `ferryctl explain gid`",
             "%s has only RoCE v1 GIDs, which cannot cross a router", name);
    /* Two nodes on one cable give themselves such addresses, and they work. */
    if (ip_is_v4(&gid->address) && ip_is_link_local(&gid->address))
        find(doctor, LEVEL_NOTE, "",
             "%s's address, %s, reaches only what is on the same cable or switch", name,
             ip_format(&gid->address, address));
    else if (!gid_is_routable(gid))
        find(doctor, LEVEL_WARNING, ADDRESS_REMEDY, "%s's GID, %s, is not routable", name,
             ip_format(&gid->address, address));
}

static void check_gid_in_use(struct doctor *doctor, const Ferry__Nic *nic)
{
    const struct topology *topology = &doctor->node.topology;
    struct gid_entry gid = {0};
    struct subnet address;
    if (strcmp(nic->fabric, nic_kind_name(NIC_ROCE)) != 0 || !subnet_parse(nic->address, &address))
        return;
    gid.address = address.address;
    /* Inside a container the table may be hidden, and the type stays unknown. */
    for (unsigned i = 0; i < topology->port_count; i++) {
        const struct rdma_port *port = &topology->ports[i];
        for (unsigned j = 0; strcmp(port->name, nic->name) == 0 && j < port->gids.count; j++)
            if (port->gids.entries[j].index == nic->gid_index)
                gid.type = port->gids.entries[j].type;
    }
    check_gid(doctor, nic->name, &gid);
}

static void check_speed(struct doctor *doctor, const char *name, unsigned speed, unsigned top_speed)
{
    if (speed && speed < top_speed)
        find(doctor, LEVEL_WARNING,
             "check the cable, or name it in nics.exclude and restart ferryd",
             "%s runs at %s, and the fastest NIC at %s", name, as_bit_rate(speed * 1e6).text,
             as_bit_rate(top_speed * 1e6).text);
}

/* A network under load has some pauses and congestion, but should have no errors. */
static void check_counters(struct doctor *doctor, const Ferry__Nic *nic)
{
    struct words errors = {""}, others = {""};
    for (size_t i = 0; i < nic->n_counters; i++) {
        const Ferry__Counter *counter = nic->counters[i];
        if (counter->rise)
            words_add(strcmp(counter->kind, "error") == 0 ? &errors : &others, ", ",
                      words("%s by %s", counter->name, as_number(counter->rise).text).text);
    }
    if (*errors.text)
        find(doctor, LEVEL_WARNING, "check the cable, the transceiver and the switch port",
             "%s's error counters have just risen: %s", nic->name, errors.text);
    if (*others.text)
        find(doctor, LEVEL_NOTE,
             "if jobs are slow, check the switches' PFC and ECN, and nics.traffic_class",
             "%s's pause and congestion counters have just risen: %s", nic->name, others.text);
}

static void check_nic_in_use(struct doctor *doctor, const Ferry__Nic *nic, unsigned top_speed)
{
    if (nic->up)
        pass(doctor, "%s is up (%s, %s)", nic->name, nic->fabric, or_dash(nic->address));
    else
        find(doctor, LEVEL_ERROR, LINK_REMEDY, "%s is down", nic->name);
    if (nic->flaps || nic->faults)
        find(doctor, nic->trouble_age_ms < RECENT_MS ? LEVEL_WARNING : LEVEL_NOTE,
             "see `ferryctl events`; check the cable and the switch port. This is a warning for "
             "ten minutes",
             "%s has had %s and %s", nic->name, as_count(nic->flaps, "flap").text,
             as_count(nic->faults, "fault").text);
    if (nic->up)
        check_speed(doctor, nic->name, nic->speed_mbps, top_speed);
    check_counters(doctor, nic);
    if (*nic->pci_path && !sysfs_exists(nic->pci_path, "."))
        find(doctor, LEVEL_WARNING, "mount /sys in the container",
             "NCCL cannot place %s among the GPUs, because %s is not visible here", nic->name,
             nic->pci_path);
    check_gid_in_use(doctor, nic);
}

static void check_reported_nics(struct doctor *doctor, const Ferry__Report *report)
{
    unsigned top_speed = 0;
    for (size_t i = 0; i < report->n_nics; i++)
        if (report->nics[i]->usable && report->nics[i]->speed_mbps > top_speed)
            top_speed = report->nics[i]->speed_mbps;
    for (size_t i = 0; i < report->n_nics; i++) {
        const Ferry__Nic *nic = report->nics[i];
        if (nic->usable)
            check_nic_in_use(doctor, nic, top_speed);
        else if (nic->drained)
            find(doctor, LEVEL_WARNING, words("run `ferryctl undrain --nic %s`", nic->name).text,
                 "%s is not used: %s", nic->name, nic->reason);
        else if (nic->left_out)
            find(doctor, LEVEL_NOTE, "to use it, change the [nics] settings and restart ferryd",
                 "%s is not used: %s", nic->name, nic->reason);
        else
            find(doctor, LEVEL_WARNING,
                 "if it should be used, mend that; ferryd takes up an RDMA NIC within a minute, "
                 "and another at its next restart",
                 "%s is not used: %s", nic->name, nic->reason);
    }
}

/* libibverbs hides why it could not open a device, so the node is tried directly. */
static void check_device_node(struct doctor *doctor, const struct rdma_port *port)
{
    struct sysfs_listing nodes = sysfs_list(SYSFS_ROOT, "class/infiniband_verbs");
    struct words path = {""};
    for (unsigned i = 0; i < nodes.count; i++) {
        char device[sizeof port->device];
        const char *name = nodes.entries[i]->d_name;
        sysfs_text(SYSFS_ROOT, words("class/infiniband_verbs/%s/ibdev", name).text, device,
                   sizeof device);
        if (strcmp(device, port->device) == 0)
            path = words("/dev/infiniband/%s", name);
    }
    sysfs_listing_free(&nodes);
    if (!path.text[0])
        find(doctor, LEVEL_WARNING, "load the ib_uverbs module", "%s has no uverbs device",
             port->name);
    else if (access(path.text, R_OK | W_OK) != 0)
        find(doctor, LEVEL_NOTE, "let ferryd's user or container open it; jobs need no access",
             "a ferryd started from here could not open %s for %s: %s", path.text, port->name,
             strerror(errno));
}

static void check_candidate(struct doctor *doctor, const struct nic_candidate *nic)
{
    const char *name = nic->info.name;
    switch (nic->verdict) {
    case NIC_SELECTED:
        pass(doctor, "%s can be used (%s, %s)", name, nic_kind_name(nic->info.kind),
             ip_format(&nic->info.subnet.address, (char[IP_TEXT_SIZE]){0}));
        if (nic->info.kind == NIC_ROCE)
            check_gid(doctor, name, nic->gid);
        if (!doctor->call->sysfs && nic->port)
            check_device_node(doctor, nic->port);
        break;
    case NIC_LEFT_OUT:
        find(doctor, LEVEL_NOTE, "", "%s would be left out: %s", name, nic->reason);
        break;
    case NIC_DOWN:
        find(doctor, LEVEL_WARNING, LINK_REMEDY, "%s: %s", name, nic->reason);
        break;
    case NIC_FAULTY:
        find(doctor, LEVEL_ERROR, nic->info.kind ? ADDRESS_REMEDY : "name it in nics.exclude",
             "%s: %s", name, nic->reason);
        break;
    }
}

static void check_own_address(struct doctor *doctor)
{
    char text[IP_TEXT_SIZE];
    struct ip_address address = reach_own_address(&doctor->node.topology);
    if (!ip_is_loopback(&address))
        pass(doctor, "peers would be told to dial %s", ip_format(&address, text));
    else if (doctor->node.topology.interface_count)
        find(doctor, LEVEL_ERROR, "give an interface an address, or set peers.advertise",
             "this node has no address that other nodes can reach");
}

void check_nics(struct doctor *doctor)
{
    const struct nic_selection *selection = &doctor->node.selection;
    unsigned top_speed = 0, ports = 0;
    if (doctor->node.daemon.report) {
        check_reported_nics(doctor, doctor->node.daemon.report);
        return;
    }
    for (const struct nic_candidate *nic = selection->nics;
         nic < selection->nics + selection->count; nic++) {
        ports += nic->port && nic->verdict == NIC_SELECTED;
        if (nic->verdict == NIC_SELECTED && nic->info.speed_mbps > top_speed)
            top_speed = nic->info.speed_mbps;
    }
    for (const struct nic_candidate *nic = selection->nics;
         nic < selection->nics + selection->count; nic++) {
        check_candidate(doctor, nic);
        if (nic->verdict == NIC_SELECTED)
            check_speed(doctor, nic->info.name, nic->info.speed_mbps, top_speed);
    }
    if (!ports)
        find(doctor, LEVEL_WARNING,
             doctor->node.topology.port_count
                 ? "mend the ports above"
                 : "if the node has one, load its driver and ib_uverbs; if not, set nics.backend "
                   "to tcp and start ferryd",
             "no RDMA NIC can be used, so traffic would go over TCP");
    check_own_address(doctor);
}
