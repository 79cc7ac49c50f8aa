#include "daemon/fabric/explain.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/topology/sysfs.h"

static bool find_node(char path[PATH_MAX], const char *device, const char *sysfs_root,
                      const char *node_directory)
{
    bool found = false;
    struct sysfs_listing nodes = sysfs_list(sysfs_root, "class/infiniband_verbs");
    for (unsigned i = 0; i < nodes.count && !found; i++) {
        char owner[NIC_NAME_SIZE];
        const char *node = nodes.entries[i]->d_name;
        sysfs_path(path, "%s/class/infiniband_verbs/%s", sysfs_root, node);
        found = sysfs_text(path, "ibdev", owner, sizeof owner) && strcmp(owner, device) == 0;
        sysfs_path(path, "%s/%s", node_directory, node);
    }
    sysfs_listing_free(&nodes);
    return found;
}

void explain_device_node(struct error *why, const char *device, const char *sysfs_root,
                         const char *node_directory)
{
    char path[PATH_MAX];
    if (!find_node(path, device, sysfs_root, node_directory)) {
        error_set(why, ERROR_NIC, "it has no uverbs device; load the ib_uverbs kernel module");
        return;
    }
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
    else
        error_set(why, ERROR_NIC, "cannot open %s: %s; %s", path, strerror(errno),
                  errno == ENOENT ? "in a container, pass the device in"
                                  : "ferryd's user and device policy must allow it");
}

static const char *kind_name(enum fabric_memory_kind kind)
{
    return kind == FABRIC_MEMORY_HOST   ? "host memory"
           : kind == FABRIC_MEMORY_CUDA ? "GPU memory"
                                        : "a dma-buf";
}

void explain_registration(struct error *why, const char *nic, const struct fabric_memory *memory,
                          int error)
{
    error_set(why, ERROR_REGISTRATION, "%s cannot register %zu bytes of %s: %s", nic,
              memory->length, kind_name(memory->kind), strerror(error));

    struct rlimit locked;
    bool short_of_memory = error == ENOMEM || error == EPERM || error == EAGAIN;
    bool unsupported = error == EOPNOTSUPP || error == EPROTONOSUPPORT || error == ENOSYS;
    if (memory->kind == FABRIC_MEMORY_HOST && short_of_memory &&
        getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY)
        error_reword(why,
                     "%s; ferryd's locked-memory limit is %ju bytes in all "
                     "(raise it with LimitMEMLOCK=infinity or ulimit -l)",
                     why->text, (uintmax_t)locked.rlim_cur);
    else if (error == ENOMEM)
        error_reword(why, "%s; the NIC may have run out of registrations or pages", why->text);
    else if (memory->kind == FABRIC_MEMORY_DMABUF && unsupported)
        error_reword(why, "%s; the NIC's driver, rdma-core or the kernel has no dma-buf support",
                     why->text);
    else if (memory->kind == FABRIC_MEMORY_CUDA && error == EFAULT)
        error_reword(why, "%s; no peer-memory module (nvidia-peermem) took the address", why->text);
}
