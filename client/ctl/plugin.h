/* Finding NCCL net plugins as a job's dynamic loader would. Plain values. */
#pragma once

#include <limits.h>

#include "client/ctl/output.h"

#define PLUGIN_NAME "ferry"
#define PLUGIN_FILE "libnccl-net-" PLUGIN_NAME ".so"

struct plugin_probe {
    bool loads;
    /* If it loads: where it is, and the network that it offers (empty if it is no net plugin). */
    char path[PATH_MAX];
    char network[64];
    /* If not: why. */
    struct words error;
};

/* Loads it in a child process, since a library may crash or hang. */
struct plugin_probe plugin_probe(const char *file);
/* The directory of the plugin that was built or installed with this ferryctl; false if none. */
bool plugin_find_own(char directory[PATH_MAX]);
