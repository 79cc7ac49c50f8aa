#include "daemon/control/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/control/connection.h"
#include "daemon/control/devices.h"
#include "daemon/control/events.h"
#include "daemon/control/regions.h"
#include "daemon/memory/guard.h"
#include "proto/version.h"

enum {
    ENDED_JOBS_KEPT = 256
};

static void set_busy(struct job *job, bool busy)
{
    job->busy = busy;
    if (job->client)
        job->node->platform->pause(job->client->channel, busy || job_is_ending(job));
}

static void finish_step(struct job *job)
{
    void (*then)(struct job *) = job->then;
    job->then = NULL;
    then(job);
    if (!job->then) {
        set_busy(job, false);
        job_advance(job);
    }
}

static void run_item(struct work_item *item)
{
    struct job *job = CONTAINER_OF(item, struct job, item);
    job->work(job);
}

static void finish_item(struct work_item *item)
{
    finish_step(CONTAINER_OF(item, struct job, item));
}

static void finish_commands(struct completion *completion)
{
    finish_step(CONTAINER_OF(completion, struct job, completion));
}

static void do_nothing(struct job *job)
{
    (void)job;
}

void job_offload(struct job *job, void (*work)(struct job *), void (*then)(struct job *))
{
    job->work = work;
    job->then = then;
    set_busy(job, true);
    job->node->platform->offload(job->node->platform, &job->item);
}

void job_await(struct job *job, void (*then)(struct job *))
{
    job->completion.failed = false;
    if (!job->completion.pending) {
        job_offload(job, do_nothing, then);
        return;
    }
    job->then = then;
    set_busy(job, true);
}

static struct job *job_new(struct node *node)
{
    struct job *job = NEW(struct job);
    job->node = node;
    job->job_ctx = job_ctx_new(node->engine);
    job->item = (struct work_item){run_item, finish_item};
    job->completion.done = finish_commands;
    return job;
}

struct job *job_new_prober(struct node *node)
{
    struct job *job = job_new(node);
    snprintf(job->record.identity.process, sizeof job->record.identity.process, "ferryd");
    return job;
}

static unsigned find_weight(const struct weight_list *list, const char *name)
{
    for (unsigned i = 0; i < list->count; i++)
        if (strcasecmp(list->entries[i].name, name) == 0)
            return list->entries[i].weight;
    return 0;
}

void job_apply_settings(struct job *job)
{
    const struct settings *settings = &job->node->settings;
    char uid[16];
    snprintf(uid, sizeof uid, "%u", job->owner.uid);
    unsigned weight = find_weight(&settings->shares.classes, job->job_class);
    weight = weight ? weight : find_weight(&settings->shares.users, job->record.identity.user);
    weight = weight ? weight : find_weight(&settings->shares.users, uid);
    job->job_ctx->weight = job->record.weight = weight ? weight : 1;
    job->job_ctx->max_message = (unsigned)settings->limits.message_size;
}

void job_heartbeat(struct job *job, bool at_once)
{
    uint64_t now = node_now(job->node);
    if (!job->heartbeat_at || job_is_ending(job) ||
        (!at_once && now - job->heartbeat_at < job->node->settings.peers.deadline / 5))
        return;
    Ferry__Pulse pulse = FERRY__PULSE__INIT;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    pulse.deadline_ms = node_deadline_ms(job->node);
    reply.kind_case = FERRY__REPLY__KIND_PULSE;
    reply.pulse = &pulse;
    local_client_reply(job->client, &reply, -1);
    job->heartbeat_at = now;
}

