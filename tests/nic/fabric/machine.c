#include "tests/nic/fabric/machine.h"

#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/settings.h"

enum {
    PARTS_MAX = 128,
    KEYS_MAX = 40,
    SOCKETS_MAX = 8,
    CLASS_BRIDGE = 0x060400,
    VENDOR_MELLANOX = 0x15b3,
    /* A PCI domain that real machines do not use. */
    SPARE_DOMAIN = 0xfe,
};

struct bus {
    char path[PCI_PATH_SIZE];
    int socket;
    unsigned domain, number, functions;
};

/* A section. A switch has its inner bus, and a NIC the bus that it is on. */
struct part {
    char kind[16], name[EMU_NAME_SIZE];
    char *keys[KEYS_MAX], *values[KEYS_MAX];
    unsigned key_count;
    struct bus bus;
    char path[PCI_PATH_SIZE], data_direct_path[PCI_PATH_SIZE];
    struct part *card;
};

static struct part parts[PARTS_MAX];
static unsigned part_count, last_bus[SOCKETS_MAX];
static struct bus roots[SOCKETS_MAX];
static const char *real_neighbour;

static int take_line(void *unused, const char *section, const char *key, const char *value)
{
    static char current[64];
    (void)unused;
    if (!part_count || strcmp(section, current) != 0) {
        snprintf(current, sizeof current, "%s", section);
        if (part_count == PARTS_MAX ||
            sscanf(section, "%15s %31s", parts[part_count].kind, parts[part_count].name) != 2)
            return 0;
        part_count++;
    }
    struct part *part = &parts[part_count - 1];
    if (part->key_count == KEYS_MAX)
        return 0;
    part->keys[part->key_count] = strdup(key);
    part->values[part->key_count++] = strdup(value);
    return 1;
}

static const char *value_of(const struct part *part, const char *key)
{
    for (unsigned i = 0; i < part->key_count; i++)
        if (strcmp(part->keys[i], key) == 0)
            return part->values[i];
    return NULL;
}

/* "copies = 3" in [nic efa_4] makes efa_4, efa_5 and efa_6. */
static bool make_copies(void)
{
    for (struct part *part = parts; part < parts + part_count; part++) {
        unsigned more = strtoul(value_of(part, "copies") ?: "1", NULL, 10) - 1;
        const char *digits = strrchr(part->name, '_');
        if (more >= PARTS_MAX - part_count || (more && !digits))
            return false;
        memmove(part + more, part, (parts + part_count - part) * sizeof *part);
        part_count += more;
        for (unsigned i = 1; i <= more; i++) {
            part[i] = *part;
            snprintf(part[i].name, sizeof part->name, "%.*s_%lu", (int)(digits - part->name),
                     part->name, strtoul(digits + 1, NULL, 10) + i);
        }
        part += more;
    }
    return true;
}

static bool is_a(const struct part *part, const char *kind)
{
    return strcmp(part->kind, kind) == 0;
}

static struct part *find_before(const struct part *limit, const char *kind, const char *name,
                                struct error *why)
{
    for (struct part *part = parts; part < limit; part++)
        if (is_a(part, kind) && strcmp(part->name, name) == 0)
            return part;
    error_set(why, ERROR_SYSTEM, "no %s called %s comes before it", kind, name);
    return NULL;
}

static struct pci_function *add_function(struct bus *bus, unsigned slot, unsigned class,
                                         unsigned vendor, unsigned device, const char *driver)
{
    unsigned index = fabric.function_count++;
    fabric.functions = alloc_grow(fabric.functions, index, index + 1, sizeof *fabric.functions);
    struct pci_function *function = &fabric.functions[index];
    *function = (struct pci_function){.class = class,
                                      .vendor = vendor,
                                      .device = device,
                                      .socket = bus->socket,
                                      .driver = driver};
    snprintf(function->path, sizeof function->path, "%s/%04x:%02x:%02x.%x", bus->path, bus->domain,
             bus->number, slot / 8, slot % 8);
    return function;
}

/* A new bus behind a bridge on `parent`. */
static struct bus branch(struct bus *parent)
{
    struct bus bus = {.socket = parent->socket, .domain = parent->domain};
    bus.number = ++last_bus[real_neighbour ? 0 : bus.socket];
    if (real_neighbour) {
        bus.domain = SPARE_DOMAIN;
        snprintf(bus.path, sizeof bus.path, "%.*s",
                 (int)(strrchr(real_neighbour, '/') - real_neighbour), real_neighbour);
    } else {
        const struct pci_function *bridge =
            add_function(parent, 8 * parent->functions++, CLASS_BRIDGE, 0x10b5, 0x8796, "pcieport");
        memcpy(bus.path, bridge->path, sizeof bus.path);
    }
    return bus;
}

