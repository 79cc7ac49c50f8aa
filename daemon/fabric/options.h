/* The [nics] settings. Plain values. */
#pragma once

#include "common/topology/nic.h"

enum {
    NAME_LIST_MAX = 64
};

struct name_list {
    unsigned count;
    char names[NAME_LIST_MAX][NIC_NAME_SIZE];
};

enum nic_backend {
    /* Verbs for InfiniBand and RoCE, libfabric for EFA, and TCP only if there is no RDMA NIC. */
    BACKEND_AUTO,
    BACKEND_VERBS,
    /* RDMA NICs through libfabric, InfiniBand and RoCE too. */
    BACKEND_LIBFABRIC,
    BACKEND_TCP,
};

enum adaptive_routing {
    /* On InfiniBand, and not on RoCE. */
    ADAPTIVE_ROUTING_AUTO,
    ADAPTIVE_ROUTING_ON,
    ADAPTIVE_ROUTING_OFF,
};

enum {
    SETTING_TEXT_SIZE = 1024
};

enum join_nics {
    JOIN_NICS_AUTO,
    JOIN_NICS_YES,
    JOIN_NICS_NO,
};

/* What a site says of its kind of machine. Whatever is zero or empty is left to the built-in table.
 */
struct platform_options {
    char product[SETTING_TEXT_SIZE], variables[SETTING_TEXT_SIZE], topology_file[SETTING_TEXT_SIZE];
    uint64_t latency;
    enum join_nics join_nics;
};

struct nic_options {
    /* Exact names: a device, DEVICE:PORT, or a network interface for TCP. Empty includes all. */
    struct name_list include, exclude;
    enum nic_backend backend;
    /* Only GIDs in this subnet may be chosen; 0 bits allows any. */
    struct subnet gid_subnet;
    /* The partition key's value; 0 takes the port's first full-member key. */
    unsigned pkey;
    unsigned service_level;
    unsigned traffic_class;
    /* As in ibv_modify_qp. */
    unsigned retry_count, ack_timeout;
    /* For each connection and rail, at least. */
    unsigned queue_pairs;
    enum adaptive_routing adaptive_routing;
    bool relaxed_ordering, ece, data_direct, efa_direct;
    struct platform_options platform;

    /* It follows from gpu.mode. */
    bool without_gpus;
};
