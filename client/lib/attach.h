/* Greeting a daemon, and agreeing on a protocol. Any thread. */
#pragma once

#include <limits.h>

#include "client/lib/platform.h"
#include "common/error.h"

enum {
    NICS_OFFERED_MAX = 64
};

/* Read from the environment once. */
struct attach_options {
    char runtime_dir[PATH_MAX], tag[64], job_class[64];
    /* See Hello in client.proto. */
    char traffic_class[32], service_level[32], nics[2048];
    /* Random, so that a later daemon knows the process again. */
    uint64_t key;
    /* See Launch in client.proto. */
    struct launch {
        int rank;
        char name[96], slurm_job[24], pod[64];
    } launch;
    /* How long to wait for the first daemon. */
    uint64_t timeout_ms;
    /* Puts a line in the job's log, on any thread. May be NULL. */
    void (*warn)(const char *text);
    /* The same for the monitor, which must not block on a log that nobody reads. */
    void (*notify)(const char *text);
};

struct offered_nic {
    uint64_t guid;
    unsigned port, speed_mbps, order;
    Ferry__GpuWay gpu_way;
    /* `pci_path` is that of its Data Direct function. */
    bool data_direct;
    char name[72], pci_path[256];
};

/* What a daemon says of itself. */
struct daemon_info {
    uint64_t incarnation;
    uint8_t ip[16];
    uint16_t port, fabric;
    uint32_t version, deadline_ms;
    char warning[512];
    bool honours_traffic_class, honours_service_level, honours_nics;
    /* The platform's: NAME=VALUE, each ending in a zero, and then an empty one. */
    char defaults[8192];
    unsigned latency_us;
    unsigned nic_count;
    struct offered_nic nics[NICS_OFFERED_MAX];
};

enum attach_result {
    ATTACHED,
    /* The daemon has not answered yet. */
    ATTACH_WAITING,
    /* There is no daemon; one may yet start. */
    ATTACH_ABSENT,
    ATTACH_REFUSED,
};

/* Connects and says hello. */
enum attach_result attach_begin(struct client_platform *platform,
                                const struct attach_options *options, bool resuming,
                                struct error *error);
/* Reads the answer, if it has come. Hangs up unless the daemon has attached, or may yet. */
enum attach_result attach_continue(struct client_platform *platform,
                                   const struct attach_options *options, struct daemon_info *daemon,
                                   struct error *error);
