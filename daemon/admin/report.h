/* A Report under construction. It points into the node's state, so it must be used and freed before
 * anything else happens. */
#pragma once

#include "daemon/conn/connection.h"

struct report {
    Ferry__Report message;
    struct scratch scratch;
};

struct report *report_new(void);
void report_free(struct report *report);

/* Memory lasts as long as the report. */
#define report_alloc(report, count, size) scratch_alloc(&(report)->scratch, count, size)
#define report_text(report, ...) scratch_text(&(report)->scratch, __VA_ARGS__)
#define REPORT_NEW(report, name) scratch_message(&(report)->scratch, &ferry__##name##__descriptor)

/* Its parts, from report_node.c and report_jobs.c. */
void report_status(struct report *report, struct node *node);
void report_nics(struct report *report, struct node *node);
void report_settings(struct report *report, const struct node *node);
void report_events(struct report *report, struct node *node, uint64_t after);
void report_stats(struct report *report, struct node *node);
/* These add one, to a report that will have at most `most`. */
void report_job(struct report *report, const struct job *job, size_t most);
void report_connection(struct report *report, struct connection *connection, size_t most);
/* With its peers, as the history keeps it. */
Ferry__Job *report_job_in_full(struct report *report, const struct job *job);
