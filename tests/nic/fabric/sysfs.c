#include "tests/nic/fabric/sysfs.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/topology/topology.h"
#include "tests/nic/fabric/files.h"
#include "tests/nic/fabric/firmware.h"

static const char *in_sys(unsigned node, const char *path)
{
    return text("%u/sys/%s", node, path);
}

/* As in "fe80:0000". */
static const char *groups(const uint8_t *bytes, size_t size)
{
    char digits[48], *end = digits;
    for (size_t i = 0; i < size; i += 2)
        end += sprintf(end, "%s%02x%02x", i ? ":" : "", bytes[i], bytes[i + 1]);
    return text("%s", digits);
}

static void put_guid(const char *directory, const char *name, uint64_t guid)
{
    guid = htobe64(guid);
    put_file(directory, name, "%s", groups((uint8_t *)&guid, sizeof guid));
}

static void put_interface(const struct port *port)
{
    const struct nic *nic = port->nic;
    const char *function = in_sys(nic->node, nic->pci_path);
    const char *directory = text("%s/net/%s", function, port->interface);
    put_file(directory, "dev_port", "%u", port->number - 1);
    put_file(directory, "operstate", port->state == IBV_PORT_ACTIVE ? "up" : "down");
    put_file(directory, "speed", "%lu", port->gbps * 1000);
    put_file(directory, "address", "02:00:5e:00:%02x:%02x", nic->node, port->place);
    put_link(directory, "device", function);
    put_link(in_sys(nic->node, "class/net"), port->interface, directory);
}

static void put_port(const char *device, const struct port *port)
{
    static const char *const states[] = {NULL, "DOWN", "INIT", NULL, "ACTIVE"};
    bool roce = port->nic->roce, efa = port->nic->efa_part;
    char directory[PATH_MAX];
    uint8_t code;
    const char *rate;
    snprintf(directory, sizeof directory, "%s/ports/%u", device, port->number);
    speed_codes(port->gbps, &code, &code, &rate);
    put_file(directory, "link_layer", roce ? "Ethernet" : efa ? "Unknown" : "InfiniBand");
    put_file(directory, "rate", "%lu Gb/sec (%s)", port->gbps, rate);
    put_file(directory, "lid", "0x%lx",
             roce || efa || port->state != IBV_PORT_ACTIVE ? 0 : port->lid);
    for (unsigned i = 0; i < (efa ? 1 : GID_SLOTS); i++) {
        const struct gid_slot *slot = &port->gids[i];
        put_file(directory, text("gid_attrs/types/%u", i), "%s",
                 !slot->used                          ? ""
                 : slot->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2"
                                                      : "IB/RoCE v1");
        if (roce)
            put_file(directory, text("gid_attrs/ndevs/%u", i), "%s",
                     slot->used ? port->interface : "");
        put_file(directory, text("gids/%u", i), "%s", groups(slot->gid.raw, 16));
    }
    for (unsigned i = 0; i < (roce || efa ? 1 : PKEY_SLOTS); i++)
        put_file(directory, text("pkeys/%u", i), "0x%04x", port->pkeys[i]);
    put_file(directory, "phys_state", port->state == IBV_PORT_DOWN ? "2: Polling" : "5: LinkUp");
    put_file(directory, "state", "%lu: %s", port->state, states[port->state]);
    if (roce)
        put_interface(port);
}

/* Ferry reads a copy of sysfs with no help from the kernel, so it finds the addresses here. */
static void put_addresses(unsigned node)
{
    char lines[4000] = "", *end = lines;
    EACH_NIC (nic) {
        EACH_PORT (port, nic) {
            for (unsigned i = 0; nic->node == node && i < GID_SLOTS; i++) {
                const uint8_t *raw = port->gids[i].gid.raw;
                if (port->gids[i].type != IBV_GID_TYPE_ROCE_V2 || end + 80 > lines + sizeof lines)
                    continue;
                end += raw[0] ? sprintf(end, "%s %s/64\n", port->interface, groups(raw, 16))
                              : sprintf(end, "%s %u.%u.%u.%u/16\n", port->interface, raw[12],
                                        raw[13], raw[14], raw[15]);
            }
        }
    }
    put_file(text("%u/sys", node), TOPOLOGY_ADDRESS_FILE, "%s", lines);
}

