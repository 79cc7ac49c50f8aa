#include "daemon/control/local_client.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/control/events.h"
#include "daemon/control/job.h"
#include "daemon/control/probe.h"
#include "daemon/control/report.h"
#include "daemon/control/users.h"

enum {
    /* Its socket and its pidfd. */
    CLIENT_FDS = 2
};

void local_client_reply(struct local_client *client, const Ferry__Reply *reply, int fd)
{
    client->node->platform->send(client->channel, &reply->base, fd);
}

static void reply_error(const struct local_client *client, const char *why)
{
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_ERROR;
    reply.error = (char *)why;
    client->node->platform->send(client->channel, &reply.base, -1);
}

/* An operator must get through even when the same user's jobs have used everything up. */
static unsigned charged_fds(const struct local_client *client)
{
    return client->is_admin ? 0 : CLIENT_FDS;
}

struct local_client *local_client_new(const struct local_client *who)
{
    struct error why;
    if (user_take(who->node, who->uid, RESOURCE_FDS, charged_fds(who), &why))
        return alloc_copy(who, sizeof *who);
    reply_error(who, why.text);
    who->node->platform->hang_up(who->channel);
    return NULL;
}

void local_client_free(struct local_client *client, const char *why)
{
    if (why)
        reply_error(client, why);
    if (client->ping)
        ping_abandon(client->ping);
    client->node->platform->hang_up(client->channel);
    user_give_back(client->node, client->uid, RESOURCE_FDS, charged_fds(client));
    free(client);
}

void local_client_lost(struct local_client *client)
{
    if (client->job)
        job_end(client->job, "its job exited");
    else
        local_client_free(client, NULL);
}

void local_client_dismiss(struct local_client *client, const char *why)
{
    if (client->job)
        job_dismiss(client->job, why);
    else
        local_client_free(client, why);
}

static void answer_query(struct local_client *client, const Ferry__Query *query)
{
    struct report *report = report_new(client->node, query, client->is_admin ? NULL : &client->uid);
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_REPORT;
    reply.report = &report->message;
    local_client_reply(client, &reply, -1);
    report_free(report);
}

static void drain(struct local_client *client, bool on)
{
    struct node *node = client->node;
    if (node->draining != on) {
        node->draining = on;
        node->platform->remember_drain(node->platform, on);
        events_add(node, EVENT_DRAIN, &(struct event_subject){0}, "new jobs are %s",
                   on ? "refused" : "taken again");
    }
    Ferry__Query query = FERRY__QUERY__INIT;
    query.status = true;
    answer_query(client, &query);
}

void local_client_receive(struct local_client *client, struct frame *frame)
{
    const Ferry__Request *request = (const Ferry__Request *)frame->message;
    struct error why;
    if (client->job) {
        job_receive(client->job, frame);
    } else if (request->kind_case == FERRY__REQUEST__KIND_QUERY) {
        answer_query(client, request->query);
    } else if (request->kind_case == FERRY__REQUEST__KIND_HELLO && !client->is_admin) {
        if (!job_start(client, request->hello, &why))
            local_client_free(client, why.text);
    } else if (request->kind_case != FERRY__REQUEST__KIND_DRAIN &&
               request->kind_case != FERRY__REQUEST__KIND_PING) {
        reply_error(client, "ferryd " FERRY_VERSION " does not know that request on this socket");
    } else if (!client->is_admin) {
        reply_error(client, "that request needs admin.sock, which is for root and ferryd's group");
    } else if (request->kind_case == FERRY__REQUEST__KIND_DRAIN) {
        drain(client, request->drain->on);
    } else if (!ping_start(client, request->ping->address, &why)) {
        reply_error(client, why.text);
    }
}
