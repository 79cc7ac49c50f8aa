/* From the Views of a job's processes to what holds it up. Pure functions, for any one thread.
 * Views come from other nodes, so nothing in them is taken to make sense. */
#pragma once

#include <stdbool.h>

#include "daemon/base/scratch.h"
#include "proto/admin.pb-c.h"

/* What a walk has gathered. A zeroed one is empty. */
struct findings {
    struct list views;
    size_t count;
    bool cut_short;
    /* A wait this long means that the job is stuck. */
    uint64_t stuck_ms;
};

/* Copies a packed View. Those of the node that was asked come first. */
void findings_add(struct findings *findings, struct scratch *scratch, ProtobufCBinaryData view);
Ferry__Verdict *verdict_reach(const struct findings *findings, struct scratch *scratch);
