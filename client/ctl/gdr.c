#include "client/ctl/gdr.h"

#include <string.h>

#include "client/ctl/describe.h"

enum distance gdr_level(void)
{
    enum distance level;
    const char *text = getenv("NCCL_NET_GDR_LEVEL");
    return text && distance_parse_level(text, &level) ? level : DISTANCE_DEFAULT_LEVEL;
}

static struct words describe_numa(int node)
{
    return node < 0 ? words("an unknown NUMA node") : words("NUMA node %d", node);
}

static struct words describe_path(const struct pci_path *route)
{
    const struct pci_path_end *gpu = &route->gpu, *nic = &route->nic;
    if (route->distance == DISTANCE_PIX)
        return words("both are on the PCIe switch %s", route->shared_switch);
    if (route->distance == DISTANCE_PXB)
        return words("through several PCIe switches, which meet at %s", route->shared_switch);
    if (gpu->is_in_file || nic->is_in_file)
        return words("by the topology file, through the CPU, from %s to %s",
                     describe_numa(gpu->numa_node).text, describe_numa(nic->numa_node).text);
    if (!gpu->root_complex[0] || !nic->root_complex[0])
        return words("the %s has no known place in the PCI tree, so the path counts as through the "
                     "CPU, from %s to %s",
                     gpu->root_complex[0] ? "NIC" : "GPU", describe_numa(gpu->numa_node).text,
                     describe_numa(nic->numa_node).text);
    if (route->distance == DISTANCE_SYS)
        return words("through the CPUs' interconnect, from root complex %s on %s to %s on %s",
                     gpu->root_complex, describe_numa(gpu->numa_node).text, nic->root_complex,
                     describe_numa(nic->numa_node).text);
    if (strcmp(gpu->root_complex, nic->root_complex) == 0)
        return words("no shared PCIe switch: through the CPU's root complex %s, on %s",
                     gpu->root_complex, describe_numa(gpu->numa_node).text);
    return words("no shared PCIe switch: through the CPU, from root complex %s to %s, both on %s",
                 gpu->root_complex, nic->root_complex, describe_numa(gpu->numa_node).text);
}

static bool looks_virtual(const struct pci_path *route)
{
    return !route->gpu.is_in_file && !route->nic.is_in_file && route->nic.root_complex[0] &&
           !route->gpu.behind_switch && !route->nic.behind_switch &&
           (route->gpu.numa_node < 0 || !route->bridge_count);
}

static struct words distance_remedy(const struct pci_path *route)
{
    struct words remedy =
        words("NCCL_NET_GDR_LEVEL=%s turns it on", distance_name(route->distance));
    if (route->distance >= DISTANCE_PHB)
        words_add(&remedy, "; ",
                  "measure it, since through a CPU it can be slower than host memory");
    if (looks_virtual(route))
        words_add(&remedy, ". ",
                  "The flat tree suggests a virtual machine that hides the real switches: set "
                  "NCCL_TOPO_FILE to its provider's description");
    return remedy;
}

struct words gdr_failures(const Ferry__Nic *nic)
{
    struct words list = {""};
    for (size_t i = 0; i < nic->n_gpu_mechanisms; i++) {
        const Ferry__GpuMechanism *mechanism = nic->gpu_mechanisms[i];
        if (!mechanism->works)
            words_add(&list, "; ", words("%s: %s", mechanism->name, mechanism->reason).text);
    }
    return list.text[0] ? list : words("no mechanism was tried");
}

const char *gdr_mechanism_remedy(const Ferry__Status *status)
{
    if (strcmp(status->gpu_mode, "auto") != 0)
        return "set gpu.mode=auto and restart ferryd";
    return "for dma-buf, use NVIDIA's open kernel modules and Linux 5.12 or later with a current "
           "NIC driver; or load nvidia_peermem; then reload ferryd, which tries again";
}

/* No level helps where the daemon cannot reach GPU memory from the NIC. */
static void consult_daemon(struct gdr_pair *pair, const Ferry__Report *report)
{
    const Ferry__Nic *nic = report_nic(report, pair->nic->name);
    if (!nic)
        return;
    const char *mode = report->status->gpu_mode;
    bool direct_mode = strcmp(mode, "auto") == 0;
    if (nic->usable && nic->gpu_direct && direct_mode)
        return;
    struct words why = words("gpu.mode is %s", mode);
    if (!nic->usable)
        why = words("ferryd does not use the NIC: %s", nic->reason);
    else if (direct_mode)
        why = words("ferryd cannot register GPU memory with the NIC (%s)", gdr_failures(nic).text);
    if (pair->used)
        pair->reason.text[0] = '\0';
    pair->used = false;
    words_add(&pair->reason, ", and ", why.text);
    words_add(&pair->remedy, ". Also, ",
              nic->usable ? gdr_mechanism_remedy(report->status) : "see `ferryctl nics`");
}

