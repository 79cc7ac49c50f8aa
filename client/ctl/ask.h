/* One request to the daemon and its answer, on a connection of its own. */
#pragma once

#include "client/ctl/command.h"
#include "client/ctl/output.h"
#include "proto/local.pb-c.h"

/* The caller frees it with answer_free, whether or not the request succeeded. */
struct answer {
    Ferry__Reply *reply;
    /* Inside `reply`. Its status and stats are there if they were asked for. */
    Ferry__Report *report;
    /* It came from ferry.sock, and so covers only this user's jobs. */
    bool own_jobs_only;
    /* Set on failure, with whether that shows the daemon to be down. */
    bool is_dead;
    struct words cause, remedy;
};

#define QUERY(...) \
    (&(Ferry__Query){PROTOBUF_C_MESSAGE_INIT(&ferry__query__descriptor), __VA_ARGS__})

/* Each uses admin.sock. A query for anything but events and metrics falls back to ferry.sock. */
bool ask_report(const struct invocation *call, Ferry__Query *query, struct answer *answer);
/* Of the node, or of the NIC that `call` names. */
bool ask_drain(const struct invocation *call, bool on, struct answer *answer);
bool ask_reload(const struct invocation *call, struct answer *answer);
bool ask_ping(const struct invocation *call, char *address, struct answer *answer);
/* These three fall back as well, unless events are wanted. The filters are those of `call`. */
bool ask_recall(const struct invocation *call, bool events, struct answer *answer);
bool ask_accounts(const struct invocation *call, struct answer *answer);
bool ask_why(const struct invocation *call, uint64_t job, struct answer *answer);
/* A socket to admin.sock, or -1. */
int open_admin_socket(const struct invocation *call, struct answer *answer);
/* Whether a job could connect. */
bool reach_client_socket(const struct invocation *call, struct answer *answer);

void answer_free(struct answer *answer);
/* Prints why it failed, frees it and returns EXIT_FAILURE. */
int answer_fail(struct answer *answer);

/* Asks, and prints the report with `print`, or its field `json_key` under --json. */
int show_report(const struct invocation *call, Ferry__Query *query, const char *json_key,
                void (*print)(const Ferry__Report *report));
