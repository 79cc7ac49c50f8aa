#include "daemon/control/caller.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/control/events.h"
#include "daemon/control/job.h"
#include "daemon/control/probe.h"
#include "daemon/control/report.h"
#include "daemon/control/users.h"

enum {
    /* Its socket and its pidfd. */
    CALLER_FDS = 2
};

void caller_reply(struct caller *caller, const Ferry__Reply *reply, int fd)
{
    caller->node->host->send(caller->wire, &reply->base, fd);
}

static void reply_error(const struct caller *caller, const char *why)
{
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_ERROR;
    reply.error = (char *)why;
    caller->node->host->send(caller->wire, &reply.base, -1);
}

/* An operator must get through even when the same user's jobs have used everything up. */
static unsigned charged_fds(const struct caller *caller)
{
    return caller->is_admin ? 0 : CALLER_FDS;
}

struct caller *caller_new(const struct caller *who)
{
    struct error why;
    if (user_take(who->node, who->uid, RESOURCE_FDS, charged_fds(who), &why))
        return alloc_copy(who, sizeof *who);
    reply_error(who, why.text);
    who->node->host->hang_up(who->wire);
    return NULL;
}

void caller_free(struct caller *caller, const char *why)
{
    if (why)
        reply_error(caller, why);
    if (caller->ping)
        ping_abandon(caller->ping);
    caller->node->host->hang_up(caller->wire);
    user_give_back(caller->node, caller->uid, RESOURCE_FDS, charged_fds(caller));
    free(caller);
}

void caller_lost(struct caller *caller)
{
    if (caller->job)
        job_end(caller->job, "its job exited");
    else
        caller_free(caller, NULL);
}

void caller_dismiss(struct caller *caller, const char *why)
{
    if (caller->job)
        job_dismiss(caller->job, why);
    else
        caller_free(caller, why);
}

static void answer_query(struct caller *caller, const Ferry__Query *query)
{
    struct report *report = report_new(caller->node, query, caller->is_admin ? NULL : &caller->uid);
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_REPORT;
    reply.report = &report->message;
    caller_reply(caller, &reply, -1);
    report_free(report);
}

static void drain(struct caller *caller, bool on)
{
    struct node *node = caller->node;
    if (node->draining != on) {
        node->draining = on;
        node->host->remember_drain(node->host, on);
        events_add(node, EVENT_DRAIN, &(struct event_subject){0}, "new jobs are %s",
                   on ? "refused" : "taken again");
    }
    Ferry__Query query = FERRY__QUERY__INIT;
    query.status = true;
    answer_query(caller, &query);
}

void caller_receive(struct caller *caller, struct frame *frame)
{
    const Ferry__Request *request = (const Ferry__Request *)frame->message;
    struct error why;
    if (caller->job) {
        job_receive(caller->job, frame);
    } else if (request->kind_case == FERRY__REQUEST__KIND_QUERY) {
        answer_query(caller, request->query);
    } else if (request->kind_case == FERRY__REQUEST__KIND_HELLO && !caller->is_admin) {
        if (!job_start(caller, request->hello, &why))
            caller_free(caller, why.text);
    } else if (request->kind_case != FERRY__REQUEST__KIND_DRAIN &&
               request->kind_case != FERRY__REQUEST__KIND_PING) {
        reply_error(caller, "ferryd " FERRY_VERSION " does not know that request on this socket");
    } else if (!caller->is_admin) {
        reply_error(caller, "that request needs admin.sock, which is for root and ferryd's group");
    } else if (request->kind_case == FERRY__REQUEST__KIND_DRAIN) {
        drain(caller, request->drain->on);
    } else if (!ping_start(caller, request->ping->address, &why)) {
        reply_error(caller, why.text);
    }
}
