#include "daemon/admin/drain.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/admin/query.h"
#include "daemon/conn/connection.h"

/* `nic` is NULL for the node. */
static void change(struct node *node, struct drain *drain, const char *nic,
                   const Ferry__Drain *request)
{
    if (drain->on == request->on &&
        (!request->on || !*request->reason || strcmp(request->reason, drain->reason) == 0))
        return;
    drain->on = request->on;
    snprintf(drain->reason, sizeof drain->reason, "%s", request->on ? request->reason : "");
    text_make_plain(drain->reason);
    if (node->platform->remember_drain)
        node->platform->remember_drain(node->platform, nic, drain);
    events_add(node, EVENT_DRAIN, &(struct event_subject){.nic = nic}, "%s %s%s%s",
               nic ?: "new jobs",
               nic ? (drain->on ? "is out of service" : "is back in service")
                   : (drain->on ? "are refused" : "are taken again"),
               *drain->reason ? ": " : "", drain->reason);
}

static bool has_short_reason(const Ferry__Drain *request, struct error *why)
{
    return strlen(request->reason) < DRAIN_REASON_SIZE ||
           failed(why, ERROR_USAGE, "a reason may have at most %d bytes", DRAIN_REASON_SIZE - 1);
}

static void answer(struct local_client *client, bool with_nics)
{
    Ferry__Query query = FERRY__QUERY__INIT;
    query.status = true;
    query.nics = with_nics;
    query_begin(client, &query);
}

void drain_node(struct local_client *client, const Ferry__Drain *request)
{
    struct error why;
    if (!has_short_reason(request, &why)) {
        local_client_refuse(client, why.text);
        return;
    }
    change(client->node, &client->node->drain, NULL, request);
    answer(client, false);
}

static struct nic *choose_nic(struct node *node, const Ferry__DrainNic *request, struct error *why)
{
    struct nic *nic = NULL;
    bool has_another = false;
    for (unsigned i = 0; i < node->nic_count; i++) {
        if (strcmp(node->nics[i].info.name, request->nic) == 0)
            nic = &node->nics[i];
        else
            has_another |= nic_is_usable(&node->nics[i]) && node->nics[i].info.up;
    }
    if (!nic || !request->drain)
        error_set(why, ERROR_USAGE,
                  "ferryd uses no NIC called \"%.80s\"; `ferryctl nics` lists them", request->nic);
    else if (request->drain->on && !nic->drain.on && !has_another)
        error_set(why, ERROR_USAGE, "no other NIC could take over from %s; drain the node instead",
                  nic->info.name);
    else if (has_short_reason(request->drain, why))
        return nic;
    return NULL;
}

void drain_nic(struct local_client *client, const Ferry__DrainNic *request)
{
    struct node *node = client->node;
    struct error why;
    struct nic *nic = choose_nic(node, request, &why);
    if (!nic) {
        local_client_refuse(client, why.text);
        return;
    }
    change(node, &nic->drain, nic->info.name, request->drain);
    node->needs_drained_nics_until = 0;
    /* Each connection moves when it next runs, and one that could not before tries again. */
    LIST_EACH (struct job, job, &node->jobs, in_node) {
        LIST_EACH (struct connection, connection, &job->connections, in_job)
            connection->needs_drained_nic = false;
        job_wake_connections(job);
    }
    answer(client, true);
}
