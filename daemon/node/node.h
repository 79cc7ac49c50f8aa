/* The daemon's state, apart from its sockets and threads. The control thread owns it, and all that
 * the headers of node/, peer/, job/, conn/, why/ and admin/ describe. */
#pragma once

#include "common/clock.h"
#include "common/topology/counters.h"
#include "daemon/discover/discover.h"
#include "daemon/engine/conn_epoch.h"
#include "daemon/node/platform.h"
#include "daemon/settings/settings.h"
#include "proto/admin.pb-c.h"

enum {
    GPU_MECHANISMS = 3,
    /* In waits.window. */
    WAIT_SAMPLES = 10,
    DRAIN_REASON_SIZE = 256,
    MECHANISMS_COUNTED = MECHANISM_GPU_STAGED + 1,
};

/* Short, because an error may come up to this much after the deadline. */
#define HEARTBEAT_PERIOD (400 * MILLISECOND)

#define TCP_FALLBACK_WARNING "traffic goes over TCP, which is far slower than RDMA: %s"

/* The numbers are kept in the runtime directory. */
enum gpu_evidence {
    EVIDENCE_NONE,
    /* The drivers were asked. */
    EVIDENCE_PROBED,
    /* The NIC was given a GPU's memory. */
    EVIDENCE_TRIED,
};

/* For each of dma-buf, peer memory and staging. */
struct gpu_verdict {
    bool works;
    enum gpu_evidence evidence;
    struct error why;
};

/* An operator's order that the node take no new jobs, or that a NIC carry no traffic. */
struct drain {
    bool on;
    char reason[DRAIN_REASON_SIZE];
};

/* A NIC with a fabric. Its index is the same in the engine. */
struct nic {
    struct nic_info info;
    struct fabric *fabric;
    Ferry__GpuWay gpu_way;
    struct gpu_verdict gpu[GPU_MECHANISMS];
    /* Down ever since the start: perhaps in a flap, perhaps with no cable. */
    bool dormant;
    struct drain drain;
    /* Jobs' devices that have it, and while there are any, their home worker. */
    unsigned devices, home;
    uint64_t flaps, faults, flapped_at, faulted_at;
    /* Its own, as last read, and how much each has risen lately. */
    struct nic_counters counters;
    uint64_t counter_rises[NIC_COUNTERS_MAX];
};

struct traffic {
    uint64_t bytes_sent, bytes_received, messages_sent, messages_received;
};

/* What plugins count in their arenas. */
struct plugin_counts {
    uint64_t cache_hits;
    struct one_sided_counts one_sided;
};

static inline void plugin_counts_add(struct plugin_counts *sum, struct plugin_counts more)
{
    sum->cache_hits += more.cache_hits;
    sum->one_sided.puts += more.one_sided.puts;
    sum->one_sided.gets += more.one_sided.gets;
    sum->one_sided.signals += more.one_sided.signals;
}

static inline struct plugin_counts plugin_counts_in(const struct arena *arena)
{
    return (struct plugin_counts){SHARED_GET(arena->cache_hits),
                                  {SHARED_GET(arena->one_sided.puts),
                                   SHARED_GET(arena->one_sided.gets),
                                   SHARED_GET(arena->one_sided.signals)}};
}

/* Since the start. Traffic and the plugins' counts are of only the jobs that have ended. */
struct totals {
    struct traffic traffic;
    uint64_t mechanisms[MECHANISMS_COUNTED];
    struct plugin_counts counts;
    uint64_t cache_misses, dmabufs_checked;
    uint64_t connections_opened, connections_failed, resumes, failovers, limit_refusals, stalls;
    uint64_t errors[ERROR_CODE_COUNT];
};

/* What the daemon can be short of. */
enum lack {
    LACK_FDS,
    LACK_MEMORY,
    LACK_LOCKED_MEMORY,
    LACK_DISK,
    LACK_MAPPING_HELPER,
    LACKS,
};

/* The back end for old daemons (conn/legacy.h). */
struct legacy_fabric {
    /* NULL until it is loaded. */
    const struct fabric_traits *traits;
    /* While this is set, another thread owns the rest. */
    bool loading;
    struct work_item item;
    unsigned nic_count;
    const struct fabric_traits *loaded;
    struct error why;
};

struct node {
    struct platform *platform;
    struct settings settings;
    const char *settings_path;
    /* What the last good reload read, or NULL; and why the last reload failed, if it did. */
    struct settings *reloaded;
    struct error reload_failure;
    unsigned nic_count;
    struct nic nics[NICS_MAX];
    const struct discovery *discovery;
    struct legacy_fabric legacy;
    struct engine *engine;
    /* Where each worker runs, or -1. */
    int worker_numa_nodes[WORKERS_MAX];
    /* Failovers take turns with the spare NICs. */
    unsigned last_spare_turn;
    /* Nothing is known of GPUDirect yet, and a trial is under way. */
    bool awaits_gpu_trial;
    struct mailbox mailbox;

