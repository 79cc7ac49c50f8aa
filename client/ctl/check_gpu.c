/* doctor: GPUDirect's mechanisms, distances and ACS. */
#include <string.h>

#include "client/ctl/describe.h"
#include "client/ctl/doctor.h"
#include "client/ctl/gdr.h"
#include "common/topology/sysfs.h"

/* Only the daemon's trial registration settles it, so this is no more than a note. */
static void note_modules(struct doctor *doctor)
{
    const char *root = doctor->node.root;
    if (sysfs_exists(root, "module/nvidia_peermem") || sysfs_exists(root, "module/nv_peer_mem"))
        pass(doctor, "a peer-memory module is loaded");
    else
        find(doctor, LEVEL_NOTE, "run doctor with ferryd up, which tries each mechanism",
             "nvidia_peermem is not loaded, so GPUDirect depends on dma-buf");
}

void check_gpu_mechanisms(struct doctor *doctor)
{
    const Ferry__Report *report = doctor->node.daemon.report;
    if (!report) {
        if (gdr_has_gpu(&doctor->node) && doctor->node.topology.port_count)
            note_modules(doctor);
        return;
    }
    const Ferry__Status *status = report->status;
    if (strcmp(status->fabric, nic_kind_name(NIC_TCP)) == 0)
        return;
    if (strcmp(status->gpu_mode, "auto") != 0) {
        find(doctor, LEVEL_NOTE, gdr_mechanism_remedy(status),
             "gpu.mode is %s, so GPUDirect is not used", status->gpu_mode);
        return;
    }
    for (size_t i = 0; i < report->n_nics; i++) {
        const Ferry__Nic *nic = report->nics[i];
        if (nic->usable && nic->gpu_direct)
            pass(doctor, "%s accepts GPU memory", nic->name);
        else if (nic->usable)
            find(doctor, gdr_has_gpu(&doctor->node) ? LEVEL_WARNING : LEVEL_NOTE,
                 gdr_mechanism_remedy(status), "%s does not accept GPU memory (%s)", nic->name,
                 gdr_failures(nic).text);
    }
}

/* The bridges on routes that GPUDirect takes, by their ACS state. */
struct crossed {
    struct words bridges[ACS_REDIRECT + 1];
};

static void add_bridges(struct crossed *crossed, const struct pci_path *route)
{
    for (unsigned i = 0; i < route->bridge_count; i++) {
        struct words *list = &crossed->bridges[route->bridges[i].acs];
        if (!strstr(list->text, route->bridges[i].address))
            words_add(list, ", ", route->bridges[i].address);
    }
}

static void check_gpu(struct doctor *doctor, const struct pci_function *gpu,
                      struct crossed *crossed)
{
    const struct node *node = &doctor->node;
    struct gdr_pair nearest = {0};
    for (unsigned i = 0; i < node->topology.port_count; i++) {
        if (!gdr_may_carry(node, &node->topology.ports[i]))
            continue;
        const struct gdr_pair pair = gdr_judge(node, gpu, &node->topology.ports[i]);
        if (pair.used && !pair.by_c2c)
            add_bridges(crossed, &pair.route);
        if (!nearest.nic || pair.route.distance < nearest.route.distance)
            nearest = pair;
    }
    if (nearest.is_impossible)
        find(doctor, LEVEL_NOTE, "", "GPUDirect is off for GPU %s: %s", gpu->location.address,
             nearest.reason.text);
    else if (nearest.near_enough)
        pass(doctor, "GPU %s is near %s (%s)", gpu->location.address, nearest.nic->name,
             gdr_distance(&nearest));
    else if (nearest.nic)
        find(doctor, LEVEL_WARNING, nearest.remedy.text,
             "GPUDirect is off for GPU %s even with its nearest NIC, %s: %s (%s)",
             gpu->location.address, nearest.nic->name, nearest.reason.text, nearest.path.text);
}

void check_gpu_routes(struct doctor *doctor)
{
    struct crossed crossed = {0};
    const struct node *node = &doctor->node;
    if (node->topo_fault.code)
        find(doctor, LEVEL_ERROR, "mend that file, or unset NCCL_TOPO_FILE", "%s; %s",
             node->topo_fault.text,
             node->topo_is_missing ? "NCCL goes on without it" : "jobs fail to start");
    else if (node->pci.file)
        pass(doctor, "NCCL takes the devices' places from %s", node->topo_path.text);
    for (unsigned i = 0; i < doctor->node.pci.count; i++)
        if (doctor->node.pci.functions[i].is_gpu)
            check_gpu(doctor, &doctor->node.pci.functions[i], &crossed);

    const char *redirecting = crossed.bridges[ACS_REDIRECT].text;
    const char *unknown = crossed.bridges[ACS_UNKNOWN].text;
    if (*redirecting)
        find(doctor, LEVEL_WARNING, ACS_REMEDY,
             "ACS redirects peer traffic, which slows or breaks GPUDirect, at %s", redirecting);
    if (*unknown)
        find(doctor, LEVEL_NOTE, "run doctor or snapshot as root on the host",
             "ACS is unknown at %s", unknown);
    if (!*redirecting && !*unknown && crossed.bridges[ACS_OFF].text[0])
        pass(doctor, "ACS is off between the GPUs and their NICs");
}
