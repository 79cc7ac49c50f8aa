/* A process whose plugin has attached, and all that the daemon holds for it.
 *
 * Its requests are served in order. One that has to wait makes the job busy, and nothing more is
 * read from it until that is over. So a slow registration holds up only its own job. */
#pragma once

#include "daemon/control/identity.h"
#include "daemon/control/local_client.h"

/* One or more NICs that NCCL sees as one, with the arena of its connections' rings. */
struct device {
    uint32_t id;
    unsigned nic_count, nics[RAILS_MAX];
    struct doorbell_watch doorbell;
    /* Connections, by their rings' addresses. */
    struct map rings;
    struct list in_job;
};

/* What outlives a job, for operators. */
struct job_record {
    struct identity identity;
    char tag[64], release[32];
    uint64_t started_unix_ms, ended_unix_ms;
    /* Of the connections and devices that are gone. */
    struct traffic traffic;
    uint64_t cache_hits;
    uint64_t mechanisms[MECHANISMS_COUNTED];
    unsigned weight;
    struct error last_error;
};

struct job {
    struct list in_node;
    struct node *node;
    uint64_t id;
    struct local_client *client;
    struct memory_owner owner;
    struct job_record record;
    char job_class[64];
    uint32_t version;
    enum write_order order;
    uint64_t heartbeat_at;

    struct job_ctx *job_ctx;
    /* The NICs on which it has a domain and its regions are registered, and those that it needs. */
    uint64_t nics, wanted_nics;
    struct error nic_error;
    /* The node's NICs when it was welcomed. It uses none that came later. */
    unsigned nic_count;
    /* It has had NICs reach into a GPU's memory, which those in the mask have refused. */
    bool uses_gpu_direct, uses_data_direct;
    uint64_t refusing_nics;

    struct list devices, regions, connections;
    struct map region_ids, connection_ids;
    unsigned region_count;
    uint64_t pinned_bytes;
    struct region *staging;

    /* Why it is ending; empty while it runs. The plugin is told only if it was dismissed. */
    struct error end_reason;
    bool dismissed;

    bool busy;
    struct work_item item;
    struct completion completion;
    void (*work)(struct job *job);
    void (*then)(struct job *job);
    /* The step's own state. */
    void *task;
};

bool job_start(struct local_client *client, const Ferry__Hello *hello, struct error *why);
struct job *job_new_prober(struct node *node);
void job_receive(struct job *job, struct frame *frame);
/* Fails its connections, frees all that it holds, and then lists it as ended. */
void job_end(struct job *job, const char *why);
/* The same, for a job that broke the protocol and is still there to be told. */
void job_dismiss(struct job *job, const char *why);
/* Takes the next step, if it has one and is not busy. It may free the job. */
void job_advance(struct job *job);
void job_apply_settings(struct job *job);
void job_heartbeat(struct job *job, bool at_once);
/* Dismisses a job whose mapped memory has gone (guard.h), if there is one. */
void jobs_check_memory(struct node *node);
void jobs_forget_ended(struct node *node);

/* Steps. Each makes the job busy until `then` has run and has begun no further step. */
void job_offload(struct job *job, void (*work)(struct job *), void (*then)(struct job *));
/* Waits for job->calls. */
void job_await(struct job *job, void (*then)(struct job *));

/* Answers a request. `error` is NULL for success; with FAILURE_NONE it asks for a shadow. */
void job_answer(struct job *job, uint32_t id, bool gone, enum failure failure, const char *error);

static inline bool job_is_ending(const struct job *job)
{
    return job->end_reason.text[0];
}
