#include "client/ctl/recall.h"

#include <string.h>

#include "client/ctl/describe.h"
#include "proto/paths.h"

static bool is_named(const Ferry__Job *job, const char *name)
{
    return !name || strcmp(name, as_number(job->id).text) == 0 ||
           strcmp(name, job->slurm_job) == 0 || strcmp(name, job->pod) == 0 ||
           strcmp(name, job->tag) == 0 || strcmp(name, words("slurm:%s", job->slurm_job).text) == 0;
}

static int by_id(const void *left, const void *right)
{
    const Ferry__Job *a = *(Ferry__Job *const *)left, *b = *(Ferry__Job *const *)right;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    return (a->started_unix_ms > b->started_unix_ms) - (a->started_unix_ms < b->started_unix_ms);
}

static const Ferry__Report *report_or_none(const struct answer *answer)
{
    static const Ferry__Report none = FERRY__REPORT__INIT;
    return answer->report ?: &none;
}

/* The daemon's word is the newer, but only the history lists the peers. */
static void take_peers(Ferry__Job *live, Ferry__Job *past)
{
    Ferry__Job was = *live;
    live->peers = past->peers;
    live->n_peers = past->n_peers;
    past->peers = was.peers;
    past->n_peers = was.n_peers;
}

bool recall_jobs(const struct invocation *call, bool connections, struct recollection *found)
{
    *found = (struct recollection){.report = FERRY__REPORT__INIT};
    if (!ask_report(call, QUERY(.jobs = true, .connections = connections), &found->live))
        return false;
    ask_recall(call, false, &found->past);
    const Ferry__Report *live = found->live.report, *past = report_or_none(&found->past);
    Ferry__Report *all = &found->report;
    all->jobs = must(calloc(live->n_jobs + past->n_jobs + 1, sizeof(Ferry__Job *)));
    for (size_t i = 0; i < live->n_jobs; i++) {
        Ferry__Job *job = live->jobs[i];
        if (is_named(job, call->job) &&
            (job_is_running(job) || job->ended_unix_ms >= call->since_unix_ms))
            all->jobs[all->n_jobs++] = job;
    }
    size_t live_count = all->n_jobs;
    qsort(all->jobs, live_count, sizeof(Ferry__Job *), by_id);
    for (size_t i = 0; i < past->n_jobs; i++) {
        Ferry__Job **same =
            bsearch(&past->jobs[i], all->jobs, live_count, sizeof(Ferry__Job *), by_id);
        if (same)
            take_peers(*same, past->jobs[i]);
        else
            all->jobs[all->n_jobs++] = past->jobs[i];
    }
    qsort(all->jobs, all->n_jobs, sizeof(Ferry__Job *), by_id);
    return true;
}

static int id_against_job(const void *id, const void *job)
{
    uint64_t wanted = *(const uint64_t *)id, has = (*(Ferry__Job *const *)job)->id;
    return (wanted > has) - (wanted < has);
}

const Ferry__Job *recalled_job(const struct recollection *found, uint64_t id)
{
    Ferry__Job **job = bsearch(&id, found->report.jobs, found->report.n_jobs, sizeof(Ferry__Job *),
                               id_against_job);
    return job ? *job : NULL;
}

bool event_is_chosen(const struct invocation *call, const Ferry__Report *report,
                     const Ferry__Event *event)
{
    bool is_of_job = !call->job;
    for (size_t i = 0; i < report->n_jobs && !is_of_job; i++)
        is_of_job = report->jobs[i]->id == event->job && is_named(report->jobs[i], call->job);
    return is_of_job && event->unix_ms >= call->since_unix_ms;
}

static bool is_among(const Ferry__Event *event, const Ferry__Report *report)
{
    for (size_t i = report->n_events; i--;)
        if (report->events[i]->id == event->id && report->events[i]->unix_ms == event->unix_ms)
            return true;
    return false;
}

static int by_time(const void *left, const void *right)
{
    const Ferry__Event *a = *(Ferry__Event *const *)left, *b = *(Ferry__Event *const *)right;
    if (a->unix_ms != b->unix_ms)
        return a->unix_ms < b->unix_ms ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

bool recall_events(const struct invocation *call, struct recollection *found)
{
    *found = (struct recollection){.report = FERRY__REPORT__INIT};
    /* The history goes first, so that the daemon's last event is the last of all. */
    ask_recall(call, true, &found->past);
    if (!ask_report(call, QUERY(.status = true, .events = true, .jobs = call->job != NULL),
                    &found->live))
        return false;
    const Ferry__Report *live = found->live.report, *past = report_or_none(&found->past);
    Ferry__Report *all = &found->report;
    all->events = must(calloc(live->n_events + past->n_events + 1, sizeof(Ferry__Event *)));
    for (; all->n_events < past->n_events; all->n_events++)
        all->events[all->n_events] = past->events[all->n_events];
    for (size_t i = 0; i < live->n_events; i++)
        if (event_is_chosen(call, live, live->events[i]) && !is_among(live->events[i], past))
            all->events[all->n_events++] = live->events[i];
    qsort(all->events, all->n_events, sizeof(Ferry__Event *), by_time);
    return true;
}

void recollection_warn(const struct invocation *call, const struct recollection *found)
{
    if (found->live.own_jobs_only && !call->json)
        complain("without access to " ADMIN_SOCKET ", only your own jobs are shown");
    if (!found->past.report && (call->job || call->since_unix_ms))
        complain("this goes back only to the daemon's start, for lack of a history: %s",
                 found->past.cause.text);
    if (found->past.report && found->past.report->more)
        complain(
            "the oldest are left out, since there are so many; narrow it with --since or --job");
}

void recollection_free(struct recollection *found)
{
    answer_free(&found->live);
    answer_free(&found->past);
    free(found->report.jobs);
    free(found->report.events);
}

int recollection_fail(struct recollection *found)
{
    answer_fail(&found->live);
    recollection_free(found);
    return EXIT_FAILURE;
}
