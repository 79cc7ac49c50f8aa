/* The verdicts on some jobs: the daemon's for those that run, and the history's for the rest. */
#pragma once

#include "client/ctl/ask.h"

/* A zeroed one is empty. The caller frees it with verdicts_free. */
struct verdicts {
    /* Findings come first. */
    Ferry__Verdict **items;
    size_t count, findings;
    /* The daemon's reason, if it would not answer about some job. */
    struct words refusal;
};

/* One for each job, however many of its processes are among `jobs`. */
void verdicts_ask(struct verdicts *all, const struct invocation *call, Ferry__Job *const *jobs,
                  size_t count);
/* From what the history has kept of one process. */
void verdicts_recall(struct verdicts *all, const Ferry__Job *job);
/* Takes a copy. One that says the same as an earlier one only adds its jobs to that. */
void verdicts_add(struct verdicts *all, const Ferry__Verdict *verdict);
bool verdict_covers(const Ferry__Verdict *verdict, uint64_t job);
/* As in "job 3" or "jobs 3, 4". */
struct words verdict_jobs(const Ferry__Verdict *verdict);
void verdicts_free(struct verdicts *all);