    /* What handles say of this daemon. The incarnation is random, and new at each start. */
    struct socket_address address;
    uint64_t incarnation, started_at;
    char host[65];
    bool address_is_strangers;
    /* Sent to plugins, so that they can tell when this process is gone. -1 if there is none. */
    int pidfd;
    bool maps_host_memory;
    struct error host_memory_why;
    struct drain drain;
    bool stopping;
    /* Each has a code while it lasts (lacks.h). */
    struct error lacks[LACKS];
    uint64_t fds_counted_at;
    /* Until then probes may use drained NICs, since a connection has found no other way. */
    uint64_t needs_drained_nics_until;

    struct list jobs, ended_jobs, users, peers, caps;
    unsigned ended_job_count, unauthenticated_count, probe_count;
    /* Owns the probes' connections. It has no process. */
    struct job *prober;
    /* Listeners by token, connections by token and nonce, and the peers that we dial. */
    struct map listeners, receivers, senders, dialled;
    /* Connections that wait for a time. */
    struct list timed;
    /* An event only notes what has happened, and wakes the object. control_turn then runs it, and
     * is the only place where one is freed. */
    struct list woken_peers, woken_jobs, woken_connections, deferred_connections, closed_clients;
    uint64_t last_job_id, last_connection_id, fast_tick_at, slow_tick_at, beat_at;
    /* For how long the daemon has been stopped, up to the last beat. */
    uint64_t time_stopped;

    /* The peers whose channels are open, by serial number. */
    struct map channels;
    uint64_t last_channel;
    /* Callers that were refused for their key, in that second of the clock. */
    uint64_t refusals_second;
    unsigned refusals_told;
    /* See admin/errand.h. The gauge's pid is 0 while there is none. */
    pid_t gauge_pid;
    struct list errands;
    struct map errand_tickets;
    uint64_t last_errand, errands_due_at;
    /* See why/walk.h and why/stall.h. */
    struct list walks;
    struct map tickets;
    size_t walk_bytes;
    uint64_t sampled_at;
    /* For each sample of the waits, how long a worker waited for a core. */
    uint64_t starved[WAIT_SAMPLES];
    unsigned samples;
    /* Jobs that the history has yet to hear of, and those that it says may come back. */
    struct list changed_jobs, earlier_jobs;

    struct event_log *events;
    struct totals totals;
};

/* False if the node has as many as it can use. */
bool node_add_nic(struct node *node, const struct discovered_nic *found);

static inline bool nic_is_usable(const struct nic *nic)
{
    return !nic->dormant && !nic->drain.on;
}

bool node_probes_nic(const struct node *node, unsigned nic);
unsigned node_usable_nic_count(const struct node *node);
/* Whether new jobs hear of it. A job that resumes may name any NIC. */
bool node_offers_nic(const struct node *node, unsigned nic);
/* -1 if no usable NIC has that key. */
int node_find_nic(const struct node *node, const Ferry__NicKey *key);

static inline Ferry__NicKey nic_key(const struct nic_info *info)
{
    Ferry__NicKey key = FERRY__NIC_KEY__INIT;
    key.guid = info->guid;
    key.port = info->port;
    return key;
}

/* A copy engine keeps 8-byte words whole, but not a line's flag behind its data. */
static inline enum write_order nic_order(const struct nic *nic)
{
    enum write_order order = nic->fabric->traits.order;
    return nic->gpu_way == FERRY__GPU_WAY__GPU_WAY_STAGED && order > ORDER_LL ? ORDER_LL : order;
}

static inline uint64_t node_stall(const struct node *node)
{
    return node->settings.engine.stall ?: 750 * MILLISECOND;
}

static inline void traffic_add(struct traffic *sum, const struct traffic *more)
{
    sum->bytes_sent += more->bytes_sent;
    sum->bytes_received += more->bytes_received;
    sum->messages_sent += more->messages_sent;
    sum->messages_received += more->messages_received;
}

static inline void traffic_subtract(struct traffic *sum, const struct traffic *part)
{
    traffic_add(sum, &(struct traffic){-part->bytes_sent, -part->bytes_received,
                                       -part->messages_sent, -part->messages_received});
}

static inline uint64_t node_now(const struct node *node)
{
    return node->platform->now(node->platform);
}

/* A clock that stands still once a beat is well overdue. Time in which this daemon did not run is
 * no one else's silence. */
static inline uint64_t node_time_awake(const struct node *node)
{
    uint64_t now = node_now(node), latest = node->beat_at + HEARTBEAT_PERIOD;
    return (now < latest ? now : latest) - node->time_stopped;
}

static inline uint64_t node_random(const struct node *node)
{
    uint64_t value = 0;
    while (!value)
        node->platform->random(node->platform, &value, sizeof value);
    return value;
}

static inline uint32_t node_deadline_ms(const struct node *node)
{
    return (uint32_t)(node->settings.peers.deadline / MILLISECOND);
}
