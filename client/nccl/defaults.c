#include "client/nccl/defaults.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "client/nccl/variables.h"
#include "common/job_defaults.h"
#include "proto/paths.h"

static bool is_set(const char *name)
{
    return *nccl_variable(name);
}

void defaults_apply(const struct client *client, const char *runtime_dir,
                    void (*tell)(const char *text))
{
    static char topology[PATH_MAX + 64];
    for (const char *each = client_daemon(client)->defaults; *each; each += strlen(each) + 1) {
        const char *assignment = each;
        char name[128];
        struct error note;
        snprintf(name, sizeof name, "%.*s", (int)strcspn(each, "="), each);
        const char *overrider = platform_overrider(name, is_set);
        /* The directory may be mounted elsewhere in a container. */
        if (!overrider && strcmp(each, TOPOLOGY_VARIABLE "=" CLIENT_TOPOLOGY) == 0) {
            snprintf(topology, sizeof topology, TOPOLOGY_VARIABLE "=%s/" CLIENT_TOPOLOGY,
                     runtime_dir);
            assignment = topology;
        }
        if (overrider) {
            error_set(&note, ERROR_NONE, "the job's %s wins over this node's %s", overrider, each);
        } else {
            nccl_variable_put(assignment);
            error_set(&note, ERROR_NONE, "set %s, for this node's platform", assignment);
        }
        tell(note.text);
    }
}
