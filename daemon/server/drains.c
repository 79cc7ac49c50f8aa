#include "daemon/server/drains.h"

#include <limits.h>
#include <stdio.h>

/* A NIC is drained while the file with its reason exists. The node's state is a number. */
#define NODE_IS_DRAINING "draining"

static const char *reason_file(char name[NAME_MAX], const char *nic)
{
    snprintf(name, NAME_MAX, "drain-reason%s%s", nic ? "." : "", nic ?: "");
    return name;
}

void drain_save(const struct runtime_dir *dir, const char *nic, const struct drain *drain)
{
    char name[NAME_MAX];
    runtime_dir_save_text(dir, reason_file(name, nic), drain->on ? drain->reason : NULL);
    if (!nic)
        runtime_dir_save(dir, NODE_IS_DRAINING, drain->on);
}

struct drain drain_load(const struct runtime_dir *dir, const char *nic)
{
    char name[NAME_MAX];
    struct drain drain = {.on = nic || runtime_dir_load(dir, NODE_IS_DRAINING)};
    if (drain.on &&
        !runtime_dir_load_text(dir, reason_file(name, nic), drain.reason, sizeof drain.reason))
        drain.on = !nic;
    return drain;
}