static struct bus *find_parent(const struct part *part, struct error *why)
{
    const char *kind = value_of(part, "bus") ? "bus" : "switch";
    const char *above = value_of(part, kind), *text = value_of(part, "socket") ?: "0";
    if (above) {
        struct part *found = find_before(part, kind, above, why);
        return found ? &found->bus : NULL;
    }
    int socket = *text - '0';
    if (socket < 0 || socket >= SOCKETS_MAX || text[1]) {
        error_set(why, ERROR_SYSTEM, "a socket is from 0 to %d", SOCKETS_MAX - 1);
        return NULL;
    }
    struct bus *root = &roots[socket];
    fabric.socket_count = MAX(fabric.socket_count, socket + 1U);
    root->socket = socket;
    root->domain = socket;
    snprintf(root->path, sizeof root->path, "devices/pci%04x:00", socket);
    return root;
}

static bool is_roce(const struct part *part)
{
    return strcmp(value_of(part, "link") ?: "", "roce") == 0;
}

static uint32_t efa_part_of(const struct part *part)
{
    const char *link = value_of(part, "link") ?: "";
    uint32_t id = strncmp(link, "efa", 3) == 0 ? strtoul(link, NULL, 16) : 0;
    return efa_capabilities(id) ? id : 0;
}

/* Where a device goes: straight on a bus that is named, or else behind a bridge of its own. */
static struct pci_function *add_device(const struct part *part, struct bus *parent, unsigned class,
                                       unsigned vendor, unsigned device, const char *driver)
{
    struct bus own;
    if (!value_of(part, "bus") || real_neighbour) {
        own = branch(parent);
        parent = &own;
    }
    return add_function(parent, 8 * parent->functions++, class, vendor, device, driver);
}

static bool place_nic(struct part *part, struct bus *parent, struct error *why)
{
    const char *physfn = value_of(part, "physfn"), *sibling = physfn ?: value_of(part, "beside");
    const char *direct = value_of(part, "data_direct");
    struct part *card = sibling ? find_before(part, "nic", sibling, why) : part;
    struct part *other = direct ? find_before(part, "switch", direct, why) : NULL;
    if (!card || (direct && !other))
        return false;
    const char *siblings_path = card->path;
    part->card = card = card->card ?: card;
    if (efa_part_of(part)) {
        memcpy(part->path,
               add_device(part, parent, 0x020000, EFA_VENDOR, efa_part_of(part), "efa")->path,
               sizeof part->path);
        return true;
    }
    if (!sibling)
        part->bus = branch(parent);
    struct pci_function *function =
        add_function(&card->bus, card->bus.functions++, is_roce(part) ? 0x020000 : 0x020700,
                     VENDOR_MELLANOX, physfn ? 0x101e : 0x1021, "mlx5_core");
    memcpy(part->path, function->path, sizeof part->path);
    if (physfn)
        memcpy(function->physfn, siblings_path, PCI_PATH_SIZE);
    if (other) {
        struct bus bus = branch(&other->bus);
        function = add_function(&bus, 0, 0x080100, VENDOR_MELLANOX, 0x2100, "mlx5_ib");
        memcpy(part->data_direct_path, function->path, PCI_PATH_SIZE);
    }
    return true;
}

static bool place(struct part *part, struct error *why)
{
    if (is_a(part, "machine")) {
        fabric.vendor = value_of(part, "vendor");
        fabric.product = part->name;
        return true;
    }
    struct bus *parent = find_parent(part, why);
    if (!parent)
        return false;
    if (is_a(part, "nic"))
        return place_nic(part, parent, why);
    if (!is_a(part, "switch") && !is_a(part, "gpu") && !is_a(part, "bus"))
        return failed(why, ERROR_SYSTEM, "a section is a machine, a bus, a switch, a gpu or a nic");
    if (part->key_count != 1 ||
        (!value_of(part, "switch") && !value_of(part, "socket") && !value_of(part, "bus")))
        return failed(why, ERROR_SYSTEM, "it takes either a switch, a bus or a socket");
    if (real_neighbour)
        return true;
    if (is_a(part, "bus")) {
        part->bus = (struct bus){.socket = parent->socket, .number = strtoul(part->name, NULL, 16)};
        snprintf(part->bus.path, sizeof part->bus.path, "devices/pci0000:%02x", part->bus.number);
    } else if (is_a(part, "switch")) {
        struct bus bus = branch(parent);
        part->bus = branch(&bus);
    } else {
        add_device(part, parent, 0x030200, 0x10de, 0x2330, "nvidia");
    }
    return true;
}

