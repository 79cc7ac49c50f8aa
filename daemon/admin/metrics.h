/* A Report in Prometheus's text format. A pure function. */
#pragma once

#include "proto/admin.pb-c.h"

enum {
    /* Only this many running jobs, the first in the report, get series of their own. */
    METRICS_JOBS_MAX = 64,
    /* Longer label values are cut. */
    METRICS_LABEL_MAX = 80,
};

/* Reads the status, nics, jobs and stats. The caller frees the text; NULL if memory ran out. */
char *metrics_render(const Ferry__Report *report);
