#include "client/nccl/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *variable(const char *name)
{
    return getenv(name) ?: "";
}

/* The innermost launcher comes first: srun may start one torchrun for each node. */
static int world_rank(void)
{
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                        "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *text = variable(names[i]);
        size_t digits = strspn(text, "0123456789");
        int rank = 0;
        if (!digits || digits > 9 || text[digits])
            continue;
        while (*text)
            rank = rank * 10 + (*text++ - '0');
        return rank;
    }
    return -1;
}

void launch_read(struct launch *launch)
{
    *launch = (struct launch){.rank = world_rank()};
    if (*variable("MASTER_PORT"))
        snprintf(launch->name, sizeof launch->name, "%.8s@%s", variable("MASTER_PORT"),
                 variable("MASTER_ADDR"));
    else if (*variable("PMIX_NAMESPACE"))
        snprintf(launch->name, sizeof launch->name, "%s", variable("PMIX_NAMESPACE"));
    else if (*variable("SLURM_STEP_ID"))
        snprintf(launch->name, sizeof launch->name, "%s.%s", variable("SLURM_JOB_ID"),
                 variable("SLURM_STEP_ID"));
    snprintf(launch->slurm_job, sizeof launch->slurm_job, "%s", variable("SLURM_JOB_ID"));
    const char *pod = variable("POD_NAME");
    snprintf(launch->pod, sizeof launch->pod, "%s",
             *pod || !*variable("KUBERNETES_SERVICE_HOST") ? pod : variable("HOSTNAME"));
}
