/* nics and jobs. */
#include "client/ctl/ask.h"
#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "client/ctl/recall.h"
#include "client/ctl/table.h"
#include "common/clock.h"

static const char *gpu_path(const Ferry__Nic *nic)
{
    for (size_t i = 0; nic->gpu_direct && i < nic->n_gpu_mechanisms; i++)
        if (nic->gpu_mechanisms[i]->works)
            return nic->gpu_mechanisms[i]->name;
    return nic->gpu_direct ? "yes" : "no";
}

static void print_nics(const Ferry__Report *report)
{
    struct table table = {0};
    TABLE_ROW(&table, "NIC", "FABRIC", "STATE", ">SPEED", "ADDRESS", ">GID", "ORDER", "GPU",
              ">SENT", ">RECEIVED", ">FLAPS", ">FAULTS");
    for (size_t i = 0; i < report->n_nics; i++) {
        const Ferry__Nic *nic = report->nics[i];
        const char *link = nic->up ? "up" : "DOWN";
        TABLE_ROW(&table, nic->name, nic->fabric,
                  nic->usable    ? link
                  : nic->drained ? "drained"
                                 : "unused",
                  describe_speed(nic).text, or_dash(nic->address),
                  nic->gid_index < 0 ? "-" : as_number((uint64_t)nic->gid_index).text,
                  or_dash(nic->order), nic->usable ? gpu_path(nic) : "-",
                  as_bytes(nic->bytes_sent).text, as_bytes(nic->bytes_received).text,
                  as_number(nic->flaps).text, as_number(nic->faults).text);
    }
    table_print(&table);
    for (size_t i = 0; i < report->n_nics; i++) {
        const Ferry__Nic *nic = report->nics[i];
        if (!nic->usable)
            say("%s is not used: %s", nic->name, nic->reason);
        else if (nic->emulated_writes)
            say("warning: libfabric emulates RDMA writes on %s, which is slower", nic->name);
    }
}

int command_nics(const struct invocation *call)
{
    return show_report(call, QUERY(.nics = true), "nics", print_nics);
}

static struct words run_time(const Ferry__Job *job)
{
    uint64_t end =
        job_is_running(job) ? clock_read(CLOCK_REALTIME) / MILLISECOND : job->ended_unix_ms;
    return as_duration(end > job->started_unix_ms ? (end - job->started_unix_ms) * MILLISECOND : 0);
}

static struct words state_of(const Ferry__Job *job)
{
    if (job_is_running(job) && job->stalled_ms >= 5000)
        return words("waiting %s", as_duration(job->stalled_ms * MILLISECOND).text);
    return *job->outcome ? words("%s: %s", job->state, job->outcome) : words("%s", job->state);
}

static void print_jobs(const Ferry__Report *report)
{
    struct table table = {0};
    TABLE_ROW(&table, ">JOB", ">PID", "USER", "PROCESS", "IN", "STATE", "STARTED", "ENDED", ">TIME",
              ">CONNS", ">SENT", ">RECEIVED", ">PINNED", "MEMORY");
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Ferry__Job *job = report->jobs[i];
        const Ferry__Traffic *traffic = traffic_or_none(job->traffic);
        TABLE_ROW(&table, as_number(job->id).text, as_number(job->pid).text,
                  describe_user(job).text, job->process, or_dash(describe_origin(job).text),
                  state_of(job).text, as_local_time(job->started_unix_ms).text,
                  job->ended_unix_ms ? as_local_time(job->ended_unix_ms).text : "-",
                  run_time(job).text, as_number(job->connections).text,
                  as_bytes(traffic->bytes_sent).text, as_bytes(traffic->bytes_received).text,
                  as_bytes(job->pinned_bytes).text, or_dash(describe_ways(job->ways).text));
    }
    table_print(&table);
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Ferry__Job *job = report->jobs[i];
        if (job->last_verdict)
            say("job %s: %s, the last at %s: %s", as_number(job->id).text,
                as_count(job->stalls, "stall").text, as_local_time(job->last_verdict->unix_ms).text,
                job->last_verdict->summary);
        if (*job->last_error)
            say("job %s: %s", as_number(job->id).text, job->last_error);
    }
}

int command_jobs(const struct invocation *call)
{
    struct recollection found;
    if (!recall_jobs(call, false, &found))
        return recollection_fail(&found);
    if (call->json)
        json_print(json_from_field(&found.report.base, "jobs"));
    else
        print_jobs(&found.report);
    recollection_warn(call, &found);
    recollection_free(&found);
    return EXIT_SUCCESS;
}
