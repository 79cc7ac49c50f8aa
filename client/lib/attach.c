#include "client/lib/attach.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "proto/paths.h"
#include "proto/version.h"

int ms_until(uint64_t time)
{
    uint64_t now = clock_now_ms();
    return time <= now ? 0 : time - now > INT_MAX ? INT_MAX : (int)(time - now);
}

void detach(struct attachment *attachment)
{
    frame_reader_clear(&attachment->reader);
    frame_writer_clear(&attachment->writer);
    if (attachment->socket >= 0)
        close(attachment->socket);
    if (attachment->pidfd >= 0)
        close(attachment->pidfd);
    attachment->socket = attachment->pidfd = -1;
}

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

static bool say_hello(struct attachment *attachment, const struct attach_options *options,
                      bool resuming)
{
    Ferry__Hello hello = FERRY__HELLO__INIT;
    hello.oldest_version = CLIENT_VERSION_OLDEST;
    hello.newest_version = PLUGIN_VERSION;
    hello.release = (char *)FERRY_VERSION;
    hello.resuming = resuming;
    hello.tag = (char *)options->tag;
    hello.job_class = (char *)options->job_class;
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_HELLO;
    request.hello = &hello;
    return frame_queue(&attachment->writer, &request.base, NULL, 0) &&
           frame_flush(&attachment->writer, attachment->socket);
}

static bool read_welcome(const Ferry__Welcome *welcome, struct daemon_info *daemon)
{
    if (welcome->ip.len != sizeof daemon->ip || !welcome->n_nics || !welcome->deadline_ms)
        return false;
    *daemon = (struct daemon_info){.incarnation = welcome->incarnation,
                                   .port = (uint16_t)welcome->port,
                                   .fabric = (uint16_t)welcome->fabric,
                                   .deadline_ms = welcome->deadline_ms};
    memcpy(daemon->ip, welcome->ip.data, sizeof daemon->ip);
    snprintf(daemon->warning, sizeof daemon->warning, "%s", welcome->warning);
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

static enum attach_result await_welcome(struct attachment *attachment, const char *dir,
                                        uint64_t until, struct daemon_info *daemon,
                                        struct error *error)
{
    struct pollfd readable = {.fd = attachment->socket, .events = POLLIN};
    enum frame_status status;
    while ((status = frame_read(&attachment->reader, attachment->socket)) == FRAME_AGAIN &&
           ms_until(until))
        poll(&readable, 1, ms_until(until));
    if (status == FRAME_AGAIN || status == FRAME_CLOSED) {
        error_set(error, ERROR_DAEMON_SILENT,
                  "ferryd at %s/" CLIENT_SOCKET " does not answer; check it with `ferryctl status`",
                  dir);
        return ATTACH_ABSENT;
    }
    const Ferry__Reply *reply = (const Ferry__Reply *)attachment->reader.frame.message;
    const Ferry__Welcome *welcome =
        reply && reply->kind_case == FERRY__REPLY__KIND_WELCOME ? reply->welcome : NULL;
    if (reply && reply->kind_case == FERRY__REPLY__KIND_ERROR) {
        error_set(error, ERROR_JOB_REFUSED, "ferryd refused this job: %s", reply->error);
    } else if (welcome &&
               (welcome->version < CLIENT_VERSION_OLDEST || welcome->version > PLUGIN_VERSION)) {
        error_set(error, ERROR_VERSION,
                  "ferryd chose protocol version %u, but this plugin (" FERRY_VERSION
                  ") speaks %d to %d; upgrade the older of the two",
                  welcome->version, CLIENT_VERSION_OLDEST, PLUGIN_VERSION);
    } else if (!welcome || !read_welcome(welcome, daemon)) {
        error_set(error, ERROR_NO_DAEMON, "what listens at %s/" CLIENT_SOCKET " is not ferryd",
                  dir);
    } else {
        attachment->pidfd = frame_take_fd(&attachment->reader.frame, 0);
        return ATTACHED;
    }
    return ATTACH_REFUSED;
}

enum attach_result attach(struct attachment *attachment, const struct attach_options *options,
                          bool resuming, uint64_t until, struct daemon_info *daemon,
                          struct error *error)
{
    int socket = frame_connect(options->runtime_dir, CLIENT_SOCKET);
    if (socket < 0)
        return explain_absence(options->runtime_dir, -socket, error);
    *attachment = (struct attachment){
        .socket = socket,
        .pidfd = -1,
        .reader = {.type = &ferry__reply__descriptor, .max_length = FRAME_MAX_REPLY}};
    /* If this fails, the daemon may still have left its reason to be read. */
    say_hello(attachment, options, resuming);
    enum attach_result result =
        await_welcome(attachment, options->runtime_dir, until, daemon, error);
    if (result != ATTACHED)
        detach(attachment);
    return result;
}
