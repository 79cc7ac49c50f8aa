#include "client/nccl/process.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/nccl/defaults.h"
#include "client/nccl/launch.h"
#include "client/nccl/protocols.h"
#include "client/nccl/variables.h"
#include "common/clock.h"
#include "common/duration.h"
#include "common/yes_no.h"
#include "proto/paths.h"

#define GIN_KERNELS "NCCL_SYM_GIN_KERNELS_ENABLE"

enum {
    DEFAULT_TIMEOUT_MS = 5000
};

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t report_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(net_logger) nccl_logger;
static _Atomic(struct client *) client;
static struct error absence = {ERROR_USAGE, "the plugin has not been initialised"};
static unsigned generation;
/* The client whose lock is held across a fork. */
static _Thread_local struct client *forking;
/* An init has waited for a daemon in vain. */
static bool has_waited;
static atomic_int communicators;
/* Since the last init, NCCL has asked nothing; it has no other communicator; it has been told of
 * the placeholder, and of nothing else. */
static atomic_bool is_unasked, is_alone, has_counted_placeholder;

static void log_to_nccl(int level, const char *text)
{
    net_logger logger = nccl_logger;
    if (logger)
        logger(level,
               level == NET_LOG_WARN ? NET_SUBSYSTEM_ALL : NET_SUBSYSTEM_INIT | NET_SUBSYSTEM_NET,
               "ferry", 0, "NET/ferry : %s", text);
}

/* NCCL's logger prints nothing unless NCCL_DEBUG is set, so warnings go to stderr too. */
void process_warn(const char *text)
{
    static char last[sizeof absence.text];
    pthread_mutex_lock(&report_lock);
    if (strcmp(last, text) != 0)
        fprintf(stderr, "ferry: %s\n", text);
    snprintf(last, sizeof last, "%s", text);
    pthread_mutex_unlock(&report_lock);
    log_to_nccl(NET_LOG_WARN, text);
}

/* Past stdio and NCCL's logger, whose locks a hung job may hold. */
static void notify(const char *text)
{
    struct pollfd log = {STDERR_FILENO, POLLOUT, 0};
    if (poll(&log, 1, 0) > 0 && log.revents == POLLOUT)
        dprintf(STDERR_FILENO, "ferry: %s\n", text);
}

enum net_result process_report(const struct error *error)
{
    process_warn(error->text);
    enum failure failure = error_failure(error->code);
    return failure == FAILURE_USAGE    ? NET_INVALID_USAGE
           : failure == FAILURE_REMOTE ? NET_REMOTE_ERROR
                                       : NET_SYSTEM_ERROR;
}

enum net_result process_misuse(const char *what)
{
    process_warn(what);
    return NET_INVALID_ARGUMENT;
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
        process_warn(
            "FERRY_TIMEOUT is not a time such as 30, 500ms or 2min, so the default applies");
    return DEFAULT_TIMEOUT_MS;
}

bool process_wants_one_sided(void)
{
    const char *value = variable("FERRY_ONE_SIDED");
    bool is_off = says_no(value);
    if (*value && !is_off && !says_yes(value))
        process_warn("FERRY_ONE_SIDED is neither 0 nor 1, so one-sided traffic stays on");
    return !is_off;
}

/* NCCL's send and receive take LL wherever it has a buffer, whatever NCCL_PROTO says. */
static const char *why_sends_use_ll(void)
{
    if (nccl_variable_equals("NCCL_NET_SHARED_BUFFERS", 0))
        return "NCCL_NET_SHARED_BUFFERS=0";
    return nccl_variable_equals("NCCL_ALLOC_P2P_NET_LL_BUFFERS", 1)
               ? "NCCL_ALLOC_P2P_NET_LL_BUFFERS=1"
               : NULL;
}

/* Returns the most demanding protocol that NCCL may then choose. */
static enum write_order set_protocols(enum write_order weakest, bool gpu_direct)
{
    struct error note;
    struct protocol_choice choice =
        choose_protocols(nccl_variable("NCCL_PROTO"), weakest, gpu_direct);
    if (!choice.set_to)
        return choice.order;
    nccl_variable_put(choice.set_to);
    const char *seen = nccl_variable("NCCL_PROTO");
    if (*seen) {
        error_set(&note, ERROR_NONE, "set %s, which this node's NICs need", choice.set_to);
        log_to_nccl(NET_LOG_INFO, note.text);
    } else {
        error_set(&note, ERROR_NONE,
                  "this node's NICs need %s, but NCCL's env plugin ignores the environment; set it "
                  "there, or connections will be refused",
                  choice.set_to);
        process_warn(note.text);
    }
    return choose_protocols(seen, ORDER_LL128, gpu_direct).order;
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
    enum write_order order = set_protocols(weakest, gpu_direct);
    const char *cause = why_sends_use_ll();
    if (cause && weakest < ORDER_LL) {
        struct error note;
        error_set(
            &note, ERROR_NONE,
            "%s makes sends use LL, which this node's NICs do not keep correct; remove it, or "
            "connections will be refused",
            cause);
        process_warn(note.text);
    }
    client_set_order(attached, cause && order < ORDER_LL ? ORDER_LL : order);
}

