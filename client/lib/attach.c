#include "client/lib/attach.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/job_defaults.h"
#include "proto/paths.h"
#include "proto/version.h"

static enum attach_result explain_absence(const char *dir, int number, struct error *error)
{
    if (number == ENOENT || number == ENOTDIR)
        error_set(error, ERROR_NO_DAEMON,
                  "there is no ferryd socket at %s/" CLIENT_SOCKET
                  "; start ferryd, mount that directory into the container, or set "
                  "FERRY_RUNTIME_DIR",
                  dir);
    else if (number == ECONNREFUSED)
        error_set(error, ERROR_NO_DAEMON,
                  "the socket %s/" CLIENT_SOCKET
                  " is stale: ferryd is not running; start it (systemctl start ferryd)",
                  dir);
    else
        error_set(error, ERROR_NO_DAEMON,
                  "cannot connect to ferryd at %s/" CLIENT_SOCKET
                  ": %s; `ferryctl doctor` may help",
                  dir, strerror(number));
    return number == EACCES || number == EPERM ? ATTACH_REFUSED : ATTACH_ABSENT;
}

enum attach_result attach_begin(struct client_platform *platform,
                                const struct attach_options *options, bool resuming,
                                struct error *error)
{
    int number = platform->connect(platform);
    if (number)
        return explain_absence(options->runtime_dir, number, error);
    Ferry__Hello hello = FERRY__HELLO__INIT;
    hello.oldest_version = CLIENT_VERSION_OLDEST;
    hello.newest_version = CLIENT_VERSION;
    hello.release = (char *)FERRY_VERSION;
    hello.resuming = resuming;
    hello.tag = (char *)options->tag;
    hello.job_class = (char *)options->job_class;
    hello.traffic_class = (char *)options->traffic_class;
    hello.service_level = (char *)options->service_level;
    hello.nics = (char *)options->nics;
    Ferry__Launch launch = FERRY__LAUNCH__INIT;
    launch.rank = options->launch.rank;
    launch.name = (char *)options->launch.name;
    launch.slurm_job = (char *)options->launch.slurm_job;
    launch.pod = (char *)options->launch.pod;
    hello.launch = &launch;
    hello.key = options->key;
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_HELLO;
    request.hello = &hello;
    /* If this fails, the daemon may still have left its reason to be read. */
    platform->send(platform, &request, NULL, 0);
    return ATTACH_WAITING;
}

static void read_platform(const Ferry__Platform *platform, struct daemon_info *daemon)
{
    char *at = daemon->defaults, *end = at + sizeof daemon->defaults - 1;
    daemon->latency_us = platform->latency_us;
    for (size_t i = 0; i < platform->n_variables; i++) {
        const Ferry__JobDefault *variable = platform->variables[i];
        int length = snprintf(at, (size_t)(end - at), "%s=%s", variable->name, variable->value);
        if (length < end - at - 1 && platform_is_assignment(at))
            at += length + 1;
        *at = '\0';
    }
}

static bool read_welcome(const Ferry__Welcome *welcome, struct daemon_info *daemon)
{
    if (welcome->ip.len != sizeof daemon->ip || !welcome->n_nics || !welcome->deadline_ms)
        return false;
    *daemon = (struct daemon_info){.incarnation = welcome->incarnation,
                                   .port = (uint16_t)welcome->port,
                                   .fabric = (uint16_t)welcome->fabric,
                                   .version = welcome->version,
                                   .deadline_ms = welcome->deadline_ms,
                                   .honours_traffic_class = welcome->honours_traffic_class,
                                   .honours_service_level = welcome->honours_service_level,
                                   .honours_nics = welcome->honours_nics};
    memcpy(daemon->ip, welcome->ip.data, sizeof daemon->ip);
    snprintf(daemon->warning, sizeof daemon->warning, "%s", welcome->warning);
    if (welcome->platform)
        read_platform(welcome->platform, daemon);
    for (size_t i = 0; i < welcome->n_nics && i < NICS_OFFERED_MAX; i++) {
        const Ferry__OfferedNic *offered = welcome->nics[i];
        struct offered_nic *nic = &daemon->nics[daemon->nic_count++];
        if (!offered->key)
            return false;
        *nic = (struct offered_nic){.guid = offered->key->guid,
                                    .port = offered->key->port,
                                    .speed_mbps = offered->speed_mbps,
                                    .order = offered->order};
        /* A way that a later daemon adds is one that this plugin cannot take. */
        if (offered->gpu_way <= FERRY__GPU_WAY__GPU_WAY_STAGED)
            nic->gpu_way = offered->gpu_way;
        snprintf(nic->name, sizeof nic->name, "%s", offered->name);
        nic->data_direct = *offered->data_direct_path;
        snprintf(nic->pci_path, sizeof nic->pci_path, "%s",
                 nic->data_direct ? offered->data_direct_path : offered->pci_path);
    }
    return true;
}

enum attach_result attach_continue(struct client_platform *platform,
                                   const struct attach_options *options, struct daemon_info *daemon,
                                   struct error *error)
{
    const char *dir = options->runtime_dir;
    const Ferry__Reply *reply = NULL;
    enum frame_status status = platform->receive(platform, &reply);
    if (status == FRAME_AGAIN || status == FRAME_CLOSED) {
        error_set(error, ERROR_DAEMON_SILENT,
                  "ferryd at %s/" CLIENT_SOCKET " does not answer; check it with `ferryctl status`",
                  dir);
        if (status == FRAME_AGAIN)
            return ATTACH_WAITING;
        platform->hang_up(platform);
        return ATTACH_ABSENT;
    }
    const Ferry__Welcome *welcome =
        reply && reply->kind_case == FERRY__REPLY__KIND_WELCOME ? reply->welcome : NULL;
    if (reply && reply->kind_case == FERRY__REPLY__KIND_ERROR) {
        error_set(error, ERROR_JOB_REFUSED, "ferryd refused this job: %s", reply->error);
    } else if (welcome &&
               (welcome->version < CLIENT_VERSION_OLDEST || welcome->version > CLIENT_VERSION)) {
        error_set(error, ERROR_VERSION,
                  "ferryd chose protocol version %u, but this plugin (" FERRY_VERSION
                  ") speaks %d to %d; upgrade the older of the two",
                  welcome->version, CLIENT_VERSION_OLDEST, CLIENT_VERSION);
    } else if (!welcome || !read_welcome(welcome, daemon)) {
        error_set(error, ERROR_NO_DAEMON, "what listens at %s/" CLIENT_SOCKET " is not ferryd",
                  dir);
    } else {
        return ATTACHED;
    }
    platform->hang_up(platform);
    return ATTACH_REFUSED;
}
