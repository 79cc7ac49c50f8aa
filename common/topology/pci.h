/* Where devices sit in the PCI tree of a sysfs root. Any thread; results are plain values. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    PCI_ADDRESS_SIZE = 20
};

struct pci_location {
    /* As in 0000:3b:00.0; empty if unknown. */
    char address[PCI_ADDRESS_SIZE];
    /* Its resolved directory, starting with /sys even when read from a copy; empty if unknown. */
    char path[256];
    /* -1 if unknown. */
    int numa_node;
};

/* Pairs of switches with a cable between them, as Broadcom's can have. The caller frees `pairs`. */
struct switch_links {
    char (*pairs)[2][PCI_ADDRESS_SIZE];
    unsigned count;
};

/* False only when memory runs out. */
bool switch_links_add(struct switch_links *links, const char *one, const char *other);
bool switch_links_join(const struct switch_links *links, const char *one, const char *other);

bool pci_is_address(const char *text, size_t length);
/* By address, with unknown ones last. */
int pci_compare(const struct pci_location *a, const struct pci_location *b);

/* The PCI function behind ROOT/class/CLASS/NAME. */
struct pci_location pci_locate(const char *root, const char *class, const char *name);

/* The function that stands for the card's PCI link, which its ports and virtual functions share. */
struct pci_location pci_locate_card(const char *root, const struct pci_location *function);

/* A virtual function's physical one; unknown for any other. */
struct pci_location pci_locate_parent(const char *root, const struct pci_location *function);

typedef void pci_visitor(const struct pci_location *function, const char *directory, void *context);
/* Visits every PCI function. A copy may hold one twice; its true place comes first. */
void pci_each(const char *root, pci_visitor *visit, void *context);
