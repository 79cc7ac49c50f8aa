/* Recent flaps, failovers and errors, kept for operators and written to the log. */
#pragma once

#include "daemon/node/node.h"

enum event_kind {
    EVENT_PORT_DOWN,
    EVENT_PORT_UP,
    EVENT_FAULT,
    EVENT_RECOVERY,
    EVENT_FAILOVER,
    EVENT_FAILBACK,
    EVENT_ERROR,
    EVENT_LIMIT,
    EVENT_DRAIN,
    EVENT_RELOAD,
    EVENT_LACK,
    EVENT_LACK_OVER,
    EVENT_STALL,
    EVENT_STALL_OVER,
    EVENT_CRASH,
    EVENT_HISTORY,
    EVENT_REFUSED,
};

enum {
    EVENTS_KEPT = 512
};

/* What does not apply is NULL or 0. */
struct event_subject {
    const char *nic, *peer;
    uint64_t job;
    pid_t pid;
    /* The job's user, tag and so on, for the log. */
    const char *whose;
    /* The node counts events by this. */
    enum error_code code;
};

struct event {
    uint64_t id, unix_ms, job;
    const char *kind;
    char nic[NIC_NAME_SIZE], peer[SOCKET_TEXT_SIZE];
    struct error what;
};

struct event_log {
    /* Event N, counted from 1, is at N % EVENTS_KEPT. */
    uint64_t last_id;
    struct event *kept[EVENTS_KEPT];
};

struct event_log *events_new(void);
void events_free(struct event_log *log);
__attribute__((format(printf, 4, 5))) void events_add(struct node *node, enum event_kind kind,
                                                      const struct event_subject *subject,
                                                      const char *format, ...);
uint64_t unix_time_ms(void);
