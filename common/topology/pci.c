#include "common/topology/pci.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/sysfs.h"

bool switch_links_add(struct switch_links *links, const char *one, const char *other)
{
    void *pairs = reallocarray(links->pairs, links->count + 1, sizeof *links->pairs);
    if (!pairs)
        return false;
    links->pairs = pairs;
    snprintf(links->pairs[links->count][0], PCI_ADDRESS_SIZE, "%.19s", one);
    snprintf(links->pairs[links->count++][1], PCI_ADDRESS_SIZE, "%.19s", other);
    return true;
}

bool switch_links_join(const struct switch_links *links, const char *one, const char *other)
{
    for (unsigned i = 0; i < 2 * links->count; i++)
        if (strcmp(links->pairs[i / 2][i % 2], one) == 0 &&
            strcmp(links->pairs[i / 2][1 - i % 2], other) == 0)
            return true;
    return false;
}

bool pci_is_address(const char *text, size_t length)
{
    static const char hex[] = "0123456789abcdefABCDEF";
    size_t domain = strspn(text, hex);
    const char *rest = text + domain;
    return domain >= 4 && domain <= 8 && length == domain + strlen(":00:00.0") && rest[0] == ':' &&
           strspn(rest + 1, hex) == 2 && rest[3] == ':' && strspn(rest + 4, hex) == 2 &&
           rest[6] == '.' && rest[7] >= '0' && rest[7] <= '7';
}

int pci_compare(const struct pci_location *a, const struct pci_location *b)
{
    int a_length = (int)strlen(a->address), b_length = (int)strlen(b->address);
    if (!a_length || !b_length)
        return !a_length - !b_length;
    return a_length != b_length ? a_length - b_length : strcasecmp(a->address, b->address);
}

/* Follows `link` to the nearest PCI function at or above its target. */
static bool resolve(const char *root, const char *link, struct pci_location *location)
{
    char top[PATH_MAX], target[PATH_MAX];
    if (!realpath(root, top) || !realpath(link, target))
        return false;
    size_t top_length = strlen(top);
    if (strncmp(target, top, top_length) != 0 || target[top_length] != '/')
        return false;
    char *inside = target + top_length;
    for (char *slash; (slash = strrchr(inside, '/')); *slash = '\0') {
        if (!pci_is_address(slash + 1, strlen(slash + 1)))
            continue;
        snprintf(location->address, sizeof location->address, "%s", slash + 1);
        if ((size_t)snprintf(location->path, sizeof location->path, SYSFS_ROOT "%s", inside) >=
            sizeof location->path)
            location->path[0] = '\0';
        location->numa_node = (int)sysfs_number(target, "numa_node", -1);
        return true;
    }
    return false;
}

struct pci_location pci_locate_parent(const char *root, const struct pci_location *function)
{
    char path[PATH_MAX];
    struct pci_location parent = {.numa_node = -1};
    if (*function->path)
        resolve(root, sysfs_path(path, "%s%s/physfn", root, function->path + strlen(SYSFS_ROOT)),
                &parent);
    return parent;
}

struct pci_location pci_locate_card(const char *root, const struct pci_location *function)
{
    char path[PATH_MAX];
    struct pci_location other = pci_locate_parent(root, function);
    struct pci_location card = *other.path ? other : *function;
    if (!*card.path)
        return card;
    sysfs_path(path, "%s%s", root, card.path + strlen(SYSFS_ROOT));
    path[strlen(path) - 1] = '0';
    return resolve(root, path, &other) && *other.path ? other : card;
}

enum {
    SEARCH_DEPTH = 6
};

struct walk {
    const char *root;
    pci_visitor *visit;
    void *context;
};

static bool is_root_complex(const char *name)
{
    return strncmp(name, "pci", 3) == 0 && strchr(name, ':');
}

/* Root complexes may lie a few levels down, under a platform or hypervisor bus. */
static void walk_below(const struct walk *walk, const char *directory, unsigned levels_to_search)
{
    struct sysfs_listing listing = sysfs_list(directory, ".");
    for (unsigned i = 0; i < listing.count; i++) {
        const char *name = listing.entries[i]->d_name;
        char path[PATH_MAX];
        struct pci_location function;
        if (listing.entries[i]->d_type == DT_LNK || listing.entries[i]->d_type == DT_REG ||
            !*sysfs_path(path, "%s/%s", directory, name))
            continue;
        if (pci_is_address(name, strlen(name)) && resolve(walk->root, path, &function)) {
            walk->visit(&function, path, walk->context);
            walk_below(walk, path, 0);
        } else if (is_root_complex(name)) {
            walk_below(walk, path, 0);
        } else if (levels_to_search && strcmp(name, "virtual") != 0 &&
                   strcmp(name, "system") != 0) {
            walk_below(walk, path, levels_to_search - 1);
        }
    }
    sysfs_listing_free(&listing);
}

void pci_each(const char *root, pci_visitor *visit, void *context)
{
    char path[PATH_MAX];
    const struct walk walk = {root, visit, context};
    walk_below(&walk, sysfs_path(path, "%s/devices", root), SEARCH_DEPTH);
    /* Links here lead to the same functions, but a copy may have made directories of them. */
    walk_below(&walk, sysfs_path(path, "%s/bus/pci/devices", root), 0);
}

struct search {
    char child[PATH_MAX];
    struct pci_location found;
};

static void match_function(const struct pci_location *function, const char *directory,
                           void *context)
{
    struct search *search = context;
    if (!search->found.path[0] && (strcmp(function->address, search->found.address) == 0 ||
                                   sysfs_exists(directory, search->child)))
        search->found = *function;
}

struct pci_location pci_locate(const char *root, const char *class, const char *name)
{
    char entry[PATH_MAX], device[PATH_MAX];
    struct search search = {.found.numa_node = -1};
    sysfs_path(entry, "%s/class/%s/%s", root, class, name);
    sysfs_path(device, "%s/device", entry);
    if (resolve(root, device, &search.found) || resolve(root, entry, &search.found) ||
        strcmp(root, SYSFS_ROOT) == 0)
        return search.found;

    /* A copy without its links: the tree may still hold the address, or the device by name. */
    sysfs_uevent(device, "PCI_SLOT_NAME", search.found.address, sizeof search.found.address);
    search.found.numa_node = (int)sysfs_number(device, "numa_node", -1);
    sysfs_path(search.child, "%s/%s", class, name);
    pci_each(root, match_function, &search);
    return search.found;
}
