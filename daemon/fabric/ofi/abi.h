/* What libfabric's ABI has gained since 1.11, the oldest headers that ferryd builds with. It is
 * stated here so that only the library that is loaded decides what ferryd can do. */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

/* The newest API of which this file has all that ferryd uses. */
#define OFI_API_VERSION FI_VERSION(1, 20)

/* From 1.18. */
enum {
    OFI_OPT_CUDA_API_PERMITTED = FI_OPT_RX_SIZE + 3,
    OFI_OPT_EFA_FIRST = -(0xefa << 16),
    OFI_OPT_EFA_EMULATED_READ = OFI_OPT_EFA_FIRST + 1,
    OFI_OPT_EFA_EMULATED_WRITE = OFI_OPT_EFA_FIRST + 2,
    OFI_OPT_EFA_WRITE_IN_ORDER = OFI_OPT_EFA_FIRST + 6,
};

/* From 1.20. With this flag, fi_mr_attr's mr_iov points to the structure. */
#define OFI_MR_DMABUF (UINT64_C(1) << 40)

struct ofi_dmabuf {
    int fd;
    uint64_t offset;
    size_t length;
    void *base;
};

/* A newer library reads, or writes, fields that the headers lack. */
#define OFI_PADDED(type) \
    union {              \
        char room[256];  \
        type known;      \
    }
