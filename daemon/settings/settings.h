/* ferryd's settings: defaults, then the file, then -o overrides. Plain values, with no pointers.
 * Sizes are in bytes and times in nanoseconds. */
#pragma once

#include <sched.h>
#include <sys/types.h>

#include "common/error.h"
#include "common/topology/address.h"
#include "daemon/fabric/options.h"
#include "daemon/settings/cluster_keys.h"

enum {
    KEY_COUNT = 53,
    WORKERS_MAX = 32,
    SETTINGS_LIST_MAX = 64,
};

enum gpu_mode {
    GPU_MODE_AUTO,
    GPU_MODE_STAGED,
    GPU_MODE_OFF,
};

struct subnet_list {
    unsigned count;
    struct subnet subnets[SETTINGS_LIST_MAX];
};

struct port_range {
    uint16_t first, last;
};

/* Names, each with a weight or with a rate in bits a second. */
struct share_list {
    unsigned count;
    struct {
        char name[64];
        uint64_t amount;
    } entries[SETTINGS_LIST_MAX];
};

/* Classes, each with a user, or with @ and a group. A class may come several times. */
struct member_list {
    unsigned count;
    struct {
        char job_class[64], member[64];
    } entries[SETTINGS_LIST_MAX];
};

/* Bits, for those of a job's variables that the site lets it set. */
enum job_variable {
    JOB_SETS_TRAFFIC_CLASS = 1,
    JOB_SETS_SERVICE_LEVEL = 2,
    JOB_SETS_NICS = 4,
    JOB_VARIABLE_COUNT = 3,
};

/* By the number of the bit. */
static const char *const job_variable_names[JOB_VARIABLE_COUNT] = {"NCCL_IB_TC", "NCCL_IB_SL",
                                                                   "NCCL_IB_HCA"};

/* Where a value came from, unless that is a line of the file. */
enum {
    FROM_DEFAULT = 0,
    FROM_OPTION = -1,
    FROM_LOOPBACK = -2,
    FROM_KERNEL = -3,
};

struct settings {
    struct nic_options nics;
    /* nics.expected: with fewer usable NICs the node is unhealthy. 0 expects nothing. */
    unsigned expected_nics;
    /* nics.job_variables: any of enum job_variable. */
    unsigned job_variables;
    struct {
        struct socket_address listen;
        /* The address in handles. Unspecified takes the listener's, or the default route's. */
        struct ip_address advertise;
        /* Where the daemon may dial. Empty and 0 mean auto: see control/dial_policy.h. */
        struct subnet_list allow;
        struct port_range ports;
        /* How long a fault may last before jobs get an error. */
        uint64_t deadline;
        /* Empty for none; and what it held when the settings were read. */
        char key_file[SETTING_TEXT_SIZE];
        struct cluster_keys keys;
    } peers;
    struct {
        /* 0 chooses from the cores and the fabric. */
        unsigned workers;
        /* Workers get one each, in turn. Empty leaves them to the scheduler. */
        cpu_set_t cores;
        /* How long an idle worker polls before it sleeps. */
        uint64_t spin, stay_awake;
        /* How long a lane may confirm nothing before its rail is suspected. 0 is auto. */
        uint64_t stall;
        /* The largest single write. A multiple of 128. */
        uint64_t chunk;
    } engine;
    struct {
        /* Whether to map jobs' host memory where privileges allow, or always to copy it. */
        bool map_host;
    } memory;
    struct {
        enum gpu_mode mode;
        /* Pinned host memory for each job whose GPU memory is staged. */
        uint64_t staging;
    } gpu;
    /* For each user, except `strangers`. */
    struct {
        uint64_t pinned_bytes;
        unsigned registrations;
        unsigned connections;
        /* The daemon's file descriptors that the user's sockets and jobs hold. */
        unsigned fds;
        uint64_t message_size;
        /* Peer connections that have presented no token yet. */
        unsigned strangers;
    } limits;
    /* A job's weight on a NIC: by its FERRY_CLASS, else by its user's name or number, else 1. */
    struct {
        struct share_list classes, users, class_caps, user_caps;
        struct member_list members;
    } shares;
    struct {
        /* The recent time that verdicts judge, and the wait that is reported unasked; 0 is never.
         */
        uint64_t window, stall;
    } waits;
    struct {
        /* 0 keeps none. */
        uint64_t size;
    } history;
    struct {
        /* Port 0 is off. */
        struct socket_address listen;
    } metrics;
    struct {
        /* A syslog level. */
        int level;
    } log;
    /* For reports, and last: each key's value as it was written, and where. */
    struct written {
        char text[1024];
        int line;
    } written[KEY_COUNT];
};

struct settings_source {
    /* NULL reads the installed file, which may be missing. */
    const char *path;
    /* --loopback: the TCP fabric on lo, and every listener on 127.0.0.1. Overrides still win. */
    bool loopback;
    /* SECTION.KEY=VALUE. */
    const char *const *overrides;
    unsigned override_count;
};

const char *settings_path(const struct settings_source *source);
void settings_set_defaults(struct settings *settings);
/* On failure `settings` is untouched, and `why` names the file, the line and the remedy. */
bool settings_load(struct settings *settings, const struct settings_source *source,
                   struct error *why);
/* Copies the settings that a running daemon can change. Returns false, and lists them in
 * `need_restart`, if others differ too. */
bool settings_apply_reload(struct settings *running, const struct settings *loaded,
                           struct error *need_restart);
const char *gpu_mode_name(enum gpu_mode mode);
