#include "daemon/fabric/discover.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/fabric/ofi/library.h"
#include "daemon/fabric/ofi/ofi.h"
#include "daemon/topology/selection.h"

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

static struct fabric *open_fabric(const struct nic_candidate *candidate, struct reason *why)
{
    if (candidate->info.kind == NIC_TCP)
        return ofi_tcp_open(&candidate->info, why);
    reason_set(why, "this build has no RDMA back end");
    return NULL;
}

static void add_nic(struct discovery *found, const struct nic_candidate *candidate)
{
    found->nics = alloc_grow(found->nics, found->count, found->count + 1, sizeof *found->nics);
    struct discovered_nic *nic = &found->nics[found->count++];
    nic->info = candidate->info;
    nic->left_out = candidate->verdict == NIC_LEFT_OUT;
    if (candidate->verdict == NIC_SELECTED)
        nic->fabric = open_fabric(candidate, &nic->unusable);
    else
        reason_set(&nic->unusable, "%s", candidate->reason);
}

void discovery_run(struct discovery *found, const struct nic_options *options)
{
    *found = (struct discovery){0};
    struct topology topology;
    struct nic_selection selection;
    struct nic_rules rules = rules_from(options);
    if (!topology_read(&topology, NULL) || !nic_select(&selection, &topology, &rules)) {
        log_error("out of memory while looking for NICs");
        exit(EXIT_FAILURE);
    }
    for (unsigned i = 0; i < selection.count; i++)
        add_nic(found, &selection.nics[i]);
    reason_set(&found->tcp_fallback, "%s", selection.tcp_fallback);
    if (libfabric.version)
        snprintf(found->libfabric_version, sizeof found->libfabric_version, "%u.%u",
                 FI_MAJOR(libfabric.version()), FI_MINOR(libfabric.version()));
    nic_selection_free(&selection);
    topology_free(&topology);
}

void discovery_close(struct discovery *found)
{
    for (unsigned i = 0; i < found->count; i++) {
        struct fabric *fabric = found->nics[i].fabric;
        if (fabric)
            fabric->ops->close(fabric);
    }
    free(found->nics);
    *found = (struct discovery){0};
}
