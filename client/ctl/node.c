#include "client/ctl/node.h"

#include <errno.h>
#include <string.h>

#include "common/topology/sysfs.h"

static bool can_read(const char *root)
{
    DIR *directory = opendir(root);
    if (!directory) {
        complain("cannot read %s: %s", root, strerror(errno));
        return false;
    }
    closedir(directory);
    long format = sysfs_number(root, SNAPSHOT_FILE, SNAPSHOT_FORMAT);
    if (format > SNAPSHOT_FORMAT) {
        complain(
            "%s is a snapshot in format %ld, and this ferryctl reads format %d; use a newer one",
            root, format, SNAPSHOT_FORMAT);
        return false;
    }
    if (!sysfs_exists(root, "class") && !sysfs_exists(root, "devices") &&
        !sysfs_exists(root, SNAPSHOT_FILE))
        complain("%s has neither class/ nor devices/; is it a copy of /sys?", root);
    return true;
}

bool node_read(struct node *node, const struct invocation *call, bool ask_daemon)
{
    *node = (struct node){.root = call->sysfs ? call->sysfs : SYSFS_ROOT};
    if (call->sysfs && !can_read(call->sysfs))
        return false;
    if (!topology_read(&node->topology, call->sysfs) || !pci_tree_read(&node->pci, call->sysfs))
        must(NULL);
    if (ask_daemon && !call->sysfs)
        ask_report(call, QUERY(.status = true, .nics = true), &node->daemon);
    return true;
}

void node_free(struct node *node)
{
    topology_free(&node->topology);
    pci_tree_free(&node->pci);
    answer_free(&node->daemon);
}
