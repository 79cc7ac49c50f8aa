#include "daemon/node/events.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/base/log.h"

static const struct {
    const char *name;
    int level;
} kinds[] = {
    [EVENT_PORT_DOWN] = {"port_down", LOG_WARNING}, [EVENT_PORT_UP] = {"port_up", LOG_INFO},
    [EVENT_FAULT] = {"fault", LOG_WARNING},         [EVENT_FAILOVER] = {"failover", LOG_WARNING},
    [EVENT_FAILBACK] = {"failback", LOG_INFO},      [EVENT_ERROR] = {"error", LOG_ERR},
    [EVENT_LIMIT] = {"limit", LOG_WARNING},         [EVENT_DRAIN] = {"drain", LOG_INFO},
    [EVENT_RELOAD] = {"reload", LOG_INFO},          [EVENT_LACK] = {"lack", LOG_ERR},
    [EVENT_LACK_OVER] = {"lack_over", LOG_INFO},
};

uint64_t unix_time_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / MILLISECOND;
}

struct event_log *events_new(void)
{
    return NEW(struct event_log);
}

void events_free(struct event_log *log)
{
    for (unsigned i = 0; i < EVENTS_KEPT; i++)
        free(log->kept[i]);
    free(log);
}

/* One fault hits every connection of a job to a peer, and a client at its limit may go on asking.
 * Each is told once. */
static bool repeats_last(const struct event_log *log, const struct event *event)
{
    const struct event *last = log->kept[log->last_id % EVENTS_KEPT];
    bool may_repeat = event->job || event->kind == kinds[EVENT_LIMIT].name;
    return last && may_repeat && last->job == event->job && last->kind == event->kind &&
           event->unix_ms - last->unix_ms < 1000 && strcmp(last->peer, event->peer) == 0 &&
           strcmp(last->what.text, event->what.text) == 0;
}

void events_add(struct node *node, enum event_kind kind, const struct event_subject *subject,
                const char *format, ...)
{
    struct event_log *log = node->events;
    struct event event = {.id = log->last_id + 1,
                          .unix_ms = unix_time_ms(),
                          .job = subject->job,
                          .kind = kinds[kind].name,
                          .what.code = subject->code};
    snprintf(event.nic, sizeof event.nic, "%s", subject->nic ? subject->nic : "");
    snprintf(event.peer, sizeof event.peer, "%s", subject->peer ? subject->peer : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(event.what.text, sizeof event.what.text, format, arguments);
    va_end(arguments);
    node->totals.errors[subject->code]++;
    if (repeats_last(log, &event))
        return;

    struct event **slot = &log->kept[++log->last_id % EVENTS_KEPT];
    free(*slot);
    *slot = alloc_copy(&event, sizeof event);

    struct log_fields fields = {event.kind, subject->nic, subject->peer, subject->pid};
    if (subject->job)
        log_write(kinds[kind].level, &fields, "%s, pid %d: %s", event.kind, fields.job_pid,
                  event.what.text);
    else
        log_write(kinds[kind].level, &fields, "%s%s%s: %s", event.kind, *event.nic ? ", " : "",
                  event.nic, event.what.text);
}
