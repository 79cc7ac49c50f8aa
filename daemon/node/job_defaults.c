#include "daemon/node/job_defaults.h"

#include <stdio.h>
#include <string.h>

#include "common/job_defaults.h"
#include "proto/paths.h"

/* In the place of an earlier one of that name. */
static void put(struct job_defaults *defaults, const char *name, const char *value,
                const char *reason)
{
    size_t at = 0, *count = &defaults->message.n_variables;
    while (at < *count && strcmp(defaults->variables[at].name, name) != 0)
        at++;
    *count += at == *count;
    Ferry__JobDefault *variable = defaults->list[at] = &defaults->variables[at];
    ferry__job_default__init(variable);
    variable->name = (char *)name;
    variable->value = (char *)value;
    variable->reason = (char *)reason;
}

static void put_all(struct job_defaults *defaults, char copy[SETTING_TEXT_SIZE], const char *words,
                    const char *reason)
{
    snprintf(copy, SETTING_TEXT_SIZE, "%s", words);
    for (char *word; (word = strsep(&copy, " \t"));) {
        const char *name = strsep(&word, "=");
        if (word)
            put(defaults, name, word, reason);
    }
}

static bool is_offered(struct node *node, const struct discovered_nic *nic)
{
    for (unsigned i = 0; i < node->nic_count; i++)
        if (node->nics[i].fabric == nic->fabric)
            return node_offers_nic(node, i);
    return false;
}

/* As "a,b;c,d". NCCL fails if it is told of a NIC that it does not have. */
static void list_joins(struct node *node, char *text)
{
    const struct discovery *found = node->discovery;
    char *end = text;
    *end = '\0';
    for (unsigned group = 1; group <= found->count; group++) {
        char *start = end;
        unsigned members = 0;
        for (const struct discovered_nic *nic = found->nics; nic < found->nics + found->count;
             nic++)
            if (nic->group == group && is_offered(node, nic))
                end = stpcpy(stpcpy(end, members++ ? "," : end == text ? "" : ";"), nic->info.name);
        if (members < 2)
            *(end = start) = '\0';
    }
}

Ferry__Platform *job_defaults_describe(struct job_defaults *defaults, struct node *node)
{
    const struct platform_options *site = &node->settings.nics.platform;
    const struct known_platform *known = node->discovery->platform;
    Ferry__Platform *message = &defaults->message;
    ferry__platform__init(message);
    message->variables = defaults->list;
    if (known) {
        message->name = (char *)known->name;
        message->product = (char *)node->discovery->product;
        message->latency_us = known->latency_us;
        put_all(defaults, defaults->built_in, known->variables, "AWS's tuning for this platform");
    }
    if (site->latency)
        message->latency_us = (uint32_t)(site->latency / MICROSECOND);
    list_joins(node, defaults->joins);
    if (*defaults->joins)
        put(defaults, JOIN_VARIABLE, defaults->joins, "each GPU's NICs work as one device");
    if (*site->topology_file || node->discovery->topology)
        put(defaults, TOPOLOGY_VARIABLE, CLIENT_TOPOLOGY,
            *site->topology_file ? "a copy of platform.topology_file"
                                 : "the hypervisor hides which NIC is near which GPU");
    put_all(defaults, defaults->sites, site->variables, "from platform.variables");
    return message;
}
