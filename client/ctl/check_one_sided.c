/* doctor: who will carry NCCL's one-sided and GPU-initiated traffic. */
#include <string.h>

#include "client/ctl/doctor.h"
#include "client/ctl/gdr.h"
#include "common/topology/sysfs.h"
#include "common/yes_no.h"

static const char *variable(const char *name)
{
    return getenv(name) ?: "";
}

/* NULL if the plugin offers its tables. */
static const char *why_not_offered(const Ferry__Report *report)
{
    if (strcmp(report->status->version, "0.1.0") == 0)
        return "this ferryd is too old";
    for (size_t i = 0; i < report->n_nics; i++)
        if (report->nics[i]->usable && !report->nics[i]->gpu_direct &&
            strcmp(report->status->gpu_mode, "staged") != 0)
            return "not every NIC takes GPU memory";
    return NULL;
}

/* With a prefix, only those that libmlx5 drives. */
static bool nccl_has_ports(const struct node *node, const char *prefix)
{
    for (unsigned i = 0; i < node->topology.port_count; i++) {
        const struct rdma_port *port = &node->topology.ports[i];
        if (port->state == PORT_STATE_ACTIVE && port->kind != NIC_EFA &&
            strncmp(port->device, prefix, strlen(prefix)) == 0)
            return strcmp(variable("NCCL_IB_DISABLE"), "1") != 0;
    }
    return false;
}

static void report_absence(struct doctor *doctor, enum level level, const char *reason,
                           const char *remedy)
{
    const char *other = nccl_has_ports(&doctor->node, "") ? "own IB code will, if it sees the NICs"
                        : sysfs_exists(doctor->node.root, "module/gdrdrv")
                            ? "own TCP code will, from 2.32"
                            : NULL;
    if (other)
        find(doctor, level, remedy,
             "Ferry does not carry one-sided traffic, because %s; NCCL's %s, with none of Ferry's "
             "recovery or counters",
             reason, other);
    else
        find(doctor, LEVEL_NOTE, remedy,
             "nothing carries one-sided traffic, because %s; NCCL's windows will be NULL", reason);
}

void check_one_sided(struct doctor *doctor)
{
    static const char *const rivals[] = {"NCCL_GIN_PLUGIN", "NCCL_RMA_PLUGIN"};
    const Ferry__Report *report = doctor->node.daemon.report;
    if (!report || !gdr_has_gpu(&doctor->node))
        return;
    for (size_t i = 0; i < sizeof rivals / sizeof *rivals; i++) {
        if (*variable(rivals[i]) && !strstr(variable(rivals[i]), "ferry")) {
            find(doctor, LEVEL_NOTE, "remove it, for Ferry to carry that",
                 "%s=%s is tried first for one-sided traffic", rivals[i], variable(rivals[i]));
            return;
        }
    }
    if (says_no(variable("FERRY_ONE_SIDED")))
        report_absence(doctor, LEVEL_NOTE, "FERRY_ONE_SIDED turns that off", "remove it");
    else if (why_not_offered(report))
        report_absence(doctor, LEVEL_WARNING, why_not_offered(report),
                       "use a current ferryd with GPUDirect, or with gpu.mode=staged");
    else if (nccl_has_ports(&doctor->node, "mlx5") && strcmp(variable("NCCL_GIN_TYPE"), "2") != 0)
        find(doctor, LEVEL_NOTE, "set NCCL_GIN_TYPE=2, for Ferry to carry that too",
             "Ferry carries one-sided host calls. From NCCL 2.30.7, kernels that see the NICs "
             "drive them directly (GDAKI), with none of Ferry's recovery or counters");
    else
        pass(doctor, "Ferry carries one-sided and GPU-initiated traffic");
}