static void send_welcome(struct job *job)
{
    struct node *node = job->node;
    Ferry__NicKey keys[NICS_MAX];
    Ferry__OfferedNic nics[NICS_MAX], *list[NICS_MAX];
    unsigned count = 0;
    job->nic_count = node->nic_count;
    for (unsigned index = 0; index < node->nic_count; index++) {
        if (!node_offers_nic(node, index))
            continue;
        struct nic *nic = &node->nics[index];
        unsigned i = count++;
        keys[i] = nic_key(&nic->info);
        ferry__offered_nic__init(list[i] = &nics[i]);
        nics[i].key = &keys[i];
        nics[i].name = nic->info.name;
        nics[i].speed_mbps = nic->info.speed_mbps;
        nics[i].pci_path = nic->info.card_path;
        nics[i].order = nic_order(nic);
        nics[i].gpu_way = nic->gpu_way;
        if (nic->gpu_way == FERRY__GPU_WAY__GPU_WAY_DMABUF)
            nics[i].data_direct_path = nic->fabric->traits.data_direct_path;
    }
    Ferry__Welcome welcome = FERRY__WELCOME__INIT;
    welcome.version = job->version;
    welcome.incarnation = node->incarnation;
    welcome.ip = (ProtobufCBinaryData){sizeof node->address.ip, node->address.ip.bytes};
    welcome.port = node->address.port;
    welcome.fabric = node->nics[0].info.kind;
    welcome.n_nics = count;
    welcome.nics = list;
    welcome.deadline_ms = node_deadline_ms(node);
    struct error warning = {0};
    if (node->discovery->tcp_fallback.text[0])
        error_set(&warning, ERROR_SYSTEM, TCP_FALLBACK_WARNING, node->discovery->tcp_fallback.text);
    else if (node->awaits_gpu_trial)
        error_set(&warning, ERROR_SYSTEM,
                  "this job goes without GPUDirect, which ferryd is still trying out");
    welcome.warning = warning.text;

    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_WELCOME;
    reply.welcome = &welcome;
    local_client_reply(job->client, &reply, node->pidfd);
    job->heartbeat_at = node_now(node);
}

static void read_identity(struct job *job)
{
    identity_read(job->task, job->owner.pid, job->owner.uid);
}

static void welcome(struct job *job)
{
    job->record.identity = *(struct identity *)job->task;
    free(job->task);
    job_apply_settings(job);
    if (!job_is_ending(job))
        send_welcome(job);
}

bool job_start(struct local_client *client, const Ferry__Hello *hello, struct error *why)
{
    struct node *node = client->node;
    uint32_t version = version_agree(CLIENT_VERSION_OLDEST, CLIENT_VERSION, hello->oldest_version,
                                     hello->newest_version);
    if (!version)
        return failed(why, ERROR_VERSION,
                      "the plugin (%.32s) speaks protocol versions %u to %u, but ferryd %s speaks "
                      "%d to %d; upgrade the older of the two",
                      hello->release, hello->oldest_version, hello->newest_version, FERRY_VERSION,
                      CLIENT_VERSION_OLDEST, CLIENT_VERSION);
    if (node->draining && !hello->resuming)
        return failed(why, ERROR_JOB_REFUSED,
                      "this node is draining and takes no new jobs; `ferryctl undrain` ends that");
    if (!node->nic_count)
        return failed(why, ERROR_NIC, "this node has no usable NIC; `ferryctl nics` says why");

    struct job *job = client->job = job_new(node);
    job->id = ++node->last_job_id;
    job->client = client;
    job->version = version;
    job->owner =
        (struct memory_owner){.pid = client->pid, .uid = client->uid, .pidfd = client->pidfd};
    job->record.started_unix_ms = unix_time_ms();
    snprintf(job->record.tag, sizeof job->record.tag, "%s", hello->tag);
    snprintf(job->record.release, sizeof job->record.release, "%s", hello->release);
    snprintf(job->job_class, sizeof job->job_class, "%s", hello->job_class);
    list_append(&node->jobs, &job->in_node);
    job->task = NEW(struct identity);
    job_offload(job, read_identity, welcome);
    return true;
}

