#include "client/ctl/node.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/job_defaults.h"
#include "common/topology/sysfs.h"
#include "proto/paths.h"

/* NCCL reads it if it is there. */
#define NCCL_DEFAULT_TOPO_FILE "/var/run/nvidia-topologyd/virtualTopology.xml"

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
    if (!topology_read(&node->topology, call->sysfs) || !pci_tree_read(&node->pci, call->sysfs) ||
        !nic_select(&node->selection, &node->topology, &(struct nic_rules){0}))
        must(NULL);
    if (ask_daemon && !call->sysfs)
        ask_report(call, QUERY(.status = true, .nics = true, .settings = true), &node->daemon);
    return true;
}

static struct words find_topo_file(const struct node *node, const struct invocation *call)
{
    const char *own = getenv(TOPOLOGY_VARIABLE);
    const Ferry__Platform *platform =
        node->daemon.report ? node->daemon.report->status->platform : NULL;
    if (own && *own)
        return words("%s", own);
    for (size_t i = 0; platform && i < platform->n_variables; i++) {
        const char *value = platform->variables[i]->value;
        if (strcmp(platform->variables[i]->name, TOPOLOGY_VARIABLE) == 0)
            return strcmp(value, CLIENT_TOPOLOGY) == 0 ? words("%s/%s", call->runtime_dir, value)
                                                       : words("%s", value);
    }
    const struct words usual =
        call->sysfs ? words("%s/" SNAPSHOT_TOPO_FILE, call->sysfs) : words(NCCL_DEFAULT_TOPO_FILE);
    return access(usual.text, F_OK) == 0 ? usual : (struct words){""};
}

void node_read_topo_file(struct node *node, const struct invocation *call)
{
    node->topo_path = find_topo_file(node, call);
    if (!*node->topo_path.text)
        return;
    node->topo_is_missing = access(node->topo_path.text, R_OK) != 0;
    if (!topo_file_read(&node->topo, node->topo_path.text, &node->topo_fault))
        return;
    node->topo_fault = node->topo.quirk;
    node->pci.file = node->topo_fault.code ? NULL : &node->topo;
}

void node_free(struct node *node)
{
    topo_file_free(&node->topo);
    nic_selection_free(&node->selection);
    topology_free(&node->topology);
    pci_tree_free(&node->pci);
    answer_free(&node->daemon);
}
