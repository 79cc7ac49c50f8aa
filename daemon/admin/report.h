/* A Report under construction. It points into the node's state, so it must be used and freed before
 * anything else happens. */
#pragma once

#include "daemon/conn/connection.h"

struct report {
    Ferry__Report message;
    struct list blocks;
};

struct report *report_new(void);
void report_free(struct report *report);

/* Memory lasts as long as the report. */
void *report_alloc(struct report *report, size_t count, size_t size);
/* Formats, and makes the result plain text. */
__attribute__((format(printf, 2, 3))) char *report_text(struct report *report, const char *format,
                                                        ...);

/* Its parts, from report_node.c and report_jobs.c. */
void report_status(struct report *report, struct node *node);
void report_nics(struct report *report, struct node *node);
void report_events(struct report *report, struct node *node, uint64_t after);
void report_stats(struct report *report, struct node *node);
/* These add one, to a report that will have at most `most`. */
void report_job(struct report *report, const struct job *job, size_t most);
void report_connection(struct report *report, struct connection *connection, size_t most);

static inline void *report_message(struct report *report, const ProtobufCMessageDescriptor *type)
{
    void *message = report_alloc(report, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

#define REPORT_NEW(report, name) report_message(report, &ferry__##name##__descriptor)