void job_answer(struct job *job, uint32_t id, bool gone, enum failure failure, const char *error)
{
    if (job_is_ending(job))
        return;
    Ferry__Outcome outcome = FERRY__OUTCOME__INIT;
    outcome.id = id;
    outcome.gone = gone;
    if (error && failure == FAILURE_NONE) {
        outcome.use_shadow = true;
    } else if (error) {
        outcome.failure = failure;
        error_set(&job->record.last_error, ERROR_SYSTEM, "%s", error);
    }
    outcome.error = (char *)(error ? error : "");
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_OUTCOME;
    reply.outcome = &outcome;
    local_client_reply(job->client, &reply, -1);
}

void job_receive(struct job *job, struct frame *frame)
{
    const Ferry__Request *request = (const Ferry__Request *)frame->message;
    switch (request->kind_case) {
    case FERRY__REQUEST__KIND_DEVICE:
        devices_add(job, request->device, frame);
        break;
    case FERRY__REQUEST__KIND_REGION:
        regions_add(job, request->region, frame);
        break;
    case FERRY__REQUEST__KIND_RELEASE:
        regions_release(job, request->release->id);
        break;
    case FERRY__REQUEST__KIND_END:
        connection_request(job, request->end);
        break;
    default:
        job_dismiss(job, "the plugin sent a request that ferryd " FERRY_VERSION " does not know");
    }
}

static void forget_oldest_ended(struct node *node)
{
    free(LIST_POP(&node->ended_jobs, struct job, in_node));
    node->ended_job_count--;
}

void jobs_forget_ended(struct node *node)
{
    while (node->ended_job_count)
        forget_oldest_ended(node);
}

static void retire(struct job *job)
{
    struct node *node = job->node;
    job_ctx_free(job->job_ctx);
    job->job_ctx = NULL;
    if (job == node->prober) {
        node->prober = NULL;
        free(job);
        return;
    }
    local_client_free(job->client, job->dismissed ? job->end_reason.text : NULL);
    job->client = NULL;
    job->record.ended_unix_ms = unix_time_ms();
    traffic_add(&node->totals.traffic, &job->record.traffic);
    node->totals.cache_hits += job->record.cache_hits;
    list_remove(&job->in_node);
    list_append(&node->ended_jobs, &job->in_node);
    if (++node->ended_job_count > ENDED_JOBS_KEPT)
        forget_oldest_ended(node);
}

void job_advance(struct job *job)
{
    if (job->busy)
        return;
    if (!job_is_ending(job)) {
        if (job->wanted_nics & ~job->nics)
            regions_extend(job);
    } else if (!list_is_empty(&job->connections)) {
        return;
    } else if (!list_is_empty(&job->devices)) {
        devices_remove_all(job);
    } else if (!list_is_empty(&job->regions) || job->nics) {
        regions_release_all(job);
    } else {
        retire(job);
    }
}

void job_end(struct job *job, const char *why)
{
    if (job_is_ending(job))
        return;
    bool was_busy = job->busy;
    error_set(&job->end_reason, ERROR_SYSTEM, "%s", why);
    /* So that the last connection to go does not free the job under this loop. */
    set_busy(job, true);
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        connection_close(connection, why);
    set_busy(job, was_busy);
    job_advance(job);
}

void job_dismiss(struct job *job, const char *why)
{
    if (job_is_ending(job))
        return;
    job->dismissed = true;
    error_set(&job->record.last_error, ERROR_SYSTEM, "%s", why);
    events_add(job->node, EVENT_ERROR, &(struct event_subject){.job = job}, "%s", why);
    job_end(job, why);
}

static struct job *job_mapped_at(struct node *node, const void *address)
{
    LIST_EACH (struct job, job, &node->jobs, in_node)
        LIST_EACH (struct region, region, &job->regions, in_client)
            if (region->mechanism == MECHANISM_HOST_MAPPED &&
                (uintptr_t)address - (uintptr_t)region->mapping < region->mapping_length)
                return job;
    return NULL;
}

void jobs_check_memory(struct node *node)
{
    const void *address = guard_take_loss();
    struct job *job = address ? job_mapped_at(node, address) : NULL;
    if (job)
        job_dismiss(job, "it shrank memory that it had registered");
}
