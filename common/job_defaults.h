/* The rules for the variables that a node's platform gives to jobs. Any thread. */
#pragma once

#include <stdbool.h>
#include <string.h>

#define TOPOLOGY_VARIABLE "NCCL_TOPO_FILE"
#define JOIN_VARIABLE "NCCL_NET_FORCE_MERGE"

/* Only NCCL's own variables, so that no setting can change what else a job does. */
static inline bool platform_is_assignment(const char *text)
{
    size_t name = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    for (const char *at = text; *at; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return strncmp(text, "NCCL_", 5) == 0 && text[name] == '=' && text[name + 1];
}

/* The job's own variable that keeps the default called `name` from applying, or NULL. */
static inline const char *platform_overrider(const char *name, bool (*is_set)(const char *name))
{
    if (is_set(name))
        return name;
    return strcmp(name, JOIN_VARIABLE) == 0 && is_set("NCCL_NET_MERGE_LEVEL")
               ? "NCCL_NET_MERGE_LEVEL"
               : NULL;
}
