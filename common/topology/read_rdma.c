#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/topology/address.h"
#include "common/topology/read.h"
#include "common/topology/sysfs.h"

enum {
    NODE_TYPE_IWARP = 4,
    VENDOR_AMAZON = 0x1d0f,
};

uint64_t read_hex_groups(const char *directory, const char *name)
{
    char text[80], digits[17];
    size_t count = 0;
    sysfs_text(directory, name, text, sizeof text);
    for (const char *at = text; *at; at++) {
        if (*at == ':')
            continue;
        if (!isxdigit((unsigned char)*at) || count == sizeof digits - 1)
            return 0;
        digits[count++] = *at;
    }
    digits[count] = '\0';
    return strtoull(digits, NULL, 16);
}

/* -1 unless the entry is named by a number. */
static int number_of(const struct dirent *entry)
{
    size_t digits = strspn(entry->d_name, "0123456789");
    return digits && digits < 8 && !entry->d_name[digits] ? (int)strtol(entry->d_name, NULL, 10)
                                                          : -1;
}

static bool is_efa(const char *device_directory)
{
    char function[PATH_MAX], link[PATH_MAX], driver[PATH_MAX] = "";
    sysfs_path(function, "%s/device", device_directory);
    if (readlink(sysfs_path(link, "%s/driver", function), driver, sizeof driver - 1) < 0)
        sysfs_uevent(function, "DRIVER", driver, sizeof driver);
    return strcmp(basename(driver), "efa") == 0 ||
           sysfs_number(function, "vendor", 0) == VENDOR_AMAZON;
}

static enum nic_kind read_link_layer(const char *directory)
{
    char layer[32];
    sysfs_text(directory, "link_layer", layer, sizeof layer);
    if (strcasecmp(layer, "InfiniBand") == 0)
        return NIC_INFINIBAND;
    return strcasecmp(layer, "Ethernet") == 0 ? NIC_ROCE : 0;
}

static enum port_state read_state(const char *directory)
{
    switch (sysfs_number(directory, "state", 0)) {
    case 1:
        return PORT_STATE_DOWN;
    case 2:
    case 3:
        return PORT_STATE_WAITING;
    case 4:
    case 5:
        return PORT_STATE_ACTIVE;
    default:
        return PORT_STATE_UNKNOWN;
    }
}

/* The file reads "2.5 Gb/sec (1X SDR)". */
static unsigned read_speed(const char *directory)
{
    char text[64], *end;
    sysfs_text(directory, "rate", text, sizeof text);
    unsigned long whole = strtoul(text, &end, 10);
    unsigned tenths = *end == '.' && isdigit((unsigned char)end[1]) ? end[1] - '0' : 0;
    return whole < 1000000 ? (unsigned)whole * 1000 + tenths * 100 : 0;
}

unsigned topology_port_speed(const char *root, const char *device, unsigned port)
{
    char directory[PATH_MAX];
    return read_speed(
        sysfs_path(directory, "%s/class/infiniband/%s/ports/%u", root ?: SYSFS_ROOT, device, port));
}

static enum gid_type read_gid_type(const char *directory, int slot, enum nic_kind kind)
{
    char name[PATH_MAX], text[32];
    if (kind == NIC_INFINIBAND || kind == NIC_EFA)
        return GID_TYPE_INFINIBAND;
    sysfs_text(directory, sysfs_path(name, "gid_attrs/types/%d", slot), text, sizeof text);
    if (strcasestr(text, "v2"))
        return GID_TYPE_ROCE_V2;
    return strcasestr(text, "v1") ? GID_TYPE_ROCE_V1 : GID_TYPE_UNKNOWN;
}

static void read_gids(struct rdma_port *port, const char *directory)
{
    struct sysfs_listing slots = sysfs_list(directory, "gids");
    for (unsigned i = 0; i < slots.count; i++) {
        char name[PATH_MAX], text[64];
        struct gid_entry entry = {.index = number_of(slots.entries[i])};
        if (!sysfs_text(directory, sysfs_path(name, "gids/%d", entry.index), text, sizeof text) ||
            !ip_parse(text, &entry.address) || ip_is_unspecified(&entry.address))
            continue;
        entry.type = read_gid_type(directory, entry.index, port->kind);
        sysfs_text(directory, sysfs_path(name, "gid_attrs/ndevs/%d", entry.index), entry.interface,
                   sizeof entry.interface);
        gid_table_add(&port->gids, &entry);
        if (!port->kind && entry.type == GID_TYPE_ROCE_V2)
            port->kind = NIC_ROCE;
    }
    sysfs_listing_free(&slots);
}

