#include "daemon/node/node.h"

bool node_add_nic(struct node *node, const struct discovered_nic *found)
{
    if (node->nic_count == NICS_MAX)
        return false;
    if (node->engine)
        node->engine->options.fabrics[node->nic_count] = found->fabric;
    node->nics[node->nic_count++] =
        (struct nic){.info = found->info, .fabric = found->fabric, .dormant = !found->info.up};
    return true;
}

bool node_probes_nic(const struct node *node, unsigned nic)
{
    return !node->nics[nic].drain.on || node_now(node) < node->needs_drained_nics_until;
}

unsigned node_usable_nic_count(const struct node *node)
{
    unsigned count = 0;
    for (unsigned i = 0; i < node->nic_count; i++)
        count += nic_is_usable(&node->nics[i]);
    return count;
}

bool node_offers_nic(const struct node *node, unsigned nic)
{
    return nic_is_usable(&node->nics[nic]) || !node_usable_nic_count(node);
}

int node_find_nic(const struct node *node, const Ferry__NicKey *key)
{
    for (unsigned i = 0; key && i < node->nic_count; i++)
        if (node->nics[i].info.guid == key->guid && node->nics[i].info.port == key->port)
            return (int)i;
    return -1;
}
