/* The hardware that a command explains: this machine's, or that in --sysfs. */
#pragma once

#include "client/ctl/ask.h"
#include "common/topology/pci_tree.h"
#include "common/topology/selection.h"

/* A snapshot's first line is its format, which rises when an older ferryctl would misread it. */
#define SNAPSHOT_FILE "ferry-snapshot"
#define SNAPSHOT_FORMAT 1
#define SNAPSHOT_TOPO_FILE "ferry-topology.xml"

struct node {
    const char *root;
    struct topology topology;
    struct pci_tree pci;
    /* As a daemon with no settings would make it. */
    struct nic_selection selection;
    /* The daemon's status and NICs. Its report is NULL if it is down, or under --sysfs. */
    struct answer daemon;
    /* After node_read_topo_file: the one that a job would get, if its path is not empty. */
    struct words topo_path;
    struct topo_file topo;
    /* What is wrong with it, if it has a code. NCCL goes on without one that is missing. */
    struct error topo_fault;
    bool topo_is_missing;
};

/* On failure it says why, and there is nothing to free. */
bool node_read(struct node *node, const struct invocation *call, bool ask_daemon);
/* NCCL's variables must be in the environment by then. */
void node_read_topo_file(struct node *node, const struct invocation *call);
void node_free(struct node *node);
