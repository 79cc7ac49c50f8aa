#include "common/topology/cores.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/sysfs.h"

static bool read_core(const char **text, unsigned long *core)
{
    if (!isdigit((unsigned char)**text))
        return false;
    *core = strtoul(*text, (char **)text, 10);
    return *core < CPU_SETSIZE;
}

bool cores_parse(const char *text, cpu_set_t *cores)
{
    do {
        unsigned long first, last;
        if (!read_core(&text, &first))
            return false;
        last = first;
        if (*text == '-' && (text++, !read_core(&text, &last) || last < first))
            return false;
        for (; first <= last; first++)
            CPU_SET(first, cores);
    } while (*text++ == ',');
    return !text[-1];
}

cpu_set_t cores_of_numa_node(int node)
{
    char directory[PATH_MAX], list[4096];
    cpu_set_t cores;
    CPU_ZERO(&cores);
    sysfs_path(directory, SYSFS_ROOT "/devices/system/node/node%d", node);
    if (sysfs_text(directory, "cpulist", list, sizeof list))
        cores_parse(list, &cores);
    return cores;
}

int core_numa_node(unsigned core)
{
    int found = -1;
    struct sysfs_listing nodes = sysfs_list(SYSFS_ROOT, "devices/system/node");
    for (unsigned i = 0; i < nodes.count; i++) {
        const char *name = nodes.entries[i]->d_name;
        if (strncmp(name, "node", strlen("node")) != 0)
            continue;
        int node = (int)strtol(name + strlen("node"), NULL, 10);
        cpu_set_t cores = cores_of_numa_node(node);
        if (CPU_ISSET(core, &cores))
            found = node;
    }
    sysfs_listing_free(&nodes);
    return found;
}
