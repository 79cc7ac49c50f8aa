#include "daemon/server/reports.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"

#define READING_PATIENCE SECOND

/* A user on one of the two sockets. It exists while it has reports. */
struct reader {
    struct reports *reports;
    struct list in_reports, waiting;
    uid_t uid;
    bool is_admin;
    unsigned report_count;
    struct turn turn;
    /* Of finished answers. */
    size_t unread;
    uint64_t read_at;
};

static bool has_room(const struct reader *reader)
{
    return reader->unread < REPORTS_UNREAD_PER_USER;
}

static bool has_stopped_reading(const struct reader *reader)
{
    return !has_room(reader) && clock_now() - reader->read_at > READING_PATIENCE;
}

static void wake(struct reader *reader)
{
    if (!list_is_empty(&reader->waiting) && (has_room(reader) || has_stopped_reading(reader)))
        turns_queue(reader->reports->turns, PARTY_REPORTS, &reader->turn);
}

static void count(struct pending_report *report, size_t bytes)
{
    struct reader *reader = report->reader;
    if (!reader->is_admin)
        reader->reports->bytes += bytes - report->bytes;
    if (!report->query)
        reader->unread += bytes - report->bytes;
    report->bytes = bytes;
}

void report_end(struct pending_report *report)
{
    struct reader *reader = report->reader;
    if (!reader)
        return;
    count(report, 0);
    if (report->query)
        query_free(report->query);
    list_remove(&report->in_reader);
    report->query = NULL;
    report->reader = NULL;
    if (--reader->report_count) {
        wake(reader);
        return;
    }
    list_remove(&reader->turn.in_party);
    list_remove(&reader->in_reports);
    free(reader);
}

static void refuse(struct pending_report *report, const char *why)
{
    report_end(report);
    report->built(report, why);
}

static void hand_over(struct pending_report *report)
{
    size_t bytes = report->bytes;
    count(report, 0);
    query_free(report->query);
    report->query = NULL;
    count(report, bytes);
    list_remove(&report->in_reader);
    report->reader->read_at = clock_now();
    wake(report->reader);
    report->built(report, NULL);
}

static void build_piece(struct turn *turn)
{
    enum {
        HEAD_ROOM = 16
    };
    struct reader *reader = CONTAINER_OF(turn, struct reader, turn);
    if (list_is_empty(&reader->waiting))
        return;
    struct pending_report *report = LIST_FIRST(&reader->waiting, struct pending_report, in_reader);
    if (!has_room(reader)) {
        if (has_stopped_reading(reader))
            refuse(report, "this user has left too many reports unread on other sockets");
        return;
    }
    bool done = query_advance(report->query);
    count(report, query_size(report->query));
    if (report->bytes > FRAME_MAX_REPLY - HEAD_ROOM)
        refuse(report, "the report would take more than 64 MiB; ask for less");
    else if (!reader->is_admin && reader->reports->bytes > REPORTS_BYTES_IN_ALL)
        refuse(report, "users have left too many reports unread; ask on admin.sock");
    else if (!done)
        wake(reader);
    else if (query_finish(report->query, report->writer))
        hand_over(report);
    else
        refuse(report, "ferryd is short of memory");
}

static struct reader *reader_of(struct reports *reports, const struct local_client *client)
{
    LIST_EACH (struct reader, reader, &reports->readers, in_reports)
        if (reader->uid == client->uid && reader->is_admin == client->is_admin)
            return reader;
    struct reader *reader = NEW(struct reader);
    *reader = (struct reader){.reports = reports,
                              .uid = client->uid,
                              .is_admin = client->is_admin,
                              .turn.take = build_piece};
    list_append(&reports->readers, &reader->in_reports);
    return reader;
}

void report_begin(struct reports *reports, struct pending_report *report,
                  const struct local_client *client, struct query *query)
{
    report->reader = reader_of(reports, client);
    report->reader->report_count++;
    report->query = query;
    list_append(&report->reader->waiting, &report->in_reader);
    wake(report->reader);
}

void report_note_sent(struct pending_report *report)
{
    if (!report->reader || report->query || report->writer->queued_bytes > report->bytes)
        return;
    report->reader->read_at = clock_now();
    count(report, report->writer->queued_bytes);
    if (report->bytes)
        wake(report->reader);
    else
        report_end(report);
}

void reports_tick(struct reports *reports)
{
    LIST_EACH (struct reader, reader, &reports->readers, in_reports)
        wake(reader);
}
