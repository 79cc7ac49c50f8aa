#include "daemon/discover/discover.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/selection.h"
#include "common/topology/sysfs.h"
#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/discover/hidden_topology.h"
#include "daemon/discover/misfits.h"
#include "daemon/discover/nic_groups.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/ofi/library.h"
#include "daemon/fabric/ofi/ofi.h"
#include "daemon/fabric/tcp/tcp.h"
#include "daemon/fabric/verbs/verbs.h"

#define NODE_DIRECTORY "/dev/infiniband"

static struct nic_rules rules_from(const struct nic_options *options)
{
    return (struct nic_rules){
        .include = {options->include.names, options->include.count},
        .exclude = {options->exclude.names, options->exclude.count},
        .wish = options->backend == BACKEND_AUTO  ? WISH_ANY
                : options->backend == BACKEND_TCP ? WISH_TCP
                                                  : WISH_RDMA,
        .gid_subnet = options->gid_subnet,
        .pkey = options->pkey,
    };
}

struct search {
    const struct nic_options *options;
    /* NULL for this machine. */
    const char *sysfs_copy;
    const char *node_directory;
    struct topology topology;
    struct discovery *found;
    unsigned usable;
};

/* From the firmware's tables. The network's metadata service is never asked. */
static const struct known_platform *recognise(const struct search *search)
{
    char directory[PATH_MAX], *product = search->found->product;
    const char *chosen = search->options->platform.product;
    sysfs_path(directory, "%s/devices/virtual/dmi/id", search->sysfs_copy ?: SYSFS_ROOT);
    if (*chosen)
        snprintf(product, sizeof search->found->product, "%.63s", chosen);
    else
        sysfs_text(directory, "product_name", product, sizeof search->found->product);
    return strcasecmp(chosen, "none") == 0 ? NULL : known_platform_find(product);
}

static struct fabric *open_efa(const struct search *search, const struct nic_info *info,
                               struct error *why)
{
    const struct known_platform *platform = recognise(search);
    struct fabric *fabric =
        ofi_efa_open(info, search->options, platform && platform->writes_in_order, why);
    if (fabric)
        search->found->platform = platform;
    return fabric;
}

static struct fabric *open_fabric(const struct search *search,
                                  const struct nic_candidate *candidate, struct error *why)
{
    const struct nic_info *info = &candidate->info;
    if (info->kind == NIC_TCP)
        return tcp_open(info);
    if (info->kind == NIC_EFA && search->options->backend == BACKEND_VERBS) {
        error_set(why, ERROR_NIC, "EFA works only through libfabric, but nics.backend is verbs");
        return NULL;
    }
    struct fabric *fabric = info->kind == NIC_EFA ? open_efa(search, info, why)
                            : search->options->backend == BACKEND_LIBFABRIC
                                ? ofi_rxm_open(info, why)
                                : verbs_open(candidate, search->options, search->sysfs_copy, why);
    if (!fabric)
        explain_device_node(why, info->device, search->sysfs_copy ?: SYSFS_ROOT,
                            search->node_directory);
    return fabric;
}

static struct discovered_nic *append(struct discovery *found)
{
    found->nics = alloc_grow(found->nics, found->count, found->count + 1, sizeof *found->nics);
    return &found->nics[found->count++];
}

static void add_nic(struct search *search, const struct nic_candidate *candidate)
{
    struct discovered_nic *nic = append(search->found);
    nic->info = candidate->info;
    nic->left_out = candidate->verdict == NIC_LEFT_OUT;
    nic->info.up &= !candidate->awaited;
    struct error why = {0};
    if (candidate->verdict == NIC_SELECTED || candidate->awaited)
        nic->fabric = open_fabric(search, candidate, &why);
    if (candidate->awaited && !nic->fabric)
        error_set(&nic->unusable, ERROR_NIC, "%s (%s)", candidate->reason, why.text);
    else
        error_set(&nic->unusable, ERROR_NIC, "%s",
                  *candidate->reason || nic->fabric ? candidate->reason : why.text);
    search->usable += nic->fabric != NULL;
}

static void or_exit(bool had_memory)
{
    if (!had_memory) {
        log_error("out of memory while looking for NICs");
        exit(EXIT_FAILURE);
    }
}

