#include "daemon/job/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/engine/engine.h"
#include "daemon/job/devices.h"
#include "daemon/job/regions.h"
#include "daemon/job/share.h"
#include "daemon/job/step.h"
#include "daemon/memory/guard.h"
#include "daemon/node/events.h"
#include "proto/version.h"

enum {
    ENDED_JOBS_KEPT = 256,
    PROGRESS_SIZE_MAX = 20 << 10,
};

struct job *job_new(struct node *node)
{
    struct job *job = NEW(struct job);
    job->node = node;
    job->job_ctx = job_ctx_new(node->engine);
    job_prepare_steps(job);
    return job;
}

struct job *job_new_prober(struct node *node)
{
    struct job *job = job_new(node);
    snprintf(job->record.identity.process, sizeof job->record.identity.process, "ferryd");
    return job;
}

static void forget_oldest_ended(struct node *node)
{
    struct job *job = LIST_POP(&node->ended_jobs, struct job, in_node);
    list_remove(&job->in_changed);
    job_record_free(&job->record);
    free(job);
    node->ended_job_count--;
}

void jobs_forget_ended(struct node *node)
{
    while (node->ended_job_count)
        forget_oldest_ended(node);
    LIST_EACH (struct earlier_job, earlier, &node->earlier_jobs, in_node)
        earlier_job_free(earlier);
}

static void retire(struct job *job)
{
    struct node *node = job->node;
    assert(!job->region_count && !job->pinned_bytes && !job->connection_ids.count);
    job_ctx_free(job->job_ctx);
    job->job_ctx = NULL;
    if (job == node->prober) {
        node->prober = NULL;
        free(job);
        return;
    }
    local_client_close(job->client, job->dismissed ? job->end_reason.text : NULL);
    job->client = NULL;
    job->record.ended_unix_ms = unix_time_ms();
    traffic_add(&node->totals.traffic, &job->record.traffic);
    traffic_subtract(&node->totals.traffic, &job->record.carried_before);
    job->progress = scratch_keep(&job->progress_memory, NULL);
    job_note_change(job);
    plugin_counts_add(&node->totals.counts, job->record.counts);
    list_remove(&job->in_node);
    /* At the head, it is the one to be forgotten. */
    (job->is_gauge ? list_prepend : list_append)(&node->ended_jobs, &job->in_node);
    if (++node->ended_job_count > ENDED_JOBS_KEPT || job->is_gauge)
        forget_oldest_ended(node);
}

/* Connections use devices and regions, so they go first. Each wakes the job as it does. */
static void wind_down(struct job *job)
{
    if (!list_is_empty(&job->connections)) {
        /* Those that linger may do so for long, and must not keep a dead job's memory. */
        if (job->region_count && job->lingering == job->connection_ids.count)
            regions_release_all(job, true);
        return;
    }
    if (!list_is_empty(&job->devices))
        devices_remove_all(job);
    else if (!list_is_empty(&job->regions) || job->nics)
        regions_release_all(job, false);
    else
        retire(job);
}

void job_run(struct job *job)
{
    if (job->then)
        return;
    if (job_is_ending(job))
        wind_down(job);
    else if (job->wanted_nics & ~job->nics)
        regions_extend(job);
    else if (job->needs_review)
        share_review(job, NULL);
    else
        job_pause(job, false);
}

static const char *outcome_of(const struct job *job)
{
    const struct job_record *record = &job->record;
    return job->dismissed                                                      ? "dismissed"
           : job->node->stopping                                               ? "daemon_stopped"
           : record->killed && !record->first_to_exit.who.known                ? "killed"
           : record->last_error.code || record->first_to_exit.who.known        ? "failed"
           : record->exit_status || job->connection_ids.count > job->lingering ? "exited"
                                                                               : "finished";
}

void job_end(struct job *job, const char *why)
{
    if (job_is_ending(job))
        return;
    job->record.outcome = outcome_of(job);
    if (job->stall.reported)
        job->record.stalled_ms = (node_now(job->node) - job->stall.moved_at) / MILLISECOND;
    error_set(&job->end_reason, ERROR_JOB_DROPPED, "%s", why);
    job_pause(job, true);
    job_wake_connections(job);
}

void job_exited(struct job *job)
{
    /* An older plugin cannot say that it is exiting. */
    bool killed = job->version >= 2 && job->connection_ids.count > job->lingering;
    if (job_is_ending(job))
        return;
    LIST_EACH (struct device, device, &job->devices, in_job) {
        uint32_t exiting = SHARED_GET(device->doorbell.arena->exiting);
        killed &= !exiting;
        job->record.exit_status = exiting ? (uint8_t)(exiting - 1) : job->record.exit_status;
    }
    job->record.killed = killed;
    job_end(job, "its job exited");
}

void job_take_progress(struct job *job, const Ferry__Progress *progress)
{
    if (progress->n_memberships <= MEMBERSHIPS_TOLD_MAX &&
        ferry__progress__get_packed_size(progress) <= PROGRESS_SIZE_MAX)
        job->progress = scratch_keep(&job->progress_memory, &progress->base);
}

struct process_name job_name(const struct job *job, int rank)
{
    const struct job_record *record = &job->record;
    struct process_name name = {.known = true,
                                .pid = (uint32_t)job->owner.pid,
                                .rank = rank,
                                .world_rank = record->world_rank};
    memcpy(name.host, job->node->host, sizeof name.host);
    socket_address_format(&job->node->address, name.address);
    memcpy(name.slurm_job, job_record_slurm_job(record), sizeof name.slurm_job);
    memcpy(name.pod, record->pod, sizeof name.pod);
    return name;
}

void job_dismiss(struct job *job, enum error_code code, const char *why)
{
    if (job_is_ending(job))
        return;
    job->dismissed = true;
    error_set(&job->record.last_error, code, "%s", why);
    struct event_subject subject = job_subject(job, code);
    events_add(job->node, EVENT_ERROR, &subject, "%s", why);
    job_end(job, why);
}

static struct job *job_mapped_at(struct node *node, const void *address)
{
    LIST_EACH (struct job, job, &node->jobs, in_node)
        LIST_EACH (struct region, region, &job->regions, in_client)
            if (region->mechanism == MECHANISM_HOST_MAPPED &&
                (uintptr_t)address - (uintptr_t)region->mapping < region->mapping_length)
                return job;
    return NULL;
}

void jobs_check_memory(struct node *node)
{
    const void *address = guard_take_loss();
    struct job *job = address ? job_mapped_at(node, address) : NULL;
    if (job)
        job_dismiss(job, ERROR_BAD_BUFFER, "it shrank memory that it had registered");
}
