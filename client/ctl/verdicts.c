#include "client/ctl/verdicts.h"

#include <string.h>

#include "client/ctl/describe.h"

static Ferry__Verdict *copy_of(const Ferry__Verdict *verdict)
{
    uint8_t *bytes = must(malloc(ferry__verdict__get_packed_size(verdict) + 1));
    Ferry__Verdict *copy =
        must(ferry__verdict__unpack(NULL, ferry__verdict__pack(verdict, bytes), bytes));
    free(bytes);
    return copy;
}

static void add_jobs(Ferry__Verdict *to, const Ferry__Verdict *from)
{
    to->jobs = must(reallocarray(to->jobs, to->n_jobs + from->n_jobs + 1, sizeof *to->jobs));
    for (size_t i = 0; i < from->n_jobs; i++)
        if (!verdict_covers(to, from->jobs[i]))
            to->jobs[to->n_jobs++] = from->jobs[i];
}

void verdicts_add(struct verdicts *all, const Ferry__Verdict *verdict)
{
    bool is_finding = strcmp(verdict->verdict, "ok") != 0;
    for (size_t i = 0; i < all->findings; i++) {
        if (strcmp(all->items[i]->summary, verdict->summary) == 0) {
            add_jobs(all->items[i], verdict);
            return;
        }
    }
    size_t at = is_finding ? all->findings++ : all->count;
    all->items = must(reallocarray(all->items, all->count + 1, sizeof(Ferry__Verdict *)));
    memmove(all->items + at + 1, all->items + at, (all->count++ - at) * sizeof(Ferry__Verdict *));
    all->items[at] = copy_of(verdict);
}

bool verdict_covers(const Ferry__Verdict *verdict, uint64_t job)
{
    for (size_t i = 0; i < verdict->n_jobs; i++)
        if (verdict->jobs[i] == job)
            return true;
    return false;
}

static bool is_covered(const struct verdicts *all, uint64_t job)
{
    for (size_t i = 0; i < all->count; i++)
        if (verdict_covers(all->items[i], job))
            return true;
    return false;
}

void verdicts_ask(struct verdicts *all, const struct invocation *call, Ferry__Job *const *jobs,
                  size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct answer answer;
        if (!job_is_running(jobs[i]) || is_covered(all, jobs[i]->id))
            continue;
        bool answered = ask_why(call, jobs[i]->id, &answer), is_silent = !answer.reply;
        if (answered && !is_silent)
            verdicts_add(all, answer.reply->verdict);
        else
            all->refusal = answer.cause;
        answer_free(&answer);
        if (is_silent)
            return;
    }
}

static void blame(struct verdicts *all, Ferry__Verdict verdict, Ferry__Process culprit,
                  const char *deed)
{
    culprit.rank = culprit.rank >= 0 ? culprit.rank : culprit.world_rank;
    struct words summary = words("%s %s", describe_process(&culprit).text, deed);
    verdict.verdict = (char *)"exited";
    verdict.summary = culprit.reason = summary.text;
    verdict.culprit = &culprit;
    verdict.next_step = (char *)"Read that process's log, and look in its node's `dmesg` for the "
                                "OOM killer or an Xid.";
    verdicts_add(all, &verdict);
}

static Ferry__Process process_of(const Ferry__Job *job)
{
    Ferry__Process process = FERRY__PROCESS__INIT;
    process.host = job->host;
    process.pid = job->pid;
    process.rank = process.world_rank = job->rank;
    process.slurm_job = job->slurm_job;
    process.pod = job->pod;
    return process;
}

/* A job that hangs is then killed, so the stall that it ended in goes before how it ended. */
void verdicts_recall(struct verdicts *all, const Ferry__Job *job)
{
    uint64_t id = job->id;
    Ferry__Verdict verdict = FERRY__VERDICT__INIT;
    bool failed = strcmp(job->outcome, "failed") == 0, killed = strcmp(job->outcome, "killed") == 0;
    bool by_stall =
        job->last_verdict && (job->stalled_ms || !(failed || killed || job->exit_status));
    struct words text = words("it ended at %s: %s", as_local_time(job->ended_unix_ms).text,
                              failed && *job->last_error ? job->last_error : or_dash(job->outcome));
    verdict = by_stall ? *job->last_verdict : verdict;
    verdict.n_jobs = 1;
    verdict.jobs = &id;
    if (by_stall) {
        verdicts_add(all, &verdict);
        return;
    }
    verdict.unix_ms = job->ended_unix_ms;
    if (job->first_to_exit) {
        blame(all, verdict, *job->first_to_exit, "was the first to go, and the job failed of that");
    } else if (killed) {
        blame(all, verdict, process_of(job), "was killed or has crashed");
    } else if (job->exit_status && !failed) {
        blame(all, verdict, process_of(job), words("exited with status %u", job->exit_status).text);
    } else {
        verdict.verdict = (char *)(failed ? "unknown" : "ok");
        verdict.summary = text.text;
        verdict.next_step = (char *)(failed ? "See `ferryctl events --job` for it." : "");
        verdicts_add(all, &verdict);
    }
}

struct words verdict_jobs(const Ferry__Verdict *verdict)
{
    struct words list = {""};
    for (size_t i = 0; i < verdict->n_jobs && i < 8; i++)
        words_add(&list, ", ", as_number(verdict->jobs[i]).text);
    return words("job%s %s%s", verdict->n_jobs == 1 ? "" : "s", list.text,
                 verdict->n_jobs > 8 ? " and more" : "");
}

void verdicts_free(struct verdicts *all)
{
    for (size_t i = 0; i < all->count; i++)
        ferry__verdict__free_unpacked(all->items[i], NULL);
    free(all->items);
}
