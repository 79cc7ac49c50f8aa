/* A snapshot of the node's RDMA ports and network interfaces. Its caller owns it; any thread. */
#pragma once

#include "common/topology/gid.h"
#include "common/topology/pci.h"

/* In a copy of /sys, a file of "INTERFACE ADDRESS/BITS" lines stands in for the kernel's list. */
#define TOPOLOGY_ADDRESS_FILE "ferry-addresses"
/* And one with a line for each interface that has a default route. */
#define TOPOLOGY_ROUTE_FILE "ferry-default-routes"
/* In the vital product data of a NIC that manages NVSwitches. */
#define NVSWITCH_MARK "SMDL=SW_MNG"

enum port_state {
    PORT_STATE_UNKNOWN,
    PORT_STATE_DOWN,
    /* The link is up, but no subnet manager has configured it. */
    PORT_STATE_WAITING,
    PORT_STATE_ACTIVE,
};

struct rdma_port {
    /* The device, with ":PORT" if it has several. */
    char name[NIC_NAME_SIZE];
    char device[64];
    unsigned number;
    /* 0 if it is none that Ferry knows. */
    enum nic_kind kind;
    bool iwarp;
    enum port_state state;
    /* These two are 0 if unknown. */
    uint64_t node_guid;
    unsigned speed_mbps;
    /* `parent` is a virtual function's physical one, if that can be seen. */
    struct pci_location pci, card, parent;
    /* It is cabled to the board's NVSwitches, to manage them, and to nothing else. */
    bool manages_nvswitch;
    struct gid_table gids;
    struct pkey_table pkeys;
};

enum {
    INTERFACE_ADDRESS_MAX = 64
};

struct net_interface {
    char name[IF_NAMESIZE];
    bool up, loopback;
    /* A VPN or the like; a USB device, as a BMC's is; and one that a default route leaves by. */
    bool is_tunnel, is_usb, has_default_route;
    /* These two are 0 if unknown. */
    uint64_t mac;
    unsigned speed_mbps;
    struct pci_location pci;
    unsigned address_count;
    struct subnet addresses[INTERFACE_ADDRESS_MAX];
};

/* Both arrays are in PCI order, then by name. */
struct topology {
    struct rdma_port *ports;
    unsigned port_count;
    struct net_interface *interfaces;
    unsigned interface_count;
};

/* `root` is a copy of /sys, or NULL for this machine. False only when memory runs out. */
bool topology_read(struct topology *topology, const char *root);
/* Only this machine's interfaces, which is far quicker. */
bool topology_read_interfaces(struct topology *topology);
/* Only root can read the marks of NVSwitch's ports. This reads them for all later calls, and must
 * come before any thread starts. */
void topology_remember_marks(void);
void topology_free(struct topology *topology);
/* An RDMA port's speed now, in Mbit/s; 0 if it is unknown. */
unsigned topology_port_speed(const char *root, const char *device, unsigned port);

const struct net_interface *topology_interface(const struct topology *topology, const char *name);
bool topology_has_address(const struct topology *topology, const struct ip_address *ip);
/* The address with the size of its interface's subnet, or 128 bits if no interface has it. */
struct subnet topology_subnet_of(const struct topology *topology, const struct ip_address *ip);
/* Completes a table of this port that was filled elsewhere, as from ibv_query_gid_table: sets
 * own_interface and each entry's in_container. */
void topology_place_gids(const struct topology *topology, const struct rdma_port *port,
                         struct gid_table *table);