static bool is_about_placement(const char *key)
{
    static const char *const keys[] = {"switch", "socket",      "physfn", "beside", "link",
                                       "ports",  "data_direct", "bus",    "copies"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

static bool configure(struct nic *nic, const struct part *part, struct error *why)
{
    settings_start(nic);
    for (unsigned i = 0; i < part->key_count; i++) {
        const char *key = part->keys[i];
        bool for_one = key[0] >= '1' && key[0] <= '9' && key[1] == '.';
        char target[8], setting[256];
        snprintf(target, sizeof target, "*:%c", for_one ? key[0] : '*');
        snprintf(setting, sizeof setting, "%s=%s", key + 2 * for_one, part->values[i]);
        if (!is_about_placement(key) && !settings_apply(nic, target, setting, why))
            return false;
    }
    return true;
}

static uint64_t guid_of(unsigned node, const struct part *part)
{
    return UINT64_C(0x0200005e) << 32 | node << 16 | (unsigned)(part - parts) << 8;
}

static bool make_nic(struct nic *nic, const struct part *part, unsigned *ports, struct error *why)
{
    const char *link = value_of(part, "link");
    nic->node = (nic - fabric.nics) / fabric.nics_per_node;
    nic->index = (nic - fabric.nics) % fabric.nics_per_node;
    nic->roce = is_roce(part);
    nic->efa_part = efa_part_of(part);
    nic->has_answered = alloc_zeroed(nic_total(), sizeof *nic->has_answered);
    nic->guid = guid_of(nic->node, part);
    /* The last byte is the function's index on its card, which PCI order need not follow. */
    if (nic->efa_part && value_of(part, "copies"))
        nic->guid |= (nic->index + nic->node) % 2;
    nic->card_guid = guid_of(nic->node, part->card);
    nic->last_handle = 0x100;
    nic->port_count = strtoul(value_of(part, "ports") ?: "1", NULL, 10);
    memcpy(nic->name, part->name, sizeof nic->name);
    memcpy(nic->pci_path, part->path, PCI_PATH_SIZE);
    memcpy(nic->data_direct_path, part->data_direct_path, PCI_PATH_SIZE);
    if (link && !nic->roce && !nic->efa_part && strcmp(link, "infiniband") != 0)
        return failed(why, ERROR_SYSTEM, "the link is infiniband, roce, efa0, efa1 or efa2");
    if (nic->port_count < 1 || nic->port_count > PORTS_MAX)
        return failed(why, ERROR_SYSTEM, "it can have 1 to %d ports", PORTS_MAX);
    EACH_PORT (port, nic) {
        *port = (struct port){.nic = nic, .number = port - nic->ports + 1, .place = ++*ports};
        if (nic->roce)
            snprintf(port->interface, sizeof port->interface, "emu%up%u", nic->node, port->place);
    }
    return configure(nic, part, why);
}

static bool blame(const struct part *part, struct error *why)
{
    return failed(why, ERROR_SYSTEM, "[%s %s]: %s", part->kind, part->name, why->text);
}

bool machine_read(const char *description, const char *beside, struct error *why)
{
    int line = ini_parse_string(description, take_line, NULL);
    if (line)
        return failed(why, ERROR_SYSTEM, "line %d of the machine's description makes no sense",
                      line);
    if (!make_copies())
        return failed(why, ERROR_SYSTEM, "copies need a name that ends in _NUMBER, and room");
    real_neighbour = beside;
    for (struct part *part = parts; part < parts + part_count; part++) {
        if (!place(part, why))
            return blame(part, why);
        fabric.nics_per_node += is_a(part, "nic");
    }
    if (!fabric.nics_per_node || fabric.nics_per_node > NICS_PER_NODE_MAX)
        return failed(why, ERROR_SYSTEM, "a machine has 1 to %d NICs, each with at least one key",
                      NICS_PER_NODE_MAX);
    struct nic *nic = fabric.nics =
        alloc_zeroed((size_t)fabric.node_count * fabric.nics_per_node, sizeof *fabric.nics);
    for (unsigned node = 0; node < fabric.node_count; node++) {
        unsigned ports = 0;
        for (const struct part *part = parts; part < parts + part_count; part++)
            if (is_a(part, "nic") && !make_nic(nic++, part, &ports, why))
                return blame(part, why);
    }
    return true;
}
