/* ferry-bench's output: a table as results come, or JSON at the end. Main thread. */
#pragma once

#include "client/bench/measure.h"
#include "common/json.h"

struct report {
    const struct session *session;
    /* At most one of these is set; neither on the second side, which prints nothing. */
    bool table;
    json_object *json;
    bool printed_heading, is_of_puts;
};

void report_begin(struct report *report, const struct session *session);
/* A measurement whose count is 0 was not asked for. */
void report_size(struct report *report, size_t size, struct measurement latency,
                 struct measurement bandwidth);
/* The sizes that follow are those of puts. */
void report_begin_puts(struct report *report);
void report_registration(struct report *report, struct measurement registration);
void report_idle(struct report *report, struct measurement idle);
/* Call it only once everything has succeeded. */
void report_end(struct report *report);
