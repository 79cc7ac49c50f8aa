#include "daemon/job/variables.h"

#include <stdlib.h>
#include <string.h>

#include "common/hca_list.h"

static bool has_ib_nics(const struct node *node)
{
    return node->nic_count &&
           (node->nics->info.kind == NIC_ROCE || node->nics->info.kind == NIC_INFINIBAND);
}

unsigned job_variables_allowed(const struct node *node)
{
    if (!has_ib_nics(node))
        return 0;
    bool takes_classes = strcmp(node->nics->fabric->traits.backend, "verbs") == 0;
    return node->settings.job_variables & (takes_classes ? ~0U : JOB_SETS_NICS);
}

/* As NCCL reads it: in any of C's bases, and with -1 for none. */
static bool read_number(const char *text, long most, int *number)
{
    char *end;
    long value = strtol(text, &end, 0);
    *number = *text ? (int)value : -1;
    return !*text || (end != text && !end[strspn(end, " \t\r")] && value >= -1 && value <= most);
}

/* A connection has one value, which is a service level on InfiniBand and a traffic class on RoCE.
 */
static bool read_class(struct job_variables *variables, const struct node *node,
                       const Ferry__Hello *hello, struct error *why)
{
    const struct settings *settings = &node->settings;
    bool is_roce = node->nics->info.kind == NIC_ROCE;
    const char *text = is_roce ? hello->traffic_class : hello->service_level;
    unsigned bit = is_roce ? JOB_SETS_TRAFFIC_CLASS : JOB_SETS_SERVICE_LEVEL;
    int most = is_roce ? 255 : 15, number;
    bool is_valid = read_number(text, most, &number);
    if (is_valid &&
        number == (int)(is_roce ? settings->nics.traffic_class : settings->nics.service_level))
        variables->honoured |= bit;
    if (!(variables->honoured & bit))
        return true;
    variables->traffic_class = number;
    return is_valid ||
           failed(why, ERROR_JOB_REFUSED, "%s must be a number from 0 to %d, not \"%.40s\"",
                  is_roce ? "NCCL_IB_TC" : "NCCL_IB_SL", most, text);
}

static bool read_nics(struct job_variables *variables, const struct node *node,
                      const Ferry__Hello *hello, struct error *why)
{
    bool has_one = false;
    if (!(variables->honoured & JOB_SETS_NICS))
        return true;
    for (unsigned i = 0; i < node->nic_count; i++) {
        if (hca_list_selects(hello->nics, node->nics[i].info.name, node->nics[i].info.port))
            has_one |= hello->resuming || node_offers_nic(node, i);
        else
            variables->unwanted_nics |= UINT64_C(1) << i;
    }
    return has_one ||
           failed(why, ERROR_JOB_REFUSED,
                  "NCCL_IB_HCA=%.200s leaves none of the NICs that `ferryctl nics` shows in use",
                  hello->nics);
}

bool job_variables_read(struct job_variables *variables, const struct node *node,
                        const Ferry__Hello *hello, struct error *why)
{
    *variables = (struct job_variables){job_variables_allowed(node), .traffic_class = -1};
    bool is_valid = !has_ib_nics(node) || (read_class(variables, node, hello, why) &&
                                           read_nics(variables, node, hello, why));
    /* A running job must not be lost to settings that have changed under it. */
    if (!is_valid && hello->resuming)
        *variables = (struct job_variables){.traffic_class = -1};
    return is_valid || hello->resuming;
}
