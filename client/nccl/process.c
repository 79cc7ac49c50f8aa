#include "client/nccl/process.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/nccl/protocols.h"
#include "common/clock.h"
#include "common/duration.h"
#include "proto/paths.h"

enum {
    DEFAULT_TIMEOUT_MS = 5000
};

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t report_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(net_logger) nccl_logger;
static _Atomic(struct client *) client;
static struct error absence = {ERROR_USAGE, "the plugin has not been initialised"};

static void log_to_nccl(int level, const char *text)
{
    net_logger logger = nccl_logger;
    if (logger)
        logger(level,
               level == NET_LOG_WARN ? NET_SUBSYSTEM_ALL : NET_SUBSYSTEM_INIT | NET_SUBSYSTEM_NET,
               "ferry", 0, "NET/ferry : %s", text);
}

/* NCCL's logger prints nothing unless NCCL_DEBUG is set, so warnings go to stderr too. */
static void warn(const char *text)
{
    static char last[sizeof absence.text];
    pthread_mutex_lock(&report_lock);
    if (strcmp(last, text) != 0)
        fprintf(stderr, "ferry: %s\n", text);
    snprintf(last, sizeof last, "%s", text);
    pthread_mutex_unlock(&report_lock);
    log_to_nccl(NET_LOG_WARN, text);
}

enum net_result process_report(const struct error *error)
{
    warn(error->text);
    enum failure failure = error_failure(error->code);
    return failure == FAILURE_USAGE    ? NET_INVALID_USAGE
           : failure == FAILURE_REMOTE ? NET_REMOTE_ERROR
                                       : NET_SYSTEM_ERROR;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

static uint64_t timeout_ms(void)
{
    const char *text = variable("FERRY_TIMEOUT");
    uint64_t time;
    if (seconds_parse(text, &time))
        return time / MILLISECOND;
    if (*text)
        warn("FERRY_TIMEOUT is not a time such as 30, 500ms or 2min, so the default applies");
    return DEFAULT_TIMEOUT_MS;
}

static bool allows_fallback(void)
{
    const char *value = variable("FERRY_FALLBACK");
    return strcmp(value, "1") == 0 || strcasecmp(value, "yes") == 0 ||
           strcasecmp(value, "true") == 0;
}

static void limit_protocols(struct client *attached)
{
    enum write_order weakest = ORDER_LL128;
    bool gpu_direct = false;
    for (unsigned i = 0; i < client_device_count(attached); i++) {
        const struct device_info *device = client_device(attached, i);
        weakest = device->order < weakest ? device->order : weakest;
        gpu_direct |= device->gpu_way != FERRY__GPU_WAY__GPU_WAY_NONE;
    }
    struct protocol_choice choice = choose_protocols(getenv("NCCL_PROTO"), weakest, gpu_direct);
    if (choice.set_to) {
        char text[96];
        setenv("NCCL_PROTO", choice.set_to, 1);
        snprintf(text, sizeof text, "set NCCL_PROTO=%s, which this node's NICs need",
                 choice.set_to);
        log_to_nccl(NET_LOG_INFO, text);
    }
    client_set_order(attached, choice.order);
}

/* A job that was moved over with these would otherwise run on other NICs, or in a lossy class. */
static void warn_of_ignored_variables(void)
{
    static const char *const settings[][2] = {
        {"NCCL_IB_HCA", "nics.include"},
        {"NCCL_IB_TC", "nics.traffic_class"},
        {"NCCL_IB_SL", "nics.service_level"},
        {"NCCL_IB_PKEY", "nics.pkey"},
        {"NCCL_IB_QPS_PER_CONNECTION", "nics.queue_pairs"},
        {"NCCL_IB_ADAPTIVE_ROUTING", "nics.adaptive_routing"},
    };
    struct error note;
    if (*variable("NCCL_IB_GID_INDEX"))
        warn("NCCL_IB_GID_INDEX is ignored: ferryd chooses GIDs (see `ferryctl explain gid`)");
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        error_set(&note, ERROR_NONE, "%s is ignored: the node's setting is %s, in ferryd.conf",
                  settings[i][0], settings[i][1]);
        if (*variable(settings[i][0]))
            warn(note.text);
    }
}

static void introduce(struct client *attached)
{
    struct error note;
    for (unsigned i = 0; i < client_device_count(attached); i++) {
        const struct device_info *device = client_device(attached, i);
        error_set(&note, ERROR_NONE, "version " FERRY_VERSION ", device %u: %s, %u Mbit/s%s", i,
                  device->name, device->speed_mbps, device->gpu_way ? ", takes GPU memory" : "");
        log_to_nccl(NET_LOG_INFO, note.text);
    }
    error_set(&note, ERROR_NONE, "%s", client_warning(attached));
    if (*note.text)
        warn(note.text);
    warn_of_ignored_variables();
    if (!*variable("NCCL_NET"))
        warn("NCCL_NET is not set; set NCCL_NET=ferry so that no rank can fall back in silence");
}

/* The child has no monitor thread, and must not keep its parent's job alive. */
static void after_fork(void)
{
    if (client)
        client_disown(client);
    client = NULL;
    init_lock = report_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}

static bool attach_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct attach_options options;
    struct error why;
    pthread_once(&once, watch_forks);
    snprintf(options.runtime_dir, sizeof options.runtime_dir, "%s", runtime_dir_from_environment());
    snprintf(options.tag, sizeof options.tag, "%s", variable("FERRY_TAG"));
    snprintf(options.job_class, sizeof options.job_class, "%s", variable("FERRY_CLASS"));
    /* The job may change directory before the daemon restarts. */
    char *absolute = realpath(options.runtime_dir, NULL);
    if (absolute && *options.runtime_dir != '/')
        snprintf(options.runtime_dir, sizeof options.runtime_dir, "%s", absolute);
    free(absolute);

    struct client *attached = client_open(&options, timeout_ms(), &why);
    if (!attached) {
        pthread_mutex_lock(&report_lock);
        absence = why;
        pthread_mutex_unlock(&report_lock);
        warn(why.text);
        return false;
    }
    introduce(attached);
    client = attached;
    return true;
}

enum net_result process_init(net_logger logger)
{
    nccl_logger = logger;
    pthread_mutex_lock(&init_lock);
    bool attached = client || attach_process();
    if (attached)
        limit_protocols(client);
    pthread_mutex_unlock(&init_lock);
    return attached || !allows_fallback() ? NET_SUCCESS : NET_SYSTEM_ERROR;
}

struct client *process_client(struct error *why)
{
    struct client *attached = client;
    if (!attached) {
        pthread_mutex_lock(&report_lock);
        *why = absence;
        pthread_mutex_unlock(&report_lock);
    }
    return attached;
}