static void read_pkeys(struct pkey_table *table, const char *directory)
{
    struct sysfs_listing slots = sysfs_list(directory, "pkeys");
    for (unsigned i = 0; i < slots.count; i++) {
        char name[PATH_MAX];
        int slot = number_of(slots.entries[i]);
        if (slot < 0 || slot >= PKEY_TABLE_MAX)
            continue;
        table->keys[slot] =
            (uint16_t)sysfs_number(directory, sysfs_path(name, "pkeys/%d", slot), 0);
        table->count = (unsigned)slot + 1;
    }
    sysfs_listing_free(&slots);
}

static void read_own_interface(struct rdma_port *port, const char *device_directory)
{
    char *own = port->gids.own_interface;
    if (sysfs_text(device_directory, "parent", own, IF_NAMESIZE))
        return;
    struct sysfs_listing interfaces = sysfs_list(device_directory, "device/net");
    for (unsigned i = 0; i < interfaces.count && !*own; i++) {
        char file[PATH_MAX];
        const char *name = interfaces.entries[i]->d_name;
        sysfs_path(file, "device/net/%s/dev_port", name);
        if (interfaces.count == 1 || sysfs_number(device_directory, file, -1) + 1 == port->number)
            snprintf(own, IF_NAMESIZE, "%s", name);
    }
    sysfs_listing_free(&interfaces);
}

static void read_port(struct rdma_port *port, const char *device_directory, bool with_tables)
{
    char directory[PATH_MAX];
    sysfs_path(directory, "%s/ports/%u", device_directory, port->number);
    port->node_guid = read_hex_groups(device_directory, "node_guid");
    port->iwarp = sysfs_number(device_directory, "node_type", 0) == NODE_TYPE_IWARP;
    port->kind = is_efa(device_directory) ? NIC_EFA : read_link_layer(directory);
    port->state = read_state(directory);
    port->speed_mbps = read_speed(directory);
    if (with_tables) {
        read_gids(port, directory);
        read_pkeys(&port->pkeys, directory);
    }
    read_own_interface(port, device_directory);
    if (port->iwarp)
        port->kind = 0;
}

static bool read_device(struct topology *topology, const char *root, const char *device,
                        bool with_tables)
{
    char directory[PATH_MAX];
    sysfs_path(directory, "%s/class/infiniband/%s", root, device);
    struct pci_location pci = pci_locate(root, "infiniband", device);
    struct sysfs_listing numbers = sysfs_list(directory, "ports");
    /* A device whose ports cannot be listed is still shown, as an unknown port 1. */
    unsigned count = numbers.count ? numbers.count : 1;
    struct rdma_port *ports =
        reallocarray(topology->ports, topology->port_count + count, sizeof *ports);
    for (unsigned i = 0; ports && i < count; i++) {
        int number = numbers.count ? number_of(numbers.entries[i]) : 1;
        if (number < 0)
            continue;
        struct rdma_port *port = &ports[topology->port_count++];
        *port = (struct rdma_port){.number = (unsigned)number,
                                   .pci = pci,
                                   .card = pci_locate_card(root, &pci),
                                   .parent = pci_locate_parent(root, &pci)};
        snprintf(port->device, sizeof port->device, "%s", device);
        snprintf(port->name, sizeof port->name, count > 1 ? "%s:%d" : "%s", port->device, number);
        read_port(port, directory, with_tables);
    }
    sysfs_listing_free(&numbers);
    if (ports)
        topology->ports = ports;
    return ports != NULL;
}

bool read_rdma_ports(struct topology *topology, const char *root, bool with_tables)
{
    bool ok = true;
    struct sysfs_listing devices = sysfs_list(root, "class/infiniband");
    for (unsigned i = 0; ok && i < devices.count; i++)
        ok = read_device(topology, root, devices.entries[i]->d_name, with_tables);
    sysfs_listing_free(&devices);
    return ok;
}