/* For RDMA ports that looked usable but would not open. */
static void fall_back_to_tcp(struct search *search, const struct discovered_nic *example)
{
    struct error why;
    error_set(&why, ERROR_NIC, "no RDMA NIC can be used (%s: %s)", example->info.name,
              example->unusable.text);
    struct nic_selection selection;
    struct nic_rules rules = rules_from(search->options);
    rules.wish = WISH_TCP;
    or_exit(nic_select(&selection, &search->topology, &rules));
    for (unsigned i = search->topology.port_count; i < selection.count; i++)
        add_nic(search, &selection.nics[i]);
    if (search->usable)
        search->found->tcp_fallback = why;
    nic_selection_free(&selection);
}

static void open_nics(struct search *search)
{
    struct nic_selection selection;
    struct nic_rules rules = rules_from(search->options);
    or_exit(nic_select(&selection, &search->topology, &rules));
    int first_port = -1;
    for (unsigned i = 0; i < selection.count; i++) {
        const struct nic_candidate *candidate = &selection.nics[i];
        add_nic(search, candidate);
        if (first_port < 0 && candidate->port && candidate->verdict == NIC_SELECTED)
            first_port = (int)i;
    }
    if (search->usable)
        error_set(&search->found->tcp_fallback, ERROR_NIC, "%s", selection.tcp_fallback);
    else if (first_port >= 0 && rules.wish == WISH_ANY && !rules.include.count)
        fall_back_to_tcp(search, &search->found->nics[first_port]);
    nic_selection_free(&selection);
}

static void apply_platform(const struct search *search)
{
    struct discovery *found = search->found;
    enum join_nics join = search->options->platform.join_nics;
    struct pci_tree tree;
    if (!found->platform && join != JOIN_NICS_YES)
        return;
    or_exit(pci_tree_read(&tree, search->sysfs_copy));
    if (join == JOIN_NICS_AUTO ? found->platform->joins_nics : join == JOIN_NICS_YES)
        nic_groups_form(found, &tree);
    found->topology = hidden_topology_describe(found, &tree);
    pci_tree_free(&tree);
}

void discovery_run_in(struct discovery *found, const struct nic_options *options,
                      const char *sysfs_copy, const char *node_directory)
{
    /* Otherwise libibverbs refuses to free what belonged to a NIC that has been reset. */
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
    *found = (struct discovery){0};
    struct search search = {.options = options,
                            .sysfs_copy = sysfs_copy,
                            .node_directory = node_directory,
                            .found = found};
    or_exit(topology_read(&search.topology, sysfs_copy));
    open_nics(&search);
    apply_platform(&search);
    misfits_find(found, &search.topology, options);
    topology_free(&search.topology);
    ofi_describe_version(found->libfabric_version, sizeof found->libfabric_version);
}

void discovery_run(struct discovery *found, const struct nic_options *options)
{
    discovery_run_in(found, options, NULL, NODE_DIRECTORY);
}

/* A NIC that was reset may have a new name. One of another kind cannot join those in use. */
static bool is_news(const struct discovery *known, const struct nic_candidate *candidate)
{
    const struct nic_info *new = &candidate->info;
    for (unsigned i = 0; i < known->count; i++) {
        const struct nic_info *old = &known->nics[i].info;
        if (known->nics[i].fabric && old->kind != NIC_TCP &&
            (strcmp(old->name, new->name) == 0 ||
             (old->guid == new->guid && old->port == new->port) ||
             (old->kind != new->kind && candidate->verdict != NIC_LEFT_OUT)))
            return false;
    }
    return candidate->port;
}

void discovery_run_again(struct discovery *found, const struct discovery *known,
                         const struct nic_options *options)
{
    *found = (struct discovery){0};
    struct search search = {.options = options, .node_directory = NODE_DIRECTORY, .found = found};
    struct nic_selection selection;
    struct nic_rules rules = rules_from(options);
    or_exit(topology_read(&search.topology, NULL));
    or_exit(nic_select(&selection, &search.topology, &rules));
    for (unsigned i = 0; i < selection.count; i++)
        if (is_news(known, &selection.nics[i]))
            add_nic(&search, &selection.nics[i]);
    nic_selection_free(&selection);
    topology_free(&search.topology);
}

void discovery_add(struct discovery *known, const struct discovered_nic *nic)
{
    for (unsigned i = 0; i < known->count; i++) {
        if (strcmp(known->nics[i].info.name, nic->info.name) == 0) {
            known->nics[i] = *nic;
            return;
        }
    }
    *append(known) = *nic;
}

void discovery_close(struct discovery *found)
{
    for (unsigned i = 0; i < found->count; i++) {
        struct fabric *fabric = found->nics[i].fabric;
        if (fabric)
            fabric->ops->close(fabric);
    }
    free(found->nics);
    free(found->topology);
    *found = (struct discovery){0};
}
