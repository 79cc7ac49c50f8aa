#include "daemon/node/names.h"

#include <stdio.h>

struct process_name name_from_message(const Ferry__Process *message)
{
    struct process_name name = {.rank = -1, .world_rank = -1};
    if (!message)
        return name;
    name.known = true;
    name.pid = message->pid;
    name.rank = message->rank;
    name.world_rank = message->world_rank;
    snprintf(name.host, sizeof name.host, "%s", message->host);
    snprintf(name.address, sizeof name.address, "%s", message->address);
    snprintf(name.slurm_job, sizeof name.slurm_job, "%s", message->slurm_job);
    snprintf(name.pod, sizeof name.pod, "%s", message->pod);
    return name;
}

Ferry__Process *name_to_message(struct scratch *scratch, const struct process_name *name)
{
    if (!name->known)
        return NULL;
    Ferry__Process *message = SCRATCH_NEW(scratch, process);
    message->host = scratch_text(scratch, "%s", name->host);
    message->address = scratch_text(scratch, "%s", name->address);
    message->pid = name->pid;
    message->rank = name->rank;
    message->world_rank = name->world_rank;
    message->slurm_job = scratch_text(scratch, "%s", name->slurm_job);
    message->pod = scratch_text(scratch, "%s", name->pod);
    return message;
}
