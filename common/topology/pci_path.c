#include "common/topology/pci_path.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A device and the bridges above it, topmost first. */
struct branch {
    char addresses[PCI_PATH_DEPTH_MAX][PCI_ADDRESS_SIZE];
    int depth;
    /* The switches above it as NCCL sees them, topmost first. */
    char switches[2 * PCI_PATH_DEPTH_MAX][PCI_ADDRESS_SIZE];
    int switch_count;
    struct pci_path_end end;
};

static void split_path(struct branch *branch, const char *path)
{
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (pci_is_address(path, length) && branch->depth < PCI_PATH_DEPTH_MAX) {
            memcpy(branch->addresses[branch->depth++], path, length);
        } else if (length > 3 && length < PCI_ADDRESS_SIZE && strncmp(path, "pci", 3) == 0) {
            *branch = (struct branch){0};
            memcpy(branch->end.root_complex, path, length);
        }
    }
}

/* Broadcom's PEX switches appear as two tiers, which NCCL counts as one switch. */
static bool is_inner_tier(const struct pci_function *outer, const struct pci_function *inner)
{
    const uint16_t broadcom = 0x1000, gen4 = 0xc010, gen5 = 0xc030;
    if (!outer || !inner || outer->vendor != broadcom || inner->vendor != broadcom ||
        outer->subsystem_vendor != broadcom || inner->subsystem_vendor != broadcom ||
        outer->device != inner->device)
        return false;
    int outer_mode = outer->subsystem_device >> 12, inner_mode = inner->subsystem_device >> 12;
    return (outer->device == gen4 && outer_mode == 0xa && inner_mode == 0xa) ||
           (outer->device == gen5 && outer_mode == 0 && inner_mode == 1);
}

/* A switch is an upstream and a downstream port, so every second bridge up names one. A root port
 * alone is none. */
static void find_switches(struct branch *branch, const struct pci_tree *tree)
{
    const struct pci_function *outer = NULL;
    for (int at = (branch->depth + 1) % 2; at < branch->depth - 1; at += 2) {
        const struct pci_function *function = pci_tree_find(tree, branch->addresses[at]);
        bool merges = is_inner_tier(outer, function);
        if (!merges)
            memcpy(branch->switches[branch->switch_count++], branch->addresses[at],
                   PCI_ADDRESS_SIZE);
        outer = merges ? NULL : function;
    }
}

static const struct topo_node *find_in_file(const struct topo_file *file, const char *address)
{
    for (unsigned i = 0; file && i < file->count; i++)
        if (strcmp(file->nodes[i].address, address) == 0)
            return &file->nodes[i];
    return NULL;
}

/* NCCL climbs the real tree from the device until it comes to something that the file places. */
static void follow_file(struct branch *branch, const struct topo_file *file, const char *device)
{
    const struct topo_node *node = find_in_file(file, device);
    int kept_from = branch->switch_count, above = 0;
    branch->end.has_c2c = node && node->has_c2c;
    while (!node && kept_from > 0)
        node = find_in_file(file, branch->switches[--kept_from]);
    if (!node)
        return;
    for (int at = node->parent; at >= 0 && above < PCI_PATH_DEPTH_MAX; at = file->nodes[at].parent)
        above++;
    memmove(branch->switches + above, branch->switches + kept_from,
            (size_t)(branch->switch_count - kept_from) * PCI_ADDRESS_SIZE);
    branch->switch_count += above - kept_from;
    for (int at = node->parent; above--; at = file->nodes[at].parent)
        memcpy(branch->switches[above], file->nodes[at].address, PCI_ADDRESS_SIZE);
    branch->end.numa_node = node->numa_node;
    branch->end.is_in_file = true;
}

static struct branch trace(const struct pci_tree *tree, const struct pci_location *device)
{
    struct branch branch = {0};
    split_path(&branch, device->path);
    find_switches(&branch, tree);
    const struct pci_function *top =
        branch.switch_count ? pci_tree_find(tree, branch.switches[0]) : NULL;
    branch.end.numa_node =
        top && top->location.numa_node >= 0 ? top->location.numa_node : device->numa_node;
    follow_file(&branch, tree->file, device->address);
    branch.end.behind_switch = branch.switch_count > 0;
    return branch;
}

