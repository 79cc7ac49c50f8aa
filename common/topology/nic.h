/* What is known of one NIC port. Plain values. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The numbers travel in handles and between daemons. */
enum nic_kind {
    NIC_TCP = 1,
    NIC_INFINIBAND = 2,
    NIC_ROCE = 3,
    NIC_EFA = 4,
};

/* An IPv6 address or a GID, with IPv4 mapped into it (::ffff:a.b.c.d). */
struct ip_address {
    uint8_t bytes[16];
};

/* `bits` counts from the first of the 128, so an IPv4 /24 is 120. */
struct subnet {
    struct ip_address address;
    uint8_t bits;
};

enum {
    NIC_NAME_SIZE = 72,
    IP_TEXT_SIZE = 48,
};

struct nic_info {
    /* Unique on the node: the device or interface, with ":PORT" if the device has several. */
    char name[NIC_NAME_SIZE];
    char device[64];
    unsigned port;
    enum nic_kind kind;
    /* With `port`, it identifies the NIC across restarts. Never 0. */
    uint64_t guid;
    unsigned speed_mbps;
    bool up;
    /* The resolved sysfs directory of its PCI function; empty if it has none. */
    char pci_path[256];
    /* The same for the first function of its card, whose PCI link it shares. */
    char card_path[256];
    /* -1 if unknown. */
    int numa_node;
    /* The address or GID in use, with its subnet's size, or 128 bits if that is unknown. */
    struct subnet subnet;
    /* -1 where GIDs do not apply. */
    int gid_index;
};

const char *nic_kind_name(enum nic_kind kind);
