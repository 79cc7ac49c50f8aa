/* A snapshot of every PCI function, for finding routes from GPUs. Its caller owns it; any thread.
 */
#pragma once

#include <stdint.h>

#include "common/topology/topo_file.h"

/* What a bridge's Access Control Services do with peer-to-peer traffic. */
enum acs {
    /* Extended configuration space is unreadable, as it is for all but root. */
    ACS_UNKNOWN,
    ACS_OFF,
    ACS_REDIRECT,
};

struct pci_function {
    struct pci_location location;
    /* Each is 0 if unknown. */
    uint16_t vendor, device, subsystem_vendor, subsystem_device;
    bool is_gpu, may_be_bridge;
    enum acs acs;
    /* Of its link upwards: lanes, and MT/s for each. 0 if unknown. */
    struct pci_link {
        unsigned width, speed;
    } link, best_link;
};

/* In order of address. */
struct pci_tree {
    struct pci_function *functions;
    unsigned count;
    struct switch_links links;
    /* The caller may set this. What it places is then where it says, for finding routes. */
    const struct topo_file *file;
};

#define SWITCH_LINKS_DIRECTORY "kernel/pci_switch_link/virtual_switch_links"

enum {
    PCI_CONFIG_SIZE = 4096
};

/* `root` is a copy of /sys, or NULL for this machine. False only when memory runs out. */
bool pci_tree_read(struct pci_tree *tree, const char *root);
void pci_tree_free(struct pci_tree *tree);
/* NULL if it has none. */
const struct pci_function *pci_tree_find(const struct pci_tree *tree, const char *address);

enum acs acs_from_config(const uint8_t *config, size_t size);
const char *acs_name(enum acs acs);
