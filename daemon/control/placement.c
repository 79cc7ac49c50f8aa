#include "daemon/control/placement.h"

enum {
    MOST_WORKERS_BY_DEFAULT = 8,
    /* With this many, the home worker is spared bulk, so that small messages never queue. */
    LANES_TO_SPARE_HOME = 3,
};

static bool is_cpu_bound(const struct node *node)
{
    return node->nic_count && node->nics[0].fabric->traits.cpu_bound;
}

unsigned placement_worker_count(const struct node *node, unsigned cores)
{
    if (node->settings.engine.workers)
        return node->settings.engine.workers;
    /* Over TCP the workers copy every byte. One worker fills an RDMA NIC. */
    unsigned count = is_cpu_bound(node) ? cores * 3 / 8 : cores / 8;
    /* The copier polls too. */
    if (is_cpu_bound(node) && node->settings.gpu.mode == GPU_MODE_STAGED && count)
        count--;
    if (!is_cpu_bound(node) && count > node->nic_count)
        count = node->nic_count;
    return count < 1 ? 1 : count > MOST_WORKERS_BY_DEFAULT ? MOST_WORKERS_BY_DEFAULT : count;
}

/* NICs are in PCI order, so those that share a worker are neighbours. */
unsigned placement_home(const struct node *node, unsigned nic)
{
    return is_cpu_bound(node) ? 0 : nic * node->engine->options.worker_count / node->nic_count;
}

unsigned placement_lanes_per_rail(const struct node *node)
{
    unsigned workers = node->engine->options.worker_count;
    return is_cpu_bound(node) ? workers : workers > node->nic_count ? workers / node->nic_count : 1;
}

int placement_numa_node(const struct node *node, unsigned worker)
{
    int numa_node = -1;
    for (unsigned nic = 0; nic < node->nic_count; nic++) {
        if (worker - placement_home(node, nic) >= placement_lanes_per_rail(node))
            continue;
        if (numa_node >= 0 && numa_node != node->nics[nic].info.numa_node)
            return -1;
        numa_node = node->nics[nic].info.numa_node;
    }
    return numa_node;
}

void placement_assign_lanes(const struct node *node, struct circuit *circuit)
{
    for (unsigned i = 0; i < circuit->lane_count; i++) {
        struct lane *lane = &circuit->lanes[i];
        lane->rail = i % circuit->rail_count;
        unsigned first = placement_home(node, circuit->rails[lane->rail].nic);
        lane->worker = (first + i / circuit->rail_count) % node->engine->options.worker_count;
    }
    circuit->lanes[0].worker = placement_home(node, circuit->shared_nic);
    if (is_cpu_bound(node) && circuit->lane_count / circuit->rail_count >= LANES_TO_SPARE_HOME)
        circuit->first_bulk_lane = circuit->rail_count;
}