static void add_bridge(struct pci_path *route, const struct pci_tree *tree, const char *address)
{
    const struct pci_function *function = pci_tree_find(tree, address);
    struct pci_path_bridge *bridge = &route->bridges[route->bridge_count++];
    memcpy(bridge->address, address, sizeof bridge->address);
    bridge->acs = function ? function->acs : ACS_UNKNOWN;
}

static void list_bridges(struct pci_path *route, const struct pci_tree *tree,
                         const struct branch *gpu, const struct branch *nic)
{
    int shared = 0;
    while (shared < gpu->depth - 1 && shared < nic->depth - 1 &&
           strcmp(gpu->addresses[shared], nic->addresses[shared]) == 0)
        shared++;
    for (int at = gpu->depth - 2; at >= shared; at--)
        add_bridge(route, tree, gpu->addresses[at]);
    for (int at = shared ? shared - 1 : 0; at < nic->depth - 1; at++)
        add_bridge(route, tree, nic->addresses[at]);
}

/* Where NCCL puts a NIC that is on no PCI bus. */
static int first_gpus_numa_node(const struct pci_tree *tree)
{
    for (unsigned i = 0; i < tree->count; i++)
        if (tree->functions[i].is_gpu)
            return trace(tree, &tree->functions[i].location).end.numa_node;
    return -1;
}

struct pci_path pci_path_find(const struct pci_tree *tree, const struct pci_location *gpu,
                              const struct pci_location *nic)
{
    const struct branch from = trace(tree, gpu), to = trace(tree, nic);
    struct pci_path route = {.gpu = from.end, .nic = to.end};
    if (!nic->address[0])
        route.nic.numa_node = first_gpus_numa_node(tree);
    list_bridges(&route, tree, &from, &to);

    int shared = 0;
    while (shared < from.switch_count && shared < to.switch_count &&
           strcmp(from.switches[shared], to.switches[shared]) == 0)
        shared++;
    for (int i = 0; !shared && i < from.switch_count * to.switch_count; i++) {
        const char *one = from.switches[i / to.switch_count],
                   *other = to.switches[i % to.switch_count];
        if (switch_links_join(&tree->links, one, other) ||
            (tree->file && switch_links_join(&tree->file->links, one, other))) {
            memcpy(route.shared_switch, one, PCI_ADDRESS_SIZE);
            route.distance = DISTANCE_PXB;
            return route;
        }
    }
    if (!shared) {
        route.distance = route.gpu.numa_node == route.nic.numa_node ? DISTANCE_PHB : DISTANCE_SYS;
        return route;
    }
    memcpy(route.shared_switch, from.switches[shared - 1], PCI_ADDRESS_SIZE);
    bool both_attached = shared == from.switch_count && shared == to.switch_count;
    route.distance = both_attached ? DISTANCE_PIX : DISTANCE_PXB;
    return route;
}

static struct pci_path route_between(const char *path, const char *other_path)
{
    struct pci_location one = {0}, other = {0};
    snprintf(one.path, sizeof one.path, "%s", path);
    snprintf(other.path, sizeof other.path, "%s", other_path);
    return pci_path_find(&(struct pci_tree){0}, &one, &other);
}

bool pci_path_has_switch(const char *path)
{
    return route_between(path, path).nic.behind_switch;
}

bool pci_path_stays_in_switch(const char *path, const char *other_path)
{
    return strcmp(path, other_path) == 0 ||
           route_between(path, other_path).distance <= DISTANCE_PXB;
}

/* The first five are in the order of enum distance, which is also NCCL's numbering. */
static const struct {
    const char *name;
    enum distance allows;
} levels[] = {
    {"LOC", DISTANCE_LOC}, {"PIX", DISTANCE_PIX}, {"PXB", DISTANCE_PXB}, {"PHB", DISTANCE_PHB},
    {"SYS", DISTANCE_SYS}, {"NVL", DISTANCE_LOC}, {"NVB", DISTANCE_LOC}, {"C2C", DISTANCE_LOC},
    {"P2C", DISTANCE_PXB}, {"PXN", DISTANCE_PXB},
};

const char *distance_name(enum distance distance)
{
    return levels[distance].name;
}

bool distance_parse_level(const char *text, enum distance *level)
{
    if (isdigit((unsigned char)*text)) {
        unsigned long number = strtoul(text, NULL, 0);
        *level = number < DISTANCE_SYS ? (enum distance)number : DISTANCE_SYS;
        return true;
    }
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
        if (strcmp(text, levels[i].name) == 0) {
            *level = levels[i].allows;
            return true;
        }
    }
    return false;
}
