#include <stdio.h>

#include "client/ctl/ask.h"
#include "client/ctl/message_json.h"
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
        say("%s.%03u  %-9s  %s%s%s", as_local_time(event->unix_ms).text,
            (unsigned)(event->unix_ms % 1000), event->kind, about.text, *about.text ? ": " : "",
            event->text);
    }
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
    if (call->json)
        json_print(json_from_field(&report->base, "events"));
    else
        print_events(report);
}

static int follow(const struct invocation *call)
{
    struct position at = {0};
    bool ever_answered = false, was_answering = true;
    while (!ferror(stdout)) {
        struct answer answer;
        bool ok = ask_report(
            call, QUERY(.status = true, .events = true, .events_after = at.last_id), &answer);
        if (!ok && !ever_answered)
            return answer_fail(&answer);
        if (ok)
            advance(call, &at, answer.report);
        else if (was_answering)
            complain("%s; waiting for it to return", answer.cause.text);
        ever_answered = true;
        was_answering = ok;
        answer_free(&answer);
        fflush(stdout);
        clock_sleep_ms(FOLLOW_POLL_MS);
    }
    return EXIT_FAILURE;
}

int command_events(const struct invocation *call)
{
    return call->follow ? follow(call)
                        : show_report(call, QUERY(.events = true), "events", print_events);
}
