#include <stdio.h>

#include "client/ctl/ask.h"
#include "client/ctl/message_json.h"
#include "client/ctl/recall.h"
#include "common/clock.h"

enum {
    FOLLOW_POLL_MS = 200
};

/* Not a table, so that lines printed later still line up. */
static void print_events(const Ferry__Report *report)
{
    for (size_t i = 0; i < report->n_events; i++) {
        const Ferry__Event *event = report->events[i];
        struct words about = {""};
        if (*event->nic)
            words_add(&about, ", ", event->nic);
        if (*event->peer)
            words_add(&about, ", ", words("peer %s", event->peer).text);
        if (event->job)
            words_add(&about, ", ", words("job %s", as_number(event->job).text).text);
        say("%s.%03u  %-10s  %s%s%s", as_local_time(event->unix_ms).text,
            (unsigned)(event->unix_ms % 1000), event->kind, about.text, *about.text ? ": " : "",
            event->text);
    }
}

static void show(const struct invocation *call, const Ferry__Report *report)
{
    if (call->json)
        json_print(json_from_field(&report->base, "events"));
    else
        print_events(report);
}

/* Event ids start again with each daemon. */
struct position {
    uint32_t pid;
    uint64_t uptime_ms, last_id;
};

static void advance(const struct invocation *call, struct position *at, const Ferry__Report *report)
{
    bool restarted = report->status->pid != at->pid || report->status->uptime_ms < at->uptime_ms;
    at->pid = report->status->pid;
    at->uptime_ms = report->status->uptime_ms;
    if (restarted && at->last_id) {
        at->last_id = 0;
        return;
    }
    if (!report->n_events)
        return;
    at->last_id = report->events[report->n_events - 1]->id;
    Ferry__Report chosen = FERRY__REPORT__INIT;
    chosen.events = must(calloc(report->n_events, sizeof(Ferry__Event *)));
    for (size_t i = 0; i < report->n_events; i++)
        if (event_is_chosen(call, report, report->events[i]))
            chosen.events[chosen.n_events++] = report->events[i];
    if (chosen.n_events)
        show(call, &chosen);
    free(chosen.events);
}

static int follow(const struct invocation *call, struct position at)
{
    for (bool was_answering = true; fflush(stdout) == 0 && !ferror(stdout);) {
        struct answer answer;
        clock_sleep_ms(FOLLOW_POLL_MS);
        bool ok = ask_report(call,
                             QUERY(.status = true, .events = true, .events_after = at.last_id,
                                   .jobs = call->job != NULL),
                             &answer);
        if (ok)
            advance(call, &at, answer.report);
        else if (was_answering)
            complain("%s; waiting for it to return", answer.cause.text);
        was_answering = ok;
        answer_free(&answer);
    }
    return EXIT_FAILURE;
}

int command_events(const struct invocation *call)
{
    struct recollection found;
    if (!recall_events(call, &found))
        return recollection_fail(&found);
    if (!call->follow || found.report.n_events)
        show(call, &found.report);
    recollection_warn(call, &found);
    const Ferry__Report *live = found.live.report;
    struct position at = {live->status->pid, live->status->uptime_ms,
                          live->n_events ? live->events[live->n_events - 1]->id : 0};
    recollection_free(&found);
    return call->follow ? follow(call, at) : EXIT_SUCCESS;
}
