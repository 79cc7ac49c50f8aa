#include "daemon/node/placement.h"

#include "common/topology/cores.h"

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
    unsigned listed = (unsigned)CPU_COUNT(&node->settings.engine.cores);
    if (listed)
        return listed < WORKERS_MAX ? listed : WORKERS_MAX;
    /* Over TCP the workers copy every byte. One worker fills an RDMA NIC. */
    unsigned count = is_cpu_bound(node) ? cores * 3 / 8 : cores / 4;
    /* The copier polls too. */
    if (is_cpu_bound(node) && node->settings.gpu.mode == GPU_MODE_STAGED && count)
        count--;
    if (!is_cpu_bound(node) && count > node->nic_count)
        count = node->nic_count;
    return count < 1 ? 1 : count > MOST_WORKERS_BY_DEFAULT ? MOST_WORKERS_BY_DEFAULT : count;
}

/* A NIC should get each of NCCL's messages in one write. The longest have 1 MiB, or 2 MiB with the
 * buffers of AWS's platforms. */
uint64_t placement_chunk(const struct node *node)
{
    bool is_efa = node->nic_count && node->nics[0].info.kind == NIC_EFA;
    uint64_t usual = is_cpu_bound(node) ? 512 << 10 : is_efa ? 2 << 20 : 1 << 20;
    return node->settings.engine.chunk ?: usual;
}

static unsigned worker_count(const struct node *node)
{
    assert(node->engine->options.worker_count > 0);
    return node->engine->options.worker_count;
}

static unsigned workers_per_nic(const struct node *node)
{
    unsigned workers = worker_count(node);
    return is_cpu_bound(node) ? workers : workers > node->nic_count ? workers / node->nic_count : 1;
}

/* As if every NIC were in use. They are in PCI order, so those that share a worker are neighbours.
 */
static unsigned natural_home(const struct node *node, unsigned nic)
{
    return is_cpu_bound(node) ? 0 : nic * worker_count(node) / node->nic_count;
}

static int natural_numa_node(const struct node *node, unsigned worker)
{
    int numa_node = -1;
    for (unsigned nic = 0; nic < node->nic_count; nic++) {
        if (worker - natural_home(node, nic) >= workers_per_nic(node))
            continue;
        if (numa_node >= 0 && numa_node != node->nics[nic].info.numa_node)
            return -1;
        numa_node = node->nics[nic].info.numa_node;
    }
    return numa_node;
}

static unsigned nth_core(const cpu_set_t *cores, unsigned n)
{
    unsigned core = 0;
    while (!CPU_ISSET(core, cores) || n--)
        core++;
    return core;
}

cpu_set_t placement_place_worker(struct node *node, unsigned worker)
{
    const cpu_set_t *listed = &node->settings.engine.cores;
    cpu_set_t cores, allowed;
    CPU_ZERO(&cores);
    if (CPU_COUNT(listed)) {
        unsigned core = nth_core(listed, worker % (unsigned)CPU_COUNT(listed));
        CPU_SET(core, &cores);
        node->worker_numa_nodes[worker] = core_numa_node(core);
        return cores;
    }
    node->worker_numa_nodes[worker] = natural_numa_node(node, worker);
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        cores = cores_of_numa_node(node->worker_numa_nodes[worker]);
        CPU_AND(&cores, &cores, &allowed);
    }
    return cores;
}

/* The worker with the fewest NICs in use, and among those, one on the NIC's NUMA node. */
static unsigned choose_home(const struct node *node, unsigned nic)
{
    unsigned workers = worker_count(node), cost[WORKERS_MAX], best = natural_home(node, nic);
    for (unsigned worker = 0; worker < workers; worker++)
        cost[worker] = node->worker_numa_nodes[worker] != node->nics[nic].info.numa_node;
    for (unsigned other = 0; other < node->nic_count; other++)
        for (unsigned i = 0; node->nics[other].devices && i < workers_per_nic(node); i++)
            cost[(node->nics[other].home + i) % workers] += 2;
    for (unsigned worker = 0; worker < workers; worker++)
        best = cost[worker] < cost[best] ? worker : best;
    return best;
}

unsigned placement_home(const struct node *node, unsigned nic)
{
    if (is_cpu_bound(node))
        return 0;
    return node->nics[nic].devices ? node->nics[nic].home : choose_home(node, nic);
}

void placement_take_nic(struct node *node, unsigned nic)
{
    node->nics[nic].home = placement_home(node, nic);
    node->nics[nic].devices++;
}

void placement_release_nic(struct node *node, unsigned nic)
{
    node->nics[nic].devices--;
}

unsigned placement_lanes_per_rail(const struct node *node)
{
    unsigned queue_pairs = is_cpu_bound(node) ? 1 : node->settings.nics.queue_pairs;
    return queue_pairs > workers_per_nic(node) ? queue_pairs : workers_per_nic(node);
}

void placement_assign_lanes(const struct node *node, struct conn_epoch *epoch)
{
    for (unsigned i = 0; i < epoch->lane_count; i++) {
        struct lane *lane = &epoch->lanes[i];
        lane->rail = i % epoch->rail_count;
        unsigned first = placement_home(node, epoch->rails[lane->rail].nic);
        lane->worker = (first + i / epoch->rail_count % workers_per_nic(node)) % worker_count(node);
    }
    epoch->lanes[0].worker = placement_home(node, epoch->shared_nic);
    if (is_cpu_bound(node) && epoch->lane_count / epoch->rail_count >= LANES_TO_SPARE_HOME)
        epoch->first_bulk_lane = epoch->rail_count;
}
