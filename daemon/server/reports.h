/* Decides when each query's answer is built, and bounds the memory that answers take. A user's are
 * built one at a time, and only while it reads those before. The control thread's. */
#pragma once

#include "daemon/admin/query.h"
#include "daemon/server/turns.h"

enum {
    /* With this much unread, a user's next query waits. */
    REPORTS_UNREAD_PER_USER = 8 << 20,
    /* Operators' answers are not counted, so that no user can lock them out. */
    REPORTS_BYTES_IN_ALL = 256 << 20,
};

struct reports {
    struct turns *turns;
    struct list readers;
    size_t bytes;
};

/* One answer, from its query until its last byte has been sent. */
struct pending_report {
    struct frame_writer *writer;
    /* The answer is in `writer`, or else `refusal` says why not and the report has ended. */
    void (*built)(struct pending_report *report, const char *refusal);

    /* NULL while there is no such answer. */
    struct reader *reader;
    struct list in_reader;
    struct query *query;
    size_t bytes;
};

/* Takes the query. The caller has set the report's first two fields. */
void report_begin(struct reports *reports, struct pending_report *report,
                  const struct local_client *client, struct query *query);
/* After a flush of its writer. It ends the report if all has been sent. */
void report_note_sent(struct pending_report *report);
/* Does nothing to one that has ended. */
void report_end(struct pending_report *report);
/* Refuses the queries of users that have stopped reading. Call it now and then. */
void reports_tick(struct reports *reports);
