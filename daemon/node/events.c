#include "daemon/node/events.h"

#include <inttypes.h>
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
    [EVENT_LACK_OVER] = {"lack_over", LOG_INFO},    [EVENT_RECOVERY] = {"recovery", LOG_INFO},
    [EVENT_STALL] = {"stall", LOG_WARNING},         [EVENT_STALL_OVER] = {"stall_over", LOG_INFO},
    [EVENT_REFUSED] = {"refused", LOG_WARNING},     [EVENT_CRASH] = {"crash", LOG_WARNING},
    [EVENT_HISTORY] = {"history", LOG_WARNING},
};

enum {
    /* A fault, its recovery and a failover come by turns. */
    REPEATS_SOUGHT = 3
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

static bool repeats(const struct event *earlier, const struct event *event)
{
    return earlier->job == event->job && earlier->kind == event->kind &&
           event->unix_ms - earlier->unix_ms < 1000 && strcmp(earlier->peer, event->peer) == 0 &&
           (event->kind == kinds[EVENT_RECOVERY].name ||
            strcmp(earlier->what.text, event->what.text) == 0);
}

/* One fault hits every connection of a job to a peer, and so does its recovery, and a client at its
 * limit may go on asking. Each is told once. */
static bool repeats_last(const struct event_log *log, const struct event *event)
{
    if (!event->job && event->kind != kinds[EVENT_LIMIT].name &&
        event->kind != kinds[EVENT_REFUSED].name)
        return false;
    for (uint64_t id = log->last_id; id && id + REPEATS_SOUGHT > log->last_id; id--)
        if (repeats(log->kept[id % EVENTS_KEPT], event))
            return true;
    return false;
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
    /* The log puts the level in front, which for an error is also its kind. */
    const char *label = kind == EVENT_ERROR ? "" : event.kind, *comma = *label ? ", " : "";
    if (subject->job)
        log_write(kinds[kind].level, &fields, "%s%spid %d: %s (job %" PRIu64 "%s)", label, comma,
                  fields.job_pid, event.what.text, event.job, subject->whose ?: "");
    else
        log_write(kinds[kind].level, &fields, "%s%s%s%s%s", label, *event.nic ? comma : "",
                  event.nic, *label || *event.nic ? ": " : "", event.what.text);
}
