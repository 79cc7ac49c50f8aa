/* An HGX B200 board has a ConnectX of its own, whose InfiniBand ports reach only its NVSwitches. */
#include <string.h>

#include "common/topology/read.h"
#include "common/topology/sysfs.h"

enum {
    /* Reading the data is slow, and the cluster's NICs need not be asked. */
    SPEED_MAX_MBPS = 100000,
    /* No other card has so many InfiniBand functions. */
    FUNCTIONS_OF_BRIDGE = 4,
    MARKED_MAX = 8,
};

static struct {
    unsigned count;
    char cards[MARKED_MAX][PCI_ADDRESS_SIZE];
} remembered;

static bool is_candidate(const struct rdma_port *port)
{
    return port->kind == NIC_INFINIBAND && port->speed_mbps <= SPEED_MAX_MBPS &&
           *port->card.address && !*port->parent.address;
}

static bool share_card(const struct rdma_port *a, const struct rdma_port *b)
{
    return strcmp(a->card.address, b->card.address) == 0;
}

/* Only some of a card's functions may carry the mark. */
static bool is_marked(const struct topology *topology, const char *root,
                      const struct rdma_port *port)
{
    unsigned functions = 0;
    bool was_read = false;
    for (unsigned i = 0; i < topology->port_count; i++)
        functions += is_candidate(&topology->ports[i]) && share_card(port, &topology->ports[i]) &&
                     topology->ports[i].number == 1;
    for (unsigned i = 0; i < topology->port_count && functions > 1; i++) {
        char name[PATH_MAX], data[1024];
        if (!is_candidate(&topology->ports[i]) || !share_card(port, &topology->ports[i]))
            continue;
        size_t size = sysfs_bytes(
            root, sysfs_path(name, "class/infiniband/%s/device/vpd", topology->ports[i].device),
            data, sizeof data);
        if (memmem(data, size, NVSWITCH_MARK, strlen(NVSWITCH_MARK)))
            return true;
        was_read |= size > 0;
    }
    return !was_read && functions >= FUNCTIONS_OF_BRIDGE;
}

static bool was_marked(const struct rdma_port *port)
{
    for (unsigned i = 0; i < remembered.count; i++)
        if (strcmp(remembered.cards[i], port->card.address) == 0)
            return true;
    return false;
}

void mark_nvswitch_ports(struct topology *topology, const char *root)
{
    for (unsigned i = 0; i < topology->port_count; i++) {
        struct rdma_port *port = &topology->ports[i];
        if (was_marked(port))
            port->manages_nvswitch = true;
        else if (i && is_candidate(port) && is_candidate(port - 1) && share_card(port, port - 1))
            port->manages_nvswitch = port[-1].manages_nvswitch;
        else
            port->manages_nvswitch = is_candidate(port) && is_marked(topology, root, port);
    }
}

void remember_nvswitch_ports(const struct topology *topology)
{
    for (unsigned i = 0; i < topology->port_count && remembered.count < MARKED_MAX; i++)
        if (topology->ports[i].manages_nvswitch && !was_marked(&topology->ports[i]))
            memcpy(remembered.cards[remembered.count++], topology->ports[i].card.address,
                   PCI_ADDRESS_SIZE);
}
