#include "daemon/admin/query.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/admin/metrics.h"

static struct report *gather(struct node *node, const Ferry__Query *query, const uid_t *viewer)
{
    struct report *report = report_new();
    if (query->status)
        report_status(report, node);
    if (query->nics)
        report_nics(report, node);
    if (query->jobs)
        report_jobs(report, node, viewer);
    if (query->connections)
        report_connections(report, node, viewer);
    if (query->stats)
        report_stats(report, node);
    if (query->events && !viewer)
        report_events(report, node, query->events_after);
    return report;
}

char *query_metrics(struct node *node)
{
    Ferry__Query query = FERRY__QUERY__INIT;
    query.status = query.nics = query.jobs = query.stats = true;
    struct report *report = gather(node, &query, NULL);
    char *text = metrics_render(&report->message);
    report_free(report);
    return text;
}

struct report *query_answer(struct node *node, const Ferry__Query *query, const uid_t *viewer)
{
    struct report *report = gather(node, query, viewer);
    char *metrics = query->metrics && !viewer ? query_metrics(node) : NULL;
    if (metrics) {
        size_t size = strlen(metrics) + 1;
        report->message.metrics = memcpy(report_alloc(report, size, 1), metrics, size);
        free(metrics);
    }
    return report;
}
