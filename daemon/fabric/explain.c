#include "daemon/fabric/explain.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

static const char *kind_name(enum fabric_memory_kind kind)
{
    return kind == FABRIC_MEMORY_HOST   ? "host memory"
           : kind == FABRIC_MEMORY_CUDA ? "GPU memory"
                                        : "a dma-buf";
}

void explain_registration(struct reason *why, const char *nic, const struct fabric_memory *memory,
                          int error)
{
    reason_set(why, "%s cannot register %zu bytes of %s: %s", nic, memory->length,
               kind_name(memory->kind), strerror(error));

    struct rlimit locked;
    bool short_of_memory = error == ENOMEM || error == EPERM || error == EAGAIN;
    bool unsupported = error == EOPNOTSUPP || error == EPROTONOSUPPORT || error == ENOSYS;
    if (memory->kind == FABRIC_MEMORY_HOST && short_of_memory &&
        getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY)
        reason_set(why,
                   "%s; ferryd's locked-memory limit is %ju bytes in all "
                   "(raise it with LimitMEMLOCK=infinity or ulimit -l)",
                   why->text, (uintmax_t)locked.rlim_cur);
    else if (error == ENOMEM)
        reason_set(why, "%s; the NIC may have run out of registrations or pages", why->text);
    else if (memory->kind == FABRIC_MEMORY_DMABUF && unsupported)
        reason_set(why, "%s; the NIC's driver, rdma-core or the kernel has no dma-buf support",
                   why->text);
    else if (memory->kind == FABRIC_MEMORY_CUDA && error == EFAULT)
        reason_set(why, "%s; no peer-memory module (nvidia-peermem) took the address", why->text);
}
