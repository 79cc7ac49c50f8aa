/* What the daemon holds now and what its history remembers, as one report, under the filters. */
#pragma once

#include "client/ctl/ask.h"

/* The caller frees it with recollection_free, whether or not that succeeded. */
struct recollection {
    /* On failure this has the cause. */
    struct answer live;
    struct answer past;
    /* It points into both. Jobs are in the order of their ids, and events oldest first. */
    Ferry__Report report;
};

/* `connections` adds those of the running jobs. */
bool recall_jobs(const struct invocation *call, bool connections, struct recollection *found);
bool recall_events(const struct invocation *call, struct recollection *found);
/* NULL if it has none with that id. */
const Ferry__Job *recalled_job(const struct recollection *found, uint64_t id);
/* Of a report that has its jobs, if there is a filter for them. */
bool event_is_chosen(const struct invocation *call, const Ferry__Report *report,
                     const Ferry__Event *event);
/* Says on standard error what the answer lacks. */
void recollection_warn(const struct invocation *call, const struct recollection *found);
void recollection_free(struct recollection *found);
/* Prints why it failed, frees it and returns EXIT_FAILURE. */
int recollection_fail(struct recollection *found);
