#include "daemon/control/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/base/alloc.h"
#include "daemon/control/metrics.h"

void *report_alloc(struct report *report, size_t count, size_t size)
{
    struct list *block = alloc_zeroed(1, sizeof *block + count * size);
    list_append(&report->blocks, block);
    return block + 1;
}

char *report_text(struct report *report, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_make_plain(text);
    return memcpy(report_alloc(report, strlen(text) + 1, 1), text, strlen(text) + 1);
}

static struct report *gather(struct node *node, const Ferry__Query *query, const uid_t *viewer)
{
    struct report *report = NEW(struct report);
    ferry__report__init(&report->message);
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

void report_free(struct report *report)
{
    while (!list_is_empty(&report->blocks))
        free(list_pop(&report->blocks));
    free(report);
}

char *report_metrics(struct node *node)
{
    Ferry__Query query = FERRY__QUERY__INIT;
    query.status = query.nics = query.jobs = query.stats = true;
    struct report *report = gather(node, &query, NULL);
    char *text = metrics_render(&report->message);
    report_free(report);
    return text;
}

struct report *report_new(struct node *node, const Ferry__Query *query, const uid_t *viewer)
{
    struct report *report = gather(node, query, viewer);
    char *metrics = query->metrics && !viewer ? report_metrics(node) : NULL;
    if (metrics) {
        size_t size = strlen(metrics) + 1;
        report->message.metrics = memcpy(report_alloc(report, size, 1), metrics, size);
        free(metrics);
    }
    return report;
}
