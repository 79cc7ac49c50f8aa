#include "daemon/discover/nic_groups.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"

enum {
    /* The most that NCCL joins. */
    GROUP_NICS_MAX = 4,
    /* The slashes of /sys/devices/ROOT/ROOT-PORT/SWITCH/. */
    SWITCH_DEPTH = 6,
};

/* The length of the directory that two paths share, with its slash; 0 if that is above a switch. */
static size_t shared_switch(const char *a, const char *b)
{
    size_t length = 0, depth = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++) {
        if (a[i] == '/') {
            length = i + 1;
            depth++;
        }
    }
    return depth >= SWITCH_DEPTH ? length : 0;
}

/* That of the lowest switch which the NIC shares with GPUs; and how many those are. */
static size_t nearest_switch(const struct pci_tree *tree, const char *path, unsigned *gpus)
{
    size_t nearest = 0;
    *gpus = 0;
    for (const struct pci_function *gpu = tree->functions; gpu < tree->functions + tree->count;
         gpu++) {
        size_t length = gpu->is_gpu ? shared_switch(path, gpu->location.path) : 0;
        if (length > nearest) {
            nearest = length;
            *gpus = 0;
        }
        *gpus += length && length == nearest;
    }
    return nearest;
}

/* An EFA's GUID ends in its index on its card. Functions of one index work best with each other,
 * and their PCI order differs from host to host. So the indexes take turns: 0, 1, 0, 1. */
static void order_rails(struct discovered_nic **nics, unsigned count)
{
    for (unsigned place = 0; place < count; place++) {
        unsigned pick = place;
        while (pick < count && (uint8_t)nics[pick]->info.guid != place % 2)
            pick++;
        for (; pick < count && pick > place; pick--) {
            struct discovered_nic moved = *nics[pick];
            *nics[pick] = *nics[pick - 1];
            *nics[pick - 1] = moved;
        }
    }
}

/* Fills `nics` with those that have the same nearest switch as `first`, and returns how many. */
static unsigned gather(struct discovery *found, const struct pci_tree *tree, unsigned first,
                       struct discovered_nic **nics, unsigned *gpus)
{
    const char *path = found->nics[first].info.pci_path;
    size_t length = nearest_switch(tree, path, gpus);
    unsigned count = 0, ignored;
    for (struct discovered_nic *nic = found->nics; length && nic < found->nics + found->count;
         nic++)
        if (nic->fabric && strncmp(nic->info.pci_path, path, length) == 0 &&
            nearest_switch(tree, nic->info.pci_path, &ignored) == length)
            nics[count++] = nic;
    return count;
}

void nic_groups_form(struct discovery *found, const struct pci_tree *tree)
{
    struct discovered_nic **nics = alloc_zeroed(found->count + 1, sizeof(void *));
    unsigned groups = 0, gpus;
    for (unsigned first = 0; first < found->count; first++) {
        unsigned count = found->nics[first].group ? 0 : gather(found, tree, first, nics, &gpus);
        unsigned size = count ? (count + gpus - 1) / gpus : 0;
        size = size < GROUP_NICS_MAX ? size : GROUP_NICS_MAX;
        for (unsigned start = 0; size > 1 && start < count; start += size) {
            unsigned members = count - start < size ? count - start : size;
            groups++;
            for (unsigned i = 0; i < members; i++)
                nics[start + i]->group = groups;
            if (nics[start]->info.kind == NIC_EFA)
                order_rails(nics + start, members);
        }
    }
    free(nics);
}
