/* The hardware that a command explains: this machine's, or that in --sysfs. */
#pragma once

#include "client/ctl/ask.h"
#include "common/topology/pci_tree.h"
#include "common/topology/topology.h"

/* A snapshot's first line is its format, which rises when an older ferryctl would misread it. */
#define SNAPSHOT_FILE "ferry-snapshot"
#define SNAPSHOT_FORMAT 1

struct node {
    const char *root;
    struct topology topology;
    struct pci_tree pci;
    /* The daemon's status and NICs. Its report is NULL if it is down, or under --sysfs. */
    struct answer daemon;
};

/* On failure it says why, and there is nothing to free. */
bool node_read(struct node *node, const struct invocation *call, bool ask_daemon);
void node_free(struct node *node);
