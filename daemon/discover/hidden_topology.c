/* NCCL reads whatever the XML leaves out from sysfs. */
#include "daemon/discover/hidden_topology.h"

#include <stdio.h>
#include <string.h>

enum {
    SOCKETS = 2,
    /* Of "0000:10". */
    BUS_LENGTH = 7,
};

/* The hypervisor hides the links too. */
#define LINK "link_speed=\"8 GT/s\" link_width=\"16\""

static bool is_nic(const struct discovery *found, const struct pci_function *function)
{
    for (unsigned i = 0; i < found->count; i++)
        if (strcmp(found->nics[i].info.pci_path, function->location.path) == 0 &&
            found->nics[i].fabric)
            return true;
    return false;
}

static bool share_bus(const struct pci_function *a, const struct pci_function *b)
{
    return strncmp(a->location.address, b->location.address, BUS_LENGTH) == 0;
}

/* No such function exists, so NCCL must be given all that it would look up. */
static void write_switch(FILE *out, const struct discovery *found, const struct pci_tree *tree,
                         const struct pci_function *gpu, unsigned number)
{
    fprintf(out,
            "    <pci busid=\"ffff:%02x:00.0\" class=\"0x060400\" vendor=\"0x0000\" "
            "device=\"0x0000\" subsystem_vendor=\"0x0000\" subsystem_device=\"0x0000\" " LINK ">\n",
            number);
    for (const struct pci_function *each = tree->functions; each < tree->functions + tree->count;
         each++)
        if (share_bus(each, gpu) && (each->is_gpu || is_nic(found, each)))
            fprintf(out, "      <pci busid=\"%s\" " LINK "/>\n", each->location.address);
    fputs("    </pci>\n", out);
}

/* The GPUs are dealt out to the sockets in PCI order. */
static void write_socket(FILE *out, const struct discovery *found, const struct pci_tree *tree,
                         unsigned socket, unsigned gpus)
{
    bool has_switches = found->platform->topology == TOPOLOGY_SWITCH_FOR_EACH_BUS;
    const struct pci_function *last = NULL;
    unsigned place = 0;
    fprintf(out, "  <cpu numaid=\"%u\">\n", socket);
    for (const struct pci_function *each = tree->functions; each < tree->functions + tree->count;
         each++) {
        bool is_here = each->is_gpu ? place++ * SOCKETS / gpus == socket
                                    : !has_switches && socket == SOCKETS - 1 && is_nic(found, each);
        if (is_here && !has_switches)
            fprintf(out, "    <pci busid=\"%s\"/>\n", each->location.address);
        else if (is_here && !(last && share_bus(last, each)))
            write_switch(out, found, tree, each, place);
        last = each->is_gpu ? each : last;
    }
    fputs("  </cpu>\n", out);
}

char *hidden_topology_describe(const struct discovery *found, const struct pci_tree *tree)
{
    unsigned gpus = 0;
    for (unsigned i = 0; i < tree->count; i++)
        gpus += tree->functions[i].is_gpu;
    char *text = NULL;
    size_t size;
    FILE *out = gpus && found->platform && found->platform->topology != TOPOLOGY_VISIBLE
                    ? open_memstream(&text, &size)
                    : NULL;
    if (!out)
        return NULL;
    fputs("<system version=\"1\">\n", out);
    for (unsigned socket = 0; socket < SOCKETS; socket++)
        write_socket(out, found, tree, socket, gpus);
    fputs("</system>\n", out);
    fclose(out);
    return text;
}
