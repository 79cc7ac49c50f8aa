/* What an EFA device shows to its driver. The numbers are the device's, from rdma-core. */
#pragma once

#include <stdint.h>

enum {
    EFA_VENDOR = 0x1d0f,
    EFA_FIRST_PART = 0xefa0,
    EFA_SEND_PIECES = 2,
    EFA_RECEIVE_PIECES = 3,
    EFA_SENDS_MAX = 4096,
    EFA_RECEIVES_MAX = 32768,
    EFA_INLINE_MAX = 32,
    EFA_MESSAGE_MAX = 8928,
    /* In the place of an address handle's number, for a sender that has none here. */
    EFA_NO_HANDLE = 0xffff,
    /* In a completion's wc_flags. The library takes it out. */
    EFA_WC_UNSOLICITED = 1 << 30,
};

enum efa_capability {
    EFA_READS = 1 << 0,
    EFA_RNR_RETRY = 1 << 1,
    EFA_TELLS_SENDER = 1 << 2,
    EFA_WRITES = 1 << 3,
    EFA_UNSOLICITED_WRITES = 1 << 4,
    /* The driver keeps this one to itself. */
    EFA_BLOCKS_IN_ORDER = 1 << 16,
};

enum efa_status {
    EFA_OK = 0,
    EFA_INVALID_HANDLE = 4,
    EFA_INVALID_LKEY = 5,
    EFA_TOO_LONG = 6,
    EFA_BAD_ADDRESS = 7,
    EFA_BAD_QUEUE_PAIR = 9,
    EFA_NO_RECEIVE = 10,
    EFA_RECEIVE_TOO_SHORT = 11,
    EFA_BAD_STATUS = 12,
    EFA_UNRESPONSIVE = 13,
    EFA_UNKNOWN_PEER = 14,
    EFA_UNREACHABLE = 15,
    EFA_FEATURE_MISMATCH = 18,
};

/* 0 for a part that is not an EFA. */
static inline uint32_t efa_capabilities(uint32_t part)
{
    static const uint32_t added[] = {0, EFA_WRITES | EFA_BLOCKS_IN_ORDER,
                                     EFA_WRITES | EFA_UNSOLICITED_WRITES};
    return part - EFA_FIRST_PART < sizeof added / sizeof *added
               ? EFA_READS | EFA_RNR_RETRY | EFA_TELLS_SENDER | added[part - EFA_FIRST_PART]
               : 0;
}
