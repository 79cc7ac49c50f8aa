/* NCCL's description of a machine, as in NCCL_TOPO_FILE. Its caller owns it; any thread. */
#pragma once

#include "common/error.h"
#include "common/topology/pci.h"

/* A <pci> element. */
struct topo_node {
    char address[PCI_ADDRESS_SIZE];
    /* The index of the one that holds it, or -1 if a <cpu> does. */
    int parent;
    int numa_node;
    /* It is a GPU with a C2C link to its processor. */
    bool has_c2c;
};

struct topo_file {
    struct topo_node *nodes;
    unsigned count;
    struct switch_links links;
    /* It has a code if the file is XML, but NCCL's own parser would stop at it. */
    struct error quirk;
    /* Its text without such quirks. */
    char *for_nccl;
};

/* The message names the file and the place. It must be freed either way. */
bool topo_file_read(struct topo_file *file, const char *path, struct error *why);
void topo_file_free(struct topo_file *file);
