/* What outlives a job, for operators. The job owns it. */
#pragma once

#include "daemon/node/identity.h"
#include "daemon/node/names.h"
#include "daemon/node/node.h"

enum {
    /* Any more are summed as "others". */
    PEER_TOTALS_MAX = 64
};

/* A job's connections with one process, in one direction and on one NIC. */
struct peer_total {
    char peer[SOCKET_TEXT_SIZE], nic[NIC_NAME_SIZE];
    struct process_name process;
    bool sends;
    uint64_t bytes, messages, waited[WAITING_KINDS];
};

struct peer_totals {
    struct peer_total *items;
    unsigned count;
};

struct job_record {
    struct identity identity;
    char tag[64], release[32];
    /* Its user, tag, Slurm job and pod, each after a comma. */
    char whose[256];
    /* From its launcher: see Launch in client.proto. */
    int world_rank;
    char launch[96], slurm_job[24], pod[64];
    uint64_t started_unix_ms, ended_unix_ms;
    /* Of the connections and devices that are gone. */
    struct traffic traffic;
    struct plugin_counts counts;
    struct peer_totals peers;
    /* The part of all its traffic that earlier daemons carried. */
    struct traffic carried_before;
    uint64_t mechanisms[MECHANISMS_COUNTED];
    char job_class[64];
    unsigned weight;
    uint64_t cap;
    unsigned faults, failovers;
    struct error last_error;

    /* NULL while it runs. */
    const char *outcome;
    bool killed;
    uint8_t exit_status;
    /* The process whose going has failed this one's requests, or which was killed. */
    struct departure first_to_exit;
    unsigned stalls;
    /* Of its last stall, or NULL; and the length of a stall in which it ended. */
    Ferry__Verdict *verdict;
    struct scratch verdict_memory;
    uint64_t stalled_ms;
};

/* A process that an earlier daemon had, as the history remembers it. The node owns it. */
struct earlier_job {
    struct list in_node;
    uint64_t key, plugin_key;
    Ferry__Job *message;
    struct scratch memory;
};

void peer_totals_add(struct peer_totals *totals, const struct peer_total *more);
void job_record_restore(struct job_record *record, const Ferry__Job *earlier);
void job_record_free(struct job_record *record);
void earlier_job_free(struct earlier_job *earlier);

/* The cgroup's word is the kernel's, and so goes first. */
static inline const char *job_record_slurm_job(const struct job_record *record)
{
    return *record->identity.slurm_job ? record->identity.slurm_job : record->slurm_job;
}
