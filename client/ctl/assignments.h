/* The variables of NCCL and libfabric that a site sets, in an environment or in a file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    ASSIGNMENTS_MAX = 1024
};

/* It starts zeroed, and owns its texts. */
struct assignments {
    size_t count;
    struct assignment {
        char *name, *value;
    } items[ASSIGNMENTS_MAX];
    /* A line was not understood, and standard error has said so. */
    bool is_incomplete;
};

void assignments_from_environment(struct assignments *all);
/* Reads NAME=VALUE wherever it stands in a line, as after export, ENV, -x or --env, and also
 * `setenv NAME VALUE`. The last value of a name wins. False if the file cannot be read. */
bool assignments_from_file(struct assignments *all, const char *path);
/* NULL if it is not set. */
const char *assignments_find(const struct assignments *all, const char *name);
void assignments_free(struct assignments *all);
