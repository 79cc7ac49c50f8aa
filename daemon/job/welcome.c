#include "daemon/job/welcome.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/job/share.h"
#include "daemon/job/variables.h"
#include "daemon/node/job_defaults.h"
#include "proto/version.h"

static void gather_warnings(const struct job *job, struct error *warning)
{
    const struct node *node = job->node;
    struct error of_class;
    if (node->discovery->tcp_fallback.text[0])
        error_set(warning, ERROR_SYSTEM, TCP_FALLBACK_WARNING, node->discovery->tcp_fallback.text);
    else if (node->awaits_gpu_trial)
        error_set(warning, ERROR_SYSTEM,
                  "this job goes without GPUDirect, which ferryd is still trying out");
    if (share_explain_class(job, &of_class))
        error_reword(warning, "%s%s%s", of_class.text, *warning->text ? "; and " : "",
                     warning->text);
}

/* A job that resumes has its devices already, but takes a Welcome with no NIC for an error. */
static bool is_offered(const struct job *job, unsigned nic)
{
    return node_offers_nic(job->node, nic) &&
           (job->resumed || !(job->variables.unwanted_nics >> nic & 1));
}

static void send_welcome(struct job *job)
{
    struct node *node = job->node;
    Ferry__NicKey keys[NICS_MAX];
    Ferry__OfferedNic nics[NICS_MAX], *list[NICS_MAX];
    unsigned count = 0;
    job->nic_count = node->nic_count;
    for (unsigned index = 0; index < node->nic_count; index++) {
        if (!is_offered(job, index))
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
    gather_warnings(job, &warning);
    welcome.warning = warning.text;
    welcome.honours_traffic_class = !!(job->variables.honoured & JOB_SETS_TRAFFIC_CLASS);
    welcome.honours_service_level = !!(job->variables.honoured & JOB_SETS_SERVICE_LEVEL);
    welcome.honours_nics = !!(job->variables.honoured & JOB_SETS_NICS);
    struct job_defaults defaults;
    welcome.platform = job_defaults_describe(&defaults, node);

    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_WELCOME;
    reply.welcome = &welcome;
    local_client_reply(job->client, &reply, node->pidfd);
    job->welcomed = true;
}

static void say_whose(struct job_record *record)
{
    const char *slurm_job = job_record_slurm_job(record);
    snprintf(record->whose, sizeof record->whose, ", user %s%s%s%s%.23s%s%s", record->identity.user,
             *record->tag ? ", tag " : "", record->tag, *slurm_job ? ", Slurm job " : "", slurm_job,
             *record->pod ? ", pod " : "", record->pod);
}

static void welcome(struct job *job)
{
    say_whose(&job->record);
    job_note_change(job);
    if (!job_is_ending(job))
        send_welcome(job);
}

static void take_launch(struct job_record *record, const Ferry__Launch *launch)
{
    record->world_rank = launch ? launch->rank : -1;
    if (!launch)
        return;
    snprintf(record->launch, sizeof record->launch, "%s", launch->name);
    snprintf(record->slurm_job, sizeof record->slurm_job, "%s", launch->slurm_job);
    snprintf(record->pod, sizeof record->pod, "%s", launch->pod);
}

static bool continue_earlier(struct job *job)
{
    LIST_EACH (struct earlier_job, earlier, &job->node->earlier_jobs, in_node) {
        const Ferry__Job *was = earlier->message;
        if (earlier->plugin_key != job->plugin_key || was->uid != job->owner.uid ||
            was->pid != (uint32_t)job->owner.pid)
            continue;
        job->id = was->id;
        job->key = earlier->key;
        job_record_restore(&job->record, was);
        earlier_job_free(earlier);
        return true;
    }
    return false;
}

/* Reports go through the running jobs in the order of their ids. */
static void enlist(struct job *job)
{
    struct list *jobs = &job->node->jobs, *before = jobs;
    while (!list_is_empty(jobs) && before->previous != jobs &&
           CONTAINER_OF(before->previous, struct job, in_node)->id > job->id)
        before = before->previous;
    list_append(before, &job->in_node);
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
    bool is_gauge = client->pid && client->pid == node->gauge_pid;
    if (node->drain.on && !hello->resuming && !is_gauge)
        return failed(
            why, ERROR_JOB_REFUSED,
            "this node is draining and takes no new jobs%s%s; `ferryctl undrain` ends that",
            *node->drain.reason ? ": " : "", node->drain.reason);
    if (!node->nic_count)
        return failed(why, ERROR_NIC, "this node has no usable NIC; `ferryctl nics` says why");
    struct job_variables variables;
    if (!job_variables_read(&variables, node, hello, why))
        return false;

    struct job *job = client->job = job_new(node);
    job->variables = variables;
    job->client = client;
    job->version = version;
    job->resumed = hello->resuming;
    job->is_gauge = is_gauge;
    job->owner =
        (struct memory_owner){.pid = client->pid, .uid = client->uid, .pidfd = client->pidfd};
    job->record.started_unix_ms = unix_time_ms();
    snprintf(job->record.tag, sizeof job->record.tag, "%s", hello->tag);
    snprintf(job->record.release, sizeof job->record.release, "%s", hello->release);
    snprintf(job->job_class, sizeof job->job_class, "%s", hello->job_class);
    take_launch(&job->record, hello->launch);
    job->plugin_key = hello->key;
    job->stall.moved_at = node_now(node);
    if (!job->resumed || !continue_earlier(job)) {
        job->id = ++node->last_job_id;
        job->key = node_random(node);
    }
    enlist(job);
    share_review(job, welcome);
    return true;
}
