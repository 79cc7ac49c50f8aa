#include "daemon/admin/query.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/admin/metrics.h"
#include "daemon/admin/report.h"
#include "daemon/base/alloc.h"
#include "daemon/conn/connection.h"

/* It keeps ids and not pointers, since jobs and connections may go between two pieces. */
struct query {
    struct node *node;
    Ferry__Query request;
    bool sees_all, begun, lacked_memory;
    uid_t viewer;
    /* Packed Reports. One after another, they read as a single one with all of their fields. */
    struct frame_writer pieces;
    /* The running jobs that it has come to, by id, and the last of them. */
    struct map seen;
    uint64_t job;
    /* That job's connections. */
    uint32_t *connections;
    size_t connection_count, connections_done;
};

char *query_metrics(struct node *node)
{
    struct report *report = report_new();
    report_status(report, node);
    report_nics(report, node);
    report_stats(report, node);
    LIST_EACH (struct job, job, &node->jobs, in_node) {
        if (report->message.n_jobs == METRICS_JOBS_MAX)
            break;
        report_job(report, job, METRICS_JOBS_MAX);
    }
    char *text = metrics_render(&report->message);
    report_free(report);
    return text;
}

static void report_node(struct report *report, struct node *node, const Ferry__Query *request,
                        bool sees_all)
{
    if (request->status)
        report_status(report, node);
    if (request->nics)
        report_nics(report, node);
    if (request->settings && sees_all)
        report_settings(report, node);
    if (request->stats)
        report_stats(report, node);
    if (request->events && sees_all)
        report_events(report, node, request->events_after);
    char *metrics = request->metrics && sees_all ? query_metrics(node) : NULL;
    if (metrics) {
        size_t size = strlen(metrics) + 1;
        report->message.metrics = memcpy(report_alloc(report, size, 1), metrics, size);
        free(metrics);
    }
}

struct query *query_begin(const struct local_client *client, const Ferry__Query *request)
{
    if (request->jobs || request->connections || request->stats || request->events ||
        request->metrics) {
        struct query *query = NEW(struct query);
        *query = (struct query){client->node, *request, client->is_admin, .viewer = client->uid};
        return query;
    }
    struct report *report = report_new();
    Ferry__Reply reply = FERRY__REPLY__INIT;
    report_node(report, client->node, request, client->is_admin);
    reply.kind_case = FERRY__REPLY__KIND_REPORT;
    reply.report = &report->message;
    local_client_reply(client, &reply, -1);
    report_free(report);
    return NULL;
}

struct query *query_of_answer(struct node *node, ProtobufCBinaryData report)
{
    struct query *query = NEW(struct query);
    uint8_t *bytes = frame_queue_bytes(&query->pieces, report.len);
    query->node = node;
    query->lacked_memory = !bytes;
    if (bytes)
        memcpy(bytes, report.data, report.len);
    return query;
}

static bool may_see(const struct query *query, const struct job *job)
{
    return query->sees_all || query->viewer == job->owner.uid;
}

static void come_to(struct query *query, struct report *report, struct job *job)
{
    query->job = job->id;
    map_put(&query->seen, job->id, query);
    if (query->request.jobs)
        report_job(report, job, QUERY_PIECE_ITEMS + query->node->ended_job_count);
    query->connection_count = query->connections_done = 0;
    if (!query->request.connections)
        return;
    free(query->connections);
    query->connections = alloc_zeroed(job->connection_ids.count, sizeof *query->connections);
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        query->connections[query->connection_count++] = connection->id;
}

/* Running jobs are in the order of their ids. False if the piece filled up before the last. */
static bool report_running(struct query *query, struct report *report)
{
    unsigned room = QUERY_PIECE_ITEMS;
    LIST_EACH (struct job, job, &query->node->jobs, in_node) {
        if (job->id < query->job || !may_see(query, job))
            continue;
        if (job->id > query->job) {
            if (!room--)
                return false;
            come_to(query, report, job);
        }
        while (query->connections_done < query->connection_count) {
            if (!room--)
                return false;
            struct connection *connection =
                map_get(&job->connection_ids, query->connections[query->connections_done++]);
            if (connection)
                report_connection(report, connection, QUERY_PIECE_ITEMS);
        }
    }
    return true;
}

bool query_advance(struct query *query)
{
    struct node *node = query->node;
    struct report *report = report_new();
    if (!query->begun)
        report_node(report, node, &query->request, query->sees_all);
    query->begun = true;
    bool done =
        !(query->request.jobs || query->request.connections) || report_running(query, report);
    if (done && query->request.jobs)
        LIST_EACH (struct job, job, &node->ended_jobs, in_node)
            if (may_see(query, job) && !map_get(&query->seen, job->id))
                report_job(report, job, QUERY_PIECE_ITEMS + node->ended_job_count);

    uint8_t *bytes =
        frame_queue_bytes(&query->pieces, ferry__report__get_packed_size(&report->message));
    if (bytes)
        ferry__report__pack(&report->message, bytes);
    query->lacked_memory |= !bytes;
    report_free(report);
    return done || !bytes;
}

size_t query_size(const struct query *query)
{
    return query->pieces.queued_bytes;
}

bool query_finish(struct query *query, struct frame_writer *writer)
{
    /* The frame's length; then the tag of Reply.report, and that field's length as a varint. */
    uint8_t head[16] = {[4] = FERRY__REPLY__KIND_REPORT << 3 | 2};
    size_t size = 5, left = query_size(query);
    for (; left >= 0x80; left >>= 7)
        head[size++] = (uint8_t)left | 0x80;
    head[size++] = (uint8_t)left;
    uint32_t length = htole32((uint32_t)(size - sizeof length + query_size(query)));
    memcpy(head, &length, sizeof length);

    uint8_t *bytes = query->lacked_memory ? NULL : frame_queue_bytes(writer, size);
    if (!bytes)
        return false;
    memcpy(bytes, head, size);
    frame_writer_splice(writer, &query->pieces);
    return true;
}

void query_free(struct query *query)
{
    frame_writer_clear(&query->pieces);
    free(query->seen.entries);
    free(query->connections);
    free(query);
}
