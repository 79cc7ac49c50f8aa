/* Stands in for libfabric's EFA provider, with what fi_efa(7) says it demands. It moves no data. */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>

#include "daemon/fabric/ofi/library.h"

struct fake_efa {
    /* What the library and the device can do. */
    uint32_t version;
    bool has_cuda, has_native_writes, has_ordered_writes;
    unsigned queue_pair_limit;
    int registration_error;

    /* Open objects. */
    unsigned endpoints, others;
    unsigned ordered_endpoints;
    struct {
        uint64_t flags, offset, address;
        size_t length;
        int fd, cuda_device;
        enum fi_hmem_iface iface;
    } registered;
    /* The last write or read. */
    struct {
        void *context, *descriptor;
        uint64_t local, remote, key, data, flags;
    } posted;

    /* Each is handed out once, if its `err` is set. */
    struct fi_cq_err_entry cq_error;
    struct fi_eq_err_entry eq_error;
};

extern struct fake_efa efa;

/* Puts the fake in `libfabric`, and the device rdmap0s6 in the fake sysfs. */
void fake_efa_reset(void);
