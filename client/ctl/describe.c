#include "client/ctl/describe.h"

#include <string.h>

const Ferry__Traffic *traffic_or_none(const Ferry__Traffic *traffic)
{
    static const Ferry__Traffic none = FERRY__TRAFFIC__INIT;
    return traffic ? traffic : &none;
}

static void add_way(struct words *list, uint64_t count, const char *name)
{
    if (count)
        words_add(list, ", ", words("%s %s", as_number(count).text, name).text);
}

struct words describe_ways(const Ferry__Ways *ways)
{
    struct words list = {""};
    if (ways) {
        add_way(&list, ways->host_mapped, "host mapped");
        add_way(&list, ways->host_shadow, "host copied");
        add_way(&list, ways->gpu_dmabuf, "GPU dma-buf");
        add_way(&list, ways->gpu_peermem, "GPU peermem");
        add_way(&list, ways->gpu_staged, "GPU staged");
    }
    return list;
}

struct words describe_origin(const Ferry__Job *job)
{
    struct words list = {""};
    if (*job->slurm_job)
        words_add(&list, ", ", words("slurm %s", job->slurm_job).text);
    if (*job->pod)
        words_add(&list, ", ", words("pod %s", job->pod).text);
    if (*job->container)
        words_add(&list, ", ", words("container %.12s", job->container).text);
    return list;
}

struct words describe_user(const Ferry__Job *job)
{
    return *job->user ? words("%s", job->user) : as_number(job->uid);
}

struct words describe_process(const Ferry__Process *process)
{
    const char *place = *process->host ? process->host : process->address;
    return process->rank >= 0 ? words("rank %d (%s, pid %u)", process->rank, place, process->pid)
                              : words("pid %u on %s", process->pid, place);
}

struct words describe_speed(const Ferry__Nic *nic)
{
    return nic->speed_mbps ? as_bit_rate(nic->speed_mbps * 1e6) : words("-");
}

const char *describe_health(const Ferry__Status *status)
{
    if (status->draining)
        return status->healthy ? "healthy, draining" : "UNHEALTHY, draining";
    return status->healthy ? "healthy" : "UNHEALTHY";
}

bool job_is_running(const Ferry__Job *job)
{
    return strcmp(job->state, "running") == 0;
}

const Ferry__Nic *report_nic(const Ferry__Report *report, const char *name)
{
    for (size_t i = 0; report && i < report->n_nics; i++)
        if (strcmp(report->nics[i]->name, name) == 0)
            return report->nics[i];
    return NULL;
}
