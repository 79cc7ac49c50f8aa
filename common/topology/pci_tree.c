#include "common/topology/pci_tree.h"

#include <endian.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/sysfs.h"

enum {
    VENDOR_NVIDIA = 0x10de,
    BASE_CLASS_NETWORK = 0x02,
    BASE_CLASS_DISPLAY = 0x03,
    BASE_CLASS_BRIDGE = 0x06,
    EXTENDED_SPACE_START = 0x100,
    CAPABILITY_SIZE = 8,
};

static uint32_t word_at(const uint8_t *config, size_t offset)
{
    uint32_t word;
    memcpy(&word, config + offset, sizeof word);
    return le32toh(word);
}

enum acs acs_from_config(const uint8_t *config, size_t size)
{
    size_t at = EXTENDED_SPACE_START;
    /* The count ends a list that loops. */
    for (int steps = 0; steps < PCI_CONFIG_SIZE / 4 && at + CAPABILITY_SIZE <= size; steps++) {
        uint32_t header = word_at(config, at);
        if (header == UINT32_MAX)
            break;
        if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS) {
            uint32_t control = word_at(config, at + PCI_ACS_CAP) >> 16;
            return control & (PCI_ACS_RR | PCI_ACS_CR) ? ACS_REDIRECT : ACS_OFF;
        }
        at = PCI_EXT_CAP_NEXT(header);
        if (at < EXTENDED_SPACE_START)
            return ACS_OFF;
    }
    return ACS_UNKNOWN;
}

const char *acs_name(enum acs acs)
{
    static const char *const names[] = {
        [ACS_UNKNOWN] = "unknown", [ACS_OFF] = "off", [ACS_REDIRECT] = "redirect"};
    return names[acs];
}

struct reader {
    struct pci_tree *tree;
    bool ok;
};

/* The speed reads "16.0 GT/s PCIe". Only 2.5 has a fraction. */
static struct pci_link read_link(const char *directory, const char *width, const char *speed)
{
    long lanes = sysfs_number(directory, width, 0), whole = sysfs_number(directory, speed, 0);
    /* A link that is down or hidden has 0, 63 or 255 lanes. */
    if (lanes <= 0 || lanes > 32 || whole <= 0 || whole > 1000)
        return (struct pci_link){0};
    return (struct pci_link){(unsigned)lanes, whole == 2 ? 2500 : (unsigned)whole * 1000};
}

static bool read_switch_links(struct pci_tree *tree, const char *root)
{
    bool ok = true;
    struct sysfs_listing switches = sysfs_list(root, SWITCH_LINKS_DIRECTORY);
    for (unsigned i = 0; i < switches.count; i++) {
        char path[PATH_MAX];
        const char *name = switches.entries[i]->d_name;
        struct sysfs_listing peers =
            sysfs_list(root, sysfs_path(path, SWITCH_LINKS_DIRECTORY "/%s", name));
        for (unsigned j = 0; j < peers.count; j++)
            ok &= switch_links_add(&tree->links, name, peers.entries[j]->d_name);
        sysfs_listing_free(&peers);
    }
    sysfs_listing_free(&switches);
    return ok;
}

static void add_function(const struct pci_location *location, const char *directory, void *context)
{
    struct reader *reader = context;
    struct pci_tree *tree = reader->tree;
    if (pci_tree_find(tree, location->address))
        return;
    struct pci_function *functions =
        reallocarray(tree->functions, tree->count + 1, sizeof *functions);
    if (!functions) {
        reader->ok = false;
        return;
    }
    tree->functions = functions;

    long base_class = sysfs_number(directory, "class", 0) >> 16;
    struct pci_function *function = &functions[tree->count++];
    *function = (struct pci_function){
        .location = *location,
        .vendor = (uint16_t)sysfs_number(directory, "vendor", 0),
        .device = (uint16_t)sysfs_number(directory, "device", 0),
        .subsystem_vendor = (uint16_t)sysfs_number(directory, "subsystem_vendor", 0),
        .subsystem_device = (uint16_t)sysfs_number(directory, "subsystem_device", 0),
        .may_be_bridge = !base_class || base_class == BASE_CLASS_BRIDGE,
    };
    function->is_gpu = base_class == BASE_CLASS_DISPLAY &&
                       (!function->vendor || function->vendor == VENDOR_NVIDIA);
    if (function->may_be_bridge || function->is_gpu || base_class == BASE_CLASS_NETWORK) {
        function->link = read_link(directory, "current_link_width", "current_link_speed");
        function->best_link = read_link(directory, "max_link_width", "max_link_speed");
    }
    /* Reading a device's configuration wakes it, so only bridges are asked. */
    if (function->may_be_bridge) {
        uint8_t config[PCI_CONFIG_SIZE];
        function->acs =
            acs_from_config(config, sysfs_bytes(directory, "config", config, sizeof config));
    }
}

static int compare_functions(const void *a, const void *b)
{
    return pci_compare(&((const struct pci_function *)a)->location,
                       &((const struct pci_function *)b)->location);
}

bool pci_tree_read(struct pci_tree *tree, const char *root)
{
    struct reader reader = {tree, true};
    *tree = (struct pci_tree){0};
    pci_each(root ? root : SYSFS_ROOT, add_function, &reader);
    reader.ok &= read_switch_links(tree, root ? root : SYSFS_ROOT);
    if (!reader.ok)
        pci_tree_free(tree);
    if (tree->count)
        qsort(tree->functions, tree->count, sizeof *tree->functions, compare_functions);
    return reader.ok;
}

void pci_tree_free(struct pci_tree *tree)
{
    free(tree->functions);
    free(tree->links.pairs);
    *tree = (struct pci_tree){0};
}

const struct pci_function *pci_tree_find(const struct pci_tree *tree, const char *address)
{
    for (unsigned i = 0; i < tree->count; i++)
        if (strcmp(tree->functions[i].location.address, address) == 0)
            return &tree->functions[i];
    return NULL;
}
