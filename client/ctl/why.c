/* why: the verdict on each job, with its evidence and the next step. */
#include <unistd.h>

#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "client/ctl/recall.h"
#include "client/ctl/verdicts.h"
#include "common/clock.h"

/* With no filter and no running job, those that have ended within this time are judged. */
#define JUST_ENDED (300 * SECOND)

static void print_addresses(const char *label, char *const *addresses, size_t count)
{
    struct words list = {""};
    for (size_t i = 0; i < count; i++)
        words_add(&list, ", ", addresses[i]);
    if (count)
        say("  %-14s%s", label, list.text);
}

static void print_verdict(const Ferry__Verdict *verdict)
{
    const Ferry__Process *culprit = verdict->culprit;
    if (verdict->n_jobs)
        say("%s: %s", verdict_jobs(verdict).text, verdict->summary);
    else
        say("%s", verdict->summary);
    say("  %-14s%s", "verdict", verdict->verdict);
    if (*verdict->communicator)
        say("  %-14s%s", "communicator", verdict->communicator);
    if (culprit && (*culprit->slurm_job || *culprit->pod))
        say("  %-14s%s", *culprit->pod ? "pod" : "Slurm job",
            *culprit->pod ? culprit->pod : culprit->slurm_job);
    for (size_t i = 0; i < verdict->n_evidence; i++)
        say("  %-14s%s", i ? "" : "evidence", verdict->evidence[i]);
    if (verdict->nodes)
        say("  %-14s%s on %s, at %s%s", "asked", as_count(verdict->processes, "rank").text,
            as_count(verdict->nodes, "node").text, as_local_time(verdict->unix_ms).text,
            verdict->cut_short ? "; the walk met its limit of time or size" : "");
    print_addresses("silent", verdict->silent, verdict->n_silent);
    print_addresses("too old", verdict->old, verdict->n_old);
    if (*verdict->next_step)
        say("  %-14s%s", "next step", verdict->next_step);
}

static int print_verdicts(const struct invocation *call, const struct verdicts *all)
{
    if (call->json) {
        json_object *object = json_from_message(&all->items[0]->base);
        json_object *others = json_put_array(object, "others");
        for (size_t i = 1; i < all->count; i++)
            json_object_array_add(others, json_from_message(&all->items[i]->base));
        json_print(object);
    }
    for (size_t i = 0; i < all->count && !call->json; i++)
        print_verdict(all->items[i]);
    return all->findings ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void add_plain(struct verdicts *all, const char *name, const char *summary,
                      Ferry__Process *culprit, const char *next_step)
{
    Ferry__Verdict verdict = FERRY__VERDICT__INIT;
    verdict.verdict = (char *)name;
    verdict.summary = (char *)summary;
    verdict.culprit = culprit;
    verdict.next_step = (char *)next_step;
    verdicts_add(all, &verdict);
}

static void blame_own_daemon(struct verdicts *all, const struct answer *answer)
{
    char host[256] = "";
    Ferry__Process culprit = FERRY__PROCESS__INIT;
    gethostname(host, sizeof host - 1);
    culprit.host = host;
    culprit.rank = culprit.world_rank = -1;
    struct words summary =
        words("the daemon on this node, %s, is down: %s", host, answer->cause.text);
    culprit.reason = summary.text;
    add_plain(all, "daemon", summary.text, &culprit, answer->remedy.text);
}

static void judge_past(struct verdicts *all, const struct invocation *call,
                       const Ferry__Report *report)
{
    bool filters = call->job || call->since_unix_ms;
    uint64_t since = filters ? 0 : (clock_read(CLOCK_REALTIME) - JUST_ENDED) / MILLISECOND;
    if (all->count && !filters)
        return;
    for (size_t i = report->n_jobs; i--;) {
        const Ferry__Job *job = report->jobs[i];
        bool stalled_since = call->since_unix_ms && !job->stalled_ms && job->last_verdict &&
                             job->last_verdict->unix_ms >= call->since_unix_ms;
        if (job_is_running(job) ? stalled_since : job->ended_unix_ms >= since)
            verdicts_recall(all, job);
    }
}

int command_why(const struct invocation *call)
{
    struct recollection found;
    struct verdicts all = {0};
    if (recall_jobs(call, false, &found)) {
        verdicts_ask(&all, call, found.report.jobs, found.report.n_jobs);
        if (*all.refusal.text)
            add_plain(&all, "unknown", all.refusal.text, NULL, "");
        judge_past(&all, call, &found.report);
        recollection_warn(call, &found);
    } else if (call->json && found.live.is_dead) {
        blame_own_daemon(&all, &found.live);
    } else {
        return recollection_fail(&found);
    }
    if (!all.count && !call->job)
        add_plain(&all, "ok", "no job is running on this node", NULL, "");
    int status = all.count
                     ? print_verdicts(call, &all)
                     : fail("there is no job \"%s\" here; `ferryctl jobs` lists them", call->job);
    verdicts_free(&all);
    recollection_free(&found);
    return status;
}