/* A job that was moved over with these would otherwise run on other NICs, or in a lossy class. */
static void warn_of_ignored_variables(const struct daemon_info *daemon)
{
    const struct {
        const char *name, *setting;
        bool is_honoured;
    } variables[] = {
        {"NCCL_IB_HCA", "nics.include", daemon->honours_nics},
        {"NCCL_IB_TC", "nics.traffic_class", daemon->honours_traffic_class},
        {"NCCL_IB_SL", "nics.service_level", daemon->honours_service_level},
        {"NCCL_IB_PKEY", "nics.pkey", false},
        {"NCCL_IB_QPS_PER_CONNECTION", "nics.queue_pairs", false},
        {"NCCL_IB_ADAPTIVE_ROUTING", "nics.adaptive_routing", false},
    };
    struct error note;
    if (*variable("NCCL_IB_GID_INDEX"))
        process_warn(
            "NCCL_IB_GID_INDEX is ignored: ferryd chooses GIDs (see `ferryctl explain gid`)");
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = nccl_variable(variables[i].name);
        bool excludes = !i && *value == '^';
        error_set(&note, ERROR_NONE, "%s is ignored: the node's setting is %s, in ferryd.conf%s",
                  variables[i].name, excludes ? "nics.exclude" : variables[i].setting,
                  i || excludes ? "" : ". Only its rails and planes apply");
        if (*value && !variables[i].is_honoured)
            process_warn(note.text);
    }
}

static void inform(const char *text)
{
    log_to_nccl(NET_LOG_INFO, text);
}

/* Those kernels keep only as much in flight as a NIC needs that the GPU drives itself. */
void process_keep_collectives_off_gin(void)
{
    pthread_mutex_lock(&init_lock);
    if (!*nccl_variable(GIN_KERNELS)) {
        nccl_variable_put(GIN_KERNELS "=0");
        inform("set " GIN_KERNELS "=0, since collectives on windows are faster as messages");
    }
    pthread_mutex_unlock(&init_lock);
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
    error_set(&note, ERROR_NONE, "%s", client_daemon(attached)->warning);
    if (*note.text)
        process_warn(note.text);
    warn_of_ignored_variables(client_daemon(attached));
    if (!*variable("NCCL_NET"))
        process_warn(
            "NCCL_NET is not set; set NCCL_NET=ferry so that no rank can fall back in silence");
}

static void before_fork(void)
{
    if ((forking = client))
        client_before_fork(forking);
}

static void after_fork_in_parent(void)
{
    if (forking)
        client_after_fork(forking, false);
}

/* The child has no monitor thread, and must not keep its parent's job or memory alive. It may
 * attach as a job of its own. */
static void after_fork_in_child(void)
{
    /* So that a leak checker does not miss it. */
    static struct client *volatile parents;
    if (forking)
        client_after_fork(parents = forking, true);
    client = NULL;
    absence = (struct error){ERROR_USAGE, FORKED_CHILD};
    generation++;
    communicators = 0;
    has_waited = false;
    has_counted_placeholder = false;
    init_lock = report_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void note_exit(int status, void *unused)
{
    (void)unused;
    if (client)
        client_note_exit(client, status);
}

static void watch_process(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    on_exit(note_exit, NULL);
}

static bool attach_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* NCCL holds a lock of its own meanwhile, so only the first init waits. */
    struct attach_options options = {
        .timeout_ms = has_waited ? 0 : timeout_ms(), .warn = process_warn, .notify = notify};
    struct error why;
    if (getentropy(&options.key, sizeof options.key) != 0)
        options.key = clock_now();
    launch_read(&options.launch);
    pthread_once(&once, watch_process);
    snprintf(options.runtime_dir, sizeof options.runtime_dir, "%s", runtime_dir_from_environment());
    snprintf(options.tag, sizeof options.tag, "%s", variable("FERRY_TAG"));
    snprintf(options.job_class, sizeof options.job_class, "%s", variable("FERRY_CLASS"));
    snprintf(options.traffic_class, sizeof options.traffic_class, "%s",
             nccl_variable("NCCL_IB_TC"));
    snprintf(options.service_level, sizeof options.service_level, "%s",
             nccl_variable("NCCL_IB_SL"));
    snprintf(options.nics, sizeof options.nics, "%s", nccl_variable("NCCL_IB_HCA"));
    /* The job may change directory before the daemon restarts. */
    char *absolute = realpath(options.runtime_dir, NULL);
    if (absolute && *options.runtime_dir != '/')
        snprintf(options.runtime_dir, sizeof options.runtime_dir, "%s", absolute);
    free(absolute);

    struct client *attached = client_open(&options, &why);
    if (!attached) {
        has_waited = true;
        pthread_mutex_lock(&report_lock);
        absence = why;
        pthread_mutex_unlock(&report_lock);
        process_warn(why.text);
        return false;
    }
    introduce(attached);
    defaults_apply(attached, options.runtime_dir, inform);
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
    is_unasked = true;
    is_alone = false;
    pthread_mutex_unlock(&init_lock);
    return attached || !says_yes(variable("FERRY_FALLBACK")) ? NET_SUCCESS : NET_SYSTEM_ERROR;
}

void process_attach(net_logger logger)
{
    if (logger)
        nccl_logger = logger;
    pthread_mutex_lock(&init_lock);
    if (!client)
        attach_process();
    pthread_mutex_unlock(&init_lock);
}

unsigned process_generation(void)
{
    return generation;
}

void process_count_communicator(int change)
{
    is_alone = atomic_fetch_add(&communicators, change) == 0;
}

void process_note_question(bool counts_devices)
{
    struct client *attached = client;
    bool is_first = atomic_exchange(&is_unasked, false);
    if (!attached) {
        has_counted_placeholder = true;
        return;
    }
    /* NCCL takes all that it now counts for NICs, and joins them again. */
    if (is_first && counts_devices && is_alone)
        client_forget_joins(attached);
    if (is_first && atomic_exchange(&has_counted_placeholder, false) && !counts_devices &&
        client_device_count(attached) > 1)
        process_warn(
            "ferryd came up only after NCCL had counted this job's NICs, so the job uses just the "
            "first of them; start the job again, or raise FERRY_TIMEOUT so that it waits longer");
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
