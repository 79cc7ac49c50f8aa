/* A process whose plugin has attached, and all that the daemon holds for it.
 *
 * Its requests are served in order. One that has to wait is a step (step.h), and nothing more is
 * read from the job until that is over. So a slow registration holds up only its own job. */
#pragma once

#include "daemon/job/record.h"
#include "daemon/node/events.h"
#include "daemon/node/local_client.h"

/* One or more NICs that NCCL sees as one, with the arena of its connections' rings. */
struct device {
    uint32_t id;
    unsigned nic_count, nics[RAILS_MAX];
    struct doorbell_watch doorbell;
    /* Connections, by their rings' addresses. */
    struct map rings;
    /* Their joint waits (conn/waits.h), by communicator. */
    struct map joint_waits;
    struct list in_job;
};

enum {
    WALKS_REMEMBERED = 64
};

struct job_variables {
    /* Any of enum job_variable. */
    unsigned honoured;
    /* -1 if it has none. */
    int traffic_class;
    uint64_t unwanted_nics;
};

struct job {
    struct list in_node;
    struct node *node;
    uint64_t id;
    /* Random names for it: the one that peers and the history use, and its plugin's own. */
    uint64_t key, plugin_key;
    struct list in_changed;
    struct local_client *client;
    struct memory_owner owner;
    struct job_record record;
    /* The class that it asked for, and whether its user may have it: see share.h. */
    char job_class[64];
    bool is_in_class, needs_review;
    struct job_variables variables;
    uint32_t version;
    enum write_order order;
    /* An earlier daemon had it. If this one cannot give it all that it had, that is the reason. */
    bool resumed;
    struct error replay_refusal;
    bool welcomed, has_copies;
    /* It is the daemon's own source of test traffic. It gets no spare NIC, and leaves no record. */
    bool is_gauge;
    /* Its connections that are closed but for sends which it takes for complete. */
    unsigned lingering;
    /* See heartbeat.h. */
    struct job_clock {
        bool has_spoken, suspended;
        /* When it was last seen suspended or waking, and the time that was left out before then. */
        uint64_t changed_at, left_out;
        uint64_t suspended_at;
    } clock;
    /* What its plugin last said, or NULL. */
    Ferry__Progress *progress;
    struct scratch progress_memory;
    /* See why/stall.h. */
    struct job_stall {
        bool reported;
        /* It waited all through the last sample, and nothing moved. */
        bool is_waiting;
        /* When a message was last seen to move, and the earliest time for another walk. */
        uint64_t moved_at, walk_at;
    } stall;
    /* The last walks that have come to it. */
    uint64_t walks[WALKS_REMEMBERED];
    unsigned walk_count;

    struct job_ctx *job_ctx;
    /* The NICs on which it has a domain and its regions are registered, and those that it needs. */
    uint64_t nics, wanted_nics;
    struct error nic_error;
    /* The node's NICs when it was welcomed. It uses none that came later. */
    unsigned nic_count;
    /* It has had NICs reach into a GPU's memory, which those in the mask have refused. */
    bool uses_gpu_direct, uses_data_direct;
    uint64_t refusing_nics;

    struct list devices, regions, listeners, connections;
    struct map region_ids, listener_ids, connection_ids;
    unsigned region_count;
    uint64_t pinned_bytes;
    struct region *staging;

    /* Why it is ending; empty while it runs. The plugin is told only if it was dismissed. */
    struct error end_reason;
    bool dismissed;
    /* Its connections have something to learn: it is ending, or its NICs have changed. */
    bool has_news;

    struct list in_woken;

    struct work_item item;
    struct completion completion;
    void (*work)(struct job *job);
    /* Not NULL while a step is under way. */
    void (*then)(struct job *job);
    /* The step's own state. */
    void *task;
};

struct job *job_new(struct node *node);
struct job *job_new_prober(struct node *node);
/* Has its connections closed and all that it holds freed, and then lists it as ended. */
void job_end(struct job *job, const char *why);
/* The same, for a process that has gone. */
void job_exited(struct job *job);
/* The same, for a job that broke the protocol and is still there to be told. */
void job_dismiss(struct job *job, enum error_code code, const char *why);
/* For control_turn: begins its next step, reads its next request, or retires and may free it. */
void job_run(struct job *job);
/* Dismisses a job whose mapped memory has gone (guard.h), if there is one. */
void jobs_check_memory(struct node *node);
void jobs_forget_ended(struct node *node);
void job_take_progress(struct job *job, const Ferry__Progress *progress);
/* With this rank in some communicator, or -1. */
struct process_name job_name(const struct job *job, int rank);

/* The history should hear of it. */
static inline void job_note_change(struct job *job)
{
    if (!job->is_gauge)
        list_ensure(&job->node->changed_jobs, &job->in_changed);
}

static inline void job_wake(struct job *job)
{
    list_ensure(&job->node->woken_jobs, &job->in_woken);
}

static inline void job_wake_connections(struct job *job)
{
    job->has_news = true;
    job_wake(job);
}

static inline struct event_subject job_subject(const struct job *job, enum error_code code)
{
    return (struct event_subject){
        .job = job->id, .pid = job->owner.pid, .whose = job->record.whose, .code = code};
}

static inline bool job_is_ending(const struct job *job)
{
    return job->end_reason.text[0];
}
