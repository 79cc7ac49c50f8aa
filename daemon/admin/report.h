/* A Report under construction. It points into the node's state, so it must be used and freed before
 * anything else happens. */
#pragma once

#include "daemon/node/node.h"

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

/* Its parts, from report_node.c and report_jobs.c. With `viewer`, only what is that user's. */
void report_status(struct report *report, struct node *node);
void report_nics(struct report *report, struct node *node);
void report_events(struct report *report, struct node *node, uint64_t after);
void report_jobs(struct report *report, struct node *node, const uid_t *viewer);
void report_connections(struct report *report, struct node *node, const uid_t *viewer);
void report_stats(struct report *report, struct node *node);

static inline void *report_message(struct report *report, const ProtobufCMessageDescriptor *type)
{
    void *message = report_alloc(report, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

#define REPORT_NEW(report, name) report_message(report, &ferry__##name##__descriptor)
