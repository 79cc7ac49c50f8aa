#include "daemon/admin/metrics.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "daemon/base/alloc.h"

/* One number of a message. Its name ends in _total if it is a counter. Arrays end with {0}. */
struct metric {
    const char *name;
    size_t offset, size;
    const char *help;
};

#define FIELD(message, field) \
    offsetof(Ferry__##message, field), sizeof(((Ferry__##message *)NULL)->field)

static const struct metric status_metrics[] = {
    {"healthy", FIELD(Status, healthy), "1 if the node is fit for jobs."},
    {"warnings", FIELD(Status, n_warnings), "Things that work but cost speed."},
    {"draining", FIELD(Status, draining), "1 while new jobs are refused."},
    {"workers", FIELD(Status, workers), "Threads that move data."},
    {"nics_usable", FIELD(Status, nics_usable), "NICs that can be used."},
    {"nics_found", FIELD(Status, nics_found), "NICs found, usable or not."},
    {"jobs", FIELD(Status, jobs), "Attached processes."},
    {"connections", FIELD(Status, connections), "Open connections."},
    {"jobs_stalled", FIELD(Status, jobs_stalled), "Processes that are in a stall."},
    {"connections_recovering", FIELD(Status, connections_recovering),
     "Connections that have a fault now."},
    {"maps_host_memory", FIELD(Status, maps_host_memory), "1 if host memory needs no copy."},
    {0},
};

static const struct metric stats_metrics[] = {
    {"registrations", FIELD(Stats, registrations), "Live memory registrations."},
    {"pinned_bytes", FIELD(Stats, pinned_bytes), "Registered memory."},
    {"gpu_imports", FIELD(Stats, gpu_imports), "GPU allocations that the daemon has imported."},
    {"open_fds", FIELD(Stats, open_fds), "The daemon's file descriptors."},
    {"cache_hits_total", FIELD(Stats, cache_hits), "Registrations that the cache answered."},
    {"cache_misses_total", FIELD(Stats, cache_misses), "Registrations that went to the NIC."},
    {"truncated_sends_total", FIELD(Stats, truncated_sends),
     "Sends that were cut to the size of their receives."},
    {"one_sided_puts_total", FIELD(Stats, one_sided_puts), "Puts that jobs have begun."},
    {"one_sided_gets_total", FIELD(Stats, one_sided_gets), "Gets that jobs have begun."},
    {"one_sided_signals_total", FIELD(Stats, one_sided_signals), "Signals that jobs have sent."},
    {"dmabufs_checked_total", FIELD(Stats, dmabufs_checked), "dma-bufs that were validated."},
    {"connections_opened_total", FIELD(Stats, connections_opened), "Connections opened."},
    {"connections_failed_total", FIELD(Stats, connections_failed),
     "Connections ended by an error, other than their peer's job going."},
    {"resumes_total", FIELD(Stats, resumes), "Times that a connection went on after a fault."},
    {"stalls_total", FIELD(Stats, stalls), "Times that a process came into a stall."},
    {"failovers_total", FIELD(Stats, failovers), "Times that traffic moved to another rail."},
    {"limit_refusals_total", FIELD(Stats, limit_refusals), "Requests refused for a limit."},
    {0},
};

static const struct metric traffic_metrics[] = {
    {"sent_bytes_total", FIELD(Traffic, bytes_sent), "Bytes sent."},
    {"received_bytes_total", FIELD(Traffic, bytes_received), "Bytes received."},
    {"sent_messages_total", FIELD(Traffic, messages_sent), "Messages sent."},
    {"received_messages_total", FIELD(Traffic, messages_received), "Messages received."},
    {0},
};

static const struct metric nic_metrics[] = {
    {"usable", FIELD(Nic, usable), "1 if the NIC can be used."},
    {"drained", FIELD(Nic, drained), "1 while an operator keeps it out of service."},
    {"up", FIELD(Nic, up), "1 if its link is up."},
    {"gpu_direct", FIELD(Nic, gpu_direct), "1 if NCCL is offered GPU pointers on it."},
    {"sent_bytes_total", FIELD(Nic, bytes_sent), "Bytes sent."},
    {"received_bytes_total", FIELD(Nic, bytes_received), "Bytes received."},
    {"flaps_total", FIELD(Nic, flaps), "Times that its link went down."},
    {"faults_total", FIELD(Nic, faults), "Transfer faults on it."},
    {0},
};

static const struct metric job_metrics[] = {
    {"connections", FIELD(Job, connections), "The job's open connections."},
    {"stalls_total", FIELD(Job, stalls), "Times that the job came into a stall."},
    {"pinned_bytes", FIELD(Job, pinned_bytes), "The job's registered memory."},
    {"cache_hits_total", FIELD(Job, cache_hits), "Its registrations that the cache answered."},
    {0},
};

/* The messages of one kind, and what tells their series apart. */
struct group {
    const char *prefix, *label;
    size_t count;
    struct member {
        const void *message;
        char id[METRICS_LABEL_MAX + 1];
    } * members;
};

/* Names and values, by turns. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void put_label(FILE *out, const char *name, const char *value)
{
    char plain[METRICS_LABEL_MAX + 1];
    snprintf(plain, sizeof plain, "%s", value);
    text_make_plain(plain);
    fprintf(out, "%s=\"", name);
    for (const char *at = plain; *at; at++) {
        if (*at == '"' || *at == '\\')
            fputc('\\', out);
        fputc(*at, out);
    }
    fputc('"', out);
}

static void put_sample(FILE *out, const char *name, const char *const *labels, uint64_t value)
{
    fprintf(out, "ferry_%s", name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        fputc(i ? ',' : '{', out);
        put_label(out, labels[i], labels[i + 1]);
    }
    fprintf(out, "%s %" PRIu64 "\n", labels && *labels ? "}" : "", value);
}

static void put_typed_heading(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP ferry_%s %s\n# TYPE ferry_%s %s\n", name, help, name, type);
}

static void put_heading(FILE *out, const char *name, const char *help)
{
    put_typed_heading(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
}

static uint64_t number_in(const void *message, const struct metric *metric)
{
    const void *field = (const char *)message + metric->offset;
    return metric->size == sizeof(uint64_t) ? *(const uint64_t *)field : *(const uint32_t *)field;
}

static void put_group(FILE *out, const struct group *group, const struct metric *metrics)
{
    char name[64];
    for (const struct metric *metric = metrics; metric->name && group->count; metric++) {
        snprintf(name, sizeof name, "%s%s", group->prefix, metric->name);
        put_heading(out, name, metric->help);
        for (const struct member *at = group->members; at < group->members + group->count; at++)
            put_sample(out, name, LABELS(group->label, at->id),
                       at->message ? number_in(at->message, metric) : 0);
    }
}

static void put_message(FILE *out, const void *message, const struct metric *metrics)
{
    put_group(out, &(struct group){"", NULL, 1, &(struct member){.message = message}}, metrics);
}

static void put_status(FILE *out, const Ferry__Status *status)
{
    put_heading(out, "info", "Always 1; the labels describe the daemon.");
    put_sample(out, "info",
               LABELS("version", status->version, "fabric", status->fabric, "gpu_mode",
                      status->gpu_mode, "libfabric", status->libfabric_version),
               1);
    put_heading(out, "uptime_seconds", "Time since the daemon started.");
    put_sample(out, "uptime_seconds", NULL, status->uptime_ms / 1000);
    put_message(out, status, status_metrics);
}

static void put_ways(FILE *out, const Ferry__Ways *ways)
{
    const char *name = "registration_ways_total";
    put_heading(out, name, "Registrations, by the way that they reached the memory.");
    put_sample(out, name, LABELS("way", "host_mapped"), ways->host_mapped);
    put_sample(out, name, LABELS("way", "host_shadow"), ways->host_shadow);
    put_sample(out, name, LABELS("way", "gpu_dmabuf"), ways->gpu_dmabuf);
    put_sample(out, name, LABELS("way", "gpu_peermem"), ways->gpu_peermem);
    put_sample(out, name, LABELS("way", "gpu_staged"), ways->gpu_staged);
}

static void put_latency(FILE *out, const Ferry__Histogram *histogram)
{
    put_typed_heading(out, "send_latency_seconds", "histogram",
                      "From the daemon seeing a send to its acknowledgement.");
    uint64_t total = 0;
    for (size_t i = 0; i < histogram->n_counts; i++) {
        total += histogram->counts[i];
        if (i < histogram->n_bounds_ns) {
            char bound[32];
            snprintf(bound, sizeof bound, "%.15g", (double)histogram->bounds_ns[i] / SECOND);
            put_sample(out, "send_latency_seconds_bucket", LABELS("le", bound), total);
        }
    }
    put_sample(out, "send_latency_seconds_bucket", LABELS("le", "+Inf"), total);
    fprintf(out, "ferry_send_latency_seconds_sum %.9f\n", (double)histogram->sum_ns / SECOND);
    put_sample(out, "send_latency_seconds_count", NULL, total);
}

static void put_stats(FILE *out, const Ferry__Stats *stats)
{
    put_message(out, stats->traffic, traffic_metrics);
    put_message(out, stats, stats_metrics);
    if (stats->ways)
        put_ways(out, stats->ways);
    if (stats->send_latency)
        put_latency(out, stats->send_latency);
    put_heading(out, "errors_total", "Errors, faults and refusals at limits, by their code.");
    for (size_t i = 0; i < stats->n_errors; i++)
        put_sample(out, "errors_total", LABELS("code", stats->errors[i]->code),
                   stats->errors[i]->count);
    put_heading(out, "worker_bytes_total", "Bytes that the worker sent.");
    for (size_t i = 0; i < stats->n_worker_bytes; i++) {
        char worker[24];
        snprintf(worker, sizeof worker, "%zu", i);
        put_sample(out, "worker_bytes_total", LABELS("worker", worker), stats->worker_bytes[i]);
    }
}

static void put_nics(FILE *out, Ferry__Nic *const *nics, size_t count)
{
    struct group group = {"nic_", "nic", count, alloc_zeroed(count, sizeof(struct member))};
    put_heading(out, "nic_info", "Always 1; the labels describe the NIC.");
    for (size_t i = 0; i < count; i++) {
        const Ferry__Nic *nic = nics[i];
        group.members[i].message = nic;
        snprintf(group.members[i].id, sizeof group.members[i].id, "%s", nic->name);
        put_sample(out, "nic_info",
                   LABELS("nic", nic->name, "fabric", nic->fabric, "backend", nic->backend), 1);
    }
    put_heading(out, "nic_speed_bytes_per_second", "The speed of its link.");
    for (size_t i = 0; i < count; i++)
        put_sample(out, "nic_speed_bytes_per_second", LABELS("nic", nics[i]->name),
                   nics[i]->speed_mbps * UINT64_C(125000));
    put_group(out, &group, nic_metrics);
    put_heading(out, "nic_events_total",
                "The NIC's own counters of errors, pauses and congestion.");
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < nics[i]->n_counters; j++)
            put_sample(out, "nic_events_total",
                       LABELS("nic", nics[i]->name, "counter", nics[i]->counters[j]->name, "kind",
                              nics[i]->counters[j]->kind),
                       nics[i]->counters[j]->value);
    free(group.members);
}

/* The label is job_id because Prometheus keeps `job` for itself. */
static void put_jobs(FILE *out, Ferry__Job *const *jobs, size_t count)
{
    struct member members[METRICS_JOBS_MAX];
    struct group group = {"job_", "job_id", 0, members};
    put_heading(out, "job_info", "Always 1; the labels describe the job.");
    for (size_t i = 0; i < count && group.count < METRICS_JOBS_MAX; i++) {
        const Ferry__Job *job = jobs[i];
        if (strcmp(job->state, "running") != 0)
            continue;
        struct member *member = &members[group.count++];
        member->message = job;
        snprintf(member->id, sizeof member->id, "%" PRIu64, job->id);
        put_sample(out, "job_info",
                   LABELS("job_id", member->id, "user", job->user, "process", job->process,
                          "container_id", job->container, "slurm_job", job->slurm_job),
                   1);
    }
    put_group(out, &group, job_metrics);
    for (size_t i = 0; i < group.count; i++)
        members[i].message = ((const Ferry__Job *)members[i].message)->traffic;
    put_group(out, &group, traffic_metrics);
}

char *metrics_render(const Ferry__Report *report)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    if (report->status)
        put_status(out, report->status);
    if (report->stats)
        put_stats(out, report->stats);
    put_nics(out, report->nics, report->n_nics);
    put_jobs(out, report->jobs, report->n_jobs);

    bool complete = !ferror(out);
    if (fclose(out) == 0 && complete)
        return text;
    free(text);
    return NULL;
}
