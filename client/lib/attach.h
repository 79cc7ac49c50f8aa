/* Reaching the daemon and agreeing on a protocol. One thread at a time. */
#pragma once

#include <limits.h>

#include "common/error.h"
#include "common/frame.h"
#include "proto/local.pb-c.h"

enum {
    NICS_OFFERED_MAX = 64
};

/* Read from the environment once. */
struct attach_options {
    char runtime_dir[PATH_MAX], tag[64], job_class[64];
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
    uint32_t deadline_ms;
    char warning[512];
    unsigned nic_count;
    struct offered_nic nics[NICS_OFFERED_MAX];
};

struct attachment {
    int socket;
    /* The daemon's; -1 if the kernel has none to give. */
    int pidfd;
    struct frame_reader reader;
    struct frame_writer writer;
};

enum attach_result {
    ATTACHED,
    /* No daemon answered; one may yet start. */
    ATTACH_ABSENT,
    ATTACH_REFUSED,
};

/* One attempt, which waits for an answer until `until`. */
enum attach_result attach(struct attachment *attachment, const struct attach_options *options,
                          bool resuming, uint64_t until, struct daemon_info *daemon,
                          struct error *error);
void detach(struct attachment *attachment);

/* Monotonic milliseconds. */
int ms_until(uint64_t time);