/* The entry in the class comes last and goes first, so that no one sees half a device. */
void sysfs_update(const struct nic *nic)
{
    char function[PATH_MAX], device[PATH_MAX], uverbs[16];
    snprintf(function, sizeof function, "%s", in_sys(nic->node, nic->pci_path));
    snprintf(device, sizeof device, "%s/infiniband/%s", function, nic->name);
    snprintf(uverbs, sizeof uverbs, "uverbs%u", nic->index);
    if (!nic->set.present) {
        remove(text("%u/sys/class/infiniband/%s", nic->node, nic->name));
        remove(text("%u/sys/class/infiniband_verbs/%s", nic->node, uverbs));
        remove(text("%u/dev/infiniband/%s", nic->node, uverbs));
        remove_tree(device);
        return;
    }
    put_guid(device, "node_guid", nic->guid);
    put_guid(device, "sys_image_guid", nic->card_guid);
    put_file(device, "node_type", nic->efa_part ? "7: unspecified" : "1: CA");
    put_file(device, "board_id", "emulated");
    put_link(device, "device", function);
    for (unsigned i = 0; i < nic->port_count; i++)
        put_port(device, &nic->ports[i]);
    if (nic->roce)
        put_addresses(nic->node);

    const char *verbs = text("%s/infiniband_verbs/%s", function, uverbs);
    put_file(verbs, "ibdev", "%s", nic->name);
    put_link(verbs, "device", function);
    put_link(in_sys(nic->node, "class/infiniband_verbs"), uverbs, verbs);
    put_file(text("%u/dev/infiniband", nic->node), uverbs, "%s", "");
    chmod(text("%u/dev/infiniband/%s", nic->node, uverbs), 0666);
    put_link(in_sys(nic->node, "class/infiniband"), nic->name, device);
}

static void put_function(unsigned node, const struct pci_function *function)
{
    const char *directory = in_sys(node, function->path), *address = basename(directory);
    const char *driver = in_sys(node, text("bus/pci/drivers/%s", function->driver));
    put_file(directory, "class", "0x%06x", function->class);
    put_file(directory, "vendor", "0x%04x", function->vendor);
    put_file(directory, "device", "0x%04x", function->device);
    put_file(directory, "subsystem_vendor", "0x%04x", function->vendor);
    put_file(directory, "subsystem_device", "0x0001");
    put_file(directory, "numa_node", "%d", function->socket);
    put_file(directory, "max_link_speed", "32.0 GT/s PCIe");
    put_file(directory, "max_link_width", "16");
    put_file(directory, "uevent", "DRIVER=%s\nPCI_SLOT_NAME=%s", function->driver, address);
    put_directory(driver, ".");
    put_link(directory, "driver", driver);
    put_link(directory, "subsystem", in_sys(node, "bus/pci"));
    put_link(in_sys(node, "bus/pci/devices"), address, directory);
    if (*function->physfn) {
        const char *physical = in_sys(node, function->physfn);
        unsigned number = 0;
        for (const struct pci_function *other = fabric.functions; other < function; other++)
            number += strcmp(other->physfn, function->physfn) == 0;
        put_link(directory, "physfn", physical);
        put_link(physical, text("virtfn%u", number), directory);
    }
    /* NCCL finds a function from its bus. */
    const char *bus = text("%.7s", address);
    const char *bus_directory =
        text("%.*s/pci_bus/%s", (int)(address - 1 - directory), directory, bus);
    put_directory(bus_directory, ".");
    put_link(in_sys(node, "class/pci_bus"), bus, bus_directory);
}

/* The real cores are dealt out to the sockets. */
static void put_socket(unsigned node, unsigned socket)
{
    const char *directory = text("%u/sys/devices/system/node/node%u", node, socket);
    unsigned cores = sysconf(_SC_NPROCESSORS_ONLN);
    unsigned first = socket * cores / fabric.socket_count;
    unsigned end = MAX(first + 1, (socket + 1) * cores / fabric.socket_count);
    char map[1024], *at = map;
    for (unsigned word = MIN((cores + 31) / 32, 100); word--;) {
        uint32_t bits = 0;
        for (unsigned core = first; core < end; core++)
            bits |= core / 32 == word ? 1U << core % 32 : 0;
        at += sprintf(at, "%08x%s", bits, word ? "," : "");
    }
    put_file(directory, "cpulist", "%u-%u", first, end - 1);
    put_file(directory, "cpumap", "%s", map);
}

void sysfs_create(void)
{
    for (unsigned node = 0; node < fabric.node_count; node++) {
        put_directory(in_sys(node, "class"), "infiniband");
        put_file(in_sys(node, "class/infiniband_verbs"), "abi_version", "6");
        put_directory(text("%u/dev", node), "infiniband");
        for (unsigned i = 0; i < fabric.function_count; i++)
            put_function(node, &fabric.functions[i]);
        put_file(in_sys(node, "devices/virtual/dmi/id"), "sys_vendor", "%s", fabric.vendor ?: "");
        put_file(in_sys(node, "devices/virtual/dmi/id"), "product_name", "%s",
                 fabric.product ?: "");
        if (fabric.real_sysfs)
            continue;
        for (unsigned socket = 0; socket < fabric.socket_count; socket++)
            put_socket(node, socket);
        put_file(in_sys(node, "devices/system/node"), "online", "0-%u", fabric.socket_count - 1);
    }
    EACH_NIC (nic) {
        if (nic->set.peermem)
            put_file(in_sys(nic->node, "module/nvidia_peermem"), "version", "emulated");
        sysfs_update(nic);
    }
}