bool gdr_may_carry(const struct node *node, const struct rdma_port *port)
{
    const Ferry__Nic *nic = report_nic(node->daemon.report, port->name);
    return node->daemon.report
               ? nic && nic->usable
               : node->selection.nics[port - node->topology.ports].verdict == NIC_SELECTED;
}

/* NCCL is told of the card's first function, or of its Data Direct one. */
static struct pci_path route_to(const struct node *node, const struct pci_function *gpu,
                                const struct rdma_port *port)
{
    const Ferry__Nic *nic = report_nic(node->daemon.report, port->name);
    const struct pci_function *told =
        nic ? pci_tree_find(&node->pci, basename(nic->nccl_pci_path)) : NULL;
    return pci_path_find(&node->pci, &gpu->location,
                         told               ? &told->location
                         : *port->card.path ? &port->card
                                            : &port->pci);
}

/* GH200's two, GB200's and GB300's. */
static bool has_c2c(const struct pci_function *gpu, const struct pci_path *route)
{
    return route->gpu.has_c2c || gpu->device == 0x2342 || gpu->device == 0x2348 ||
           gpu->device == 0x2941 || gpu->device == 0x31c2;
}

/* Only a GPU's nearest NICs are reached that way. */
static bool goes_by_c2c(const struct node *node, const struct gdr_pair *pair)
{
    if (pair->route.distance != DISTANCE_PHB || !has_c2c(pair->gpu, &pair->route))
        return false;
    for (unsigned i = 0; i < node->topology.port_count; i++)
        if (gdr_may_carry(node, &node->topology.ports[i]) &&
            route_to(node, pair->gpu, &node->topology.ports[i]).distance < DISTANCE_PHB)
            return false;
    return true;
}

static bool level_allows_c2c(void)
{
    const char *level = getenv("NCCL_NET_GDR_LEVEL"), *c2c = getenv("NCCL_NET_GDR_C2C");
    enum distance named;
    if (level && distance_parse_level(level, &named))
        return named >= DISTANCE_PHB || strcmp(level, "P2C") == 0 || strcmp(level, "PXN") == 0;
    return !c2c || strcmp(c2c, "0") != 0;
}

const char *gdr_distance(const struct gdr_pair *pair)
{
    return pair->by_c2c ? "P2C" : distance_name(pair->route.distance);
}

struct gdr_pair gdr_judge(const struct node *node, const struct pci_function *gpu,
                          const struct rdma_port *nic)
{
    struct gdr_pair pair = {.gpu = gpu, .nic = nic, .route = route_to(node, gpu, nic)};
    pair.path = describe_path(&pair.route);
    if (gpu->device == GPU_GB10) {
        pair.is_impossible = true;
        pair.reason = words("a GB10 shares the processor's memory, and has no GPUDirect");
        return pair;
    }
    pair.by_c2c = goes_by_c2c(node, &pair);
    pair.used = pair.near_enough =
        pair.by_c2c ? level_allows_c2c() : pair.route.distance <= gdr_level();
    pair.reason = words("%s is %s NCCL's limit, %s", gdr_distance(&pair),
                        pair.near_enough ? "within" : "beyond", distance_name(gdr_level()));
    if (pair.by_c2c && pair.used)
        pair.reason = words("NCCL 2.27 and later use the GPU's C2C link to the NIC's processor");
    else if (!pair.near_enough)
        pair.remedy = pair.by_c2c ? words("NCCL_NET_GDR_LEVEL=P2C turns it on")
                                  : distance_remedy(&pair.route);
    consult_daemon(&pair, node->daemon.report);
    return pair;
}

struct words gdr_bridges(const struct pci_path *route, enum acs acs)
{
    struct words list = {""};
    for (unsigned i = 0; i < route->bridge_count; i++)
        if (route->bridges[i].acs == acs)
            words_add(&list, ", ", route->bridges[i].address);
    return list;
}

bool gdr_has_gpu(const struct node *node)
{
    for (unsigned i = 0; i < node->pci.count; i++)
        if (node->pci.functions[i].is_gpu && node->pci.functions[i].device != GPU_GB10)
            return true;
    return false;
}
