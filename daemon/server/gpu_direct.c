#include "daemon/server/gpu_direct.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/text.h"
#include "common/topology/sysfs.h"
#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/base/posix.h"

/* A line for each NIC and way: GUID, port, way, whether it works, evidence, and the reason. */
#define SAVED "gpu-trial"

enum {
    FIRST_RETRY_MS = 1000,
    LONGEST_RETRY_MS = 3600 * 1000,
    HELPERS_SOCKET = 3,
};

static void load(struct gpu_direct *direct)
{
    FILE *file = fdopen(openat(direct->dir->fd, SAVED, O_RDONLY | O_CLOEXEC | O_NOFOLLOW), "r");
    char line[2 * sizeof(struct error)];
    while (file && fgets(line, sizeof line, file)) {
        struct gpu_verdict verdict = {0};
        uint64_t guid;
        unsigned port, mechanism, works;
        if (sscanf(line, "%" SCNx64 " %u %u %u %u %639[^\n]", &guid, &port, &mechanism, &works,
                   &verdict.evidence, verdict.why.text) < 5 ||
            mechanism >= DIRECT_MECHANISMS || verdict.evidence > EVIDENCE_TRIED)
            continue;
        struct gpu_trial_result *result = gpu_trial_result_for(&direct->known, guid, port);
        verdict.works = works;
        verdict.why.code = works ? ERROR_NONE : ERROR_GPU;
        if (result)
            result->mechanisms[mechanism] = verdict;
    }
    if (file)
        fclose(file);
}

static void save(struct gpu_direct *direct)
{
    int dir = direct->dir->fd, flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW;
    FILE *file = fdopen(openat(dir, SAVED ".new", flags, 0644), "w");
    for (unsigned i = 0; file && i < direct->known.count * DIRECT_MECHANISMS; i++) {
        struct gpu_trial_result *result = &direct->known.results[i / DIRECT_MECHANISMS];
        struct gpu_verdict *verdict = &result->mechanisms[i % DIRECT_MECHANISMS];
        text_make_plain(verdict->why.text);
        fprintf(file, "%016" PRIx64 " %u %u %d %u %s\n", result->guid, result->port,
                i % DIRECT_MECHANISMS, verdict->works, verdict->evidence, verdict->why.text);
    }
    if (!file || fclose(file) != 0 || renameat(dir, SAVED ".new", dir, SAVED) != 0)
        log_warning("cannot write %s/" SAVED ": %s", direct->dir->path, strerror(errno));
}

/* A trial that could not get at a GPU does not overrule one that did. */
static void take_latest(struct gpu_direct *direct)
{
    const struct gpu_trial *latest = direct->latest;
    direct->known.skipped = latest->skipped;
    for (unsigned i = 0; i < latest->count; i++) {
        const struct gpu_trial_result *found = &latest->results[i];
        struct gpu_trial_result *kept =
            gpu_trial_result_for(&direct->known, found->guid, found->port);
        for (unsigned mechanism = 0; kept && mechanism < DIRECT_MECHANISMS; mechanism++)
            if (found->mechanisms[mechanism].evidence >= kept->mechanisms[mechanism].evidence)
                kept->mechanisms[mechanism] = found->mechanisms[mechanism];
    }
    save(direct);
}

static _Noreturn void serve(struct gpu_direct *direct, int socket, const struct nic_options *nics)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "ferryd-trial");
    dup2(socket, HELPERS_SOCKET);
    close_from(HELPERS_SOCKET + 1);
    /* It outlives signals meant for the daemon. */
    signal(SIGINT, SIG_IGN);
    for (bool may_use_gpus; read(HELPERS_SOCKET, &may_use_gpus, 1) == 1;) {
        gpu_trial_run(direct->latest, nics, may_use_gpus);
        send(HELPERS_SOCKET, "", 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

/* Named, so that it cannot be taken for a job's memory in the daemon's maps. */
static struct gpu_trial *share_results(void)
{
    int fd = memfd_create("gpu-trial", MFD_CLOEXEC);
    void *results =
        ftruncate(fd, sizeof(struct gpu_trial)) == 0
            ? mmap(NULL, sizeof(struct gpu_trial), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
            : MAP_FAILED;
    close(fd);
    return results;
}

static bool start_helper(struct gpu_direct *direct, const struct nic_options *nics)
{
    int pair[2];
    direct->latest = share_results();
    if (direct->latest == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0 ||
        (direct->helper = fork()) < 0)
        return failed(&direct->known.skipped, ERROR_GPU, "cannot run the trial registration: %s",
                      strerror(errno));
    if (direct->helper == 0)
        serve(direct, pair[1], nics);
    close(pair[1]);
    direct->socket = pair[0];
    return true;
}

static void begin_trial(struct gpu_direct *direct, bool may_use_gpus)
{
    direct->running = send(direct->socket, &may_use_gpus, 1, MSG_NOSIGNAL) == 1;
    direct->due = false;
}

/* False if the helper has died. */
static bool end_trial(struct gpu_direct *direct)
{
    direct->running = false;
    if (recv(direct->socket, &(char){0}, 1, MSG_DONTWAIT) != 1)
        return failed(&direct->known.skipped, ERROR_GPU,
                      "the trial's helper has died; restart ferryd");
    take_latest(direct);
    return true;
}

void gpu_direct_open(struct gpu_direct *direct, const struct settings *settings,
                     const struct runtime_dir *dir)
{
    *direct = (struct gpu_direct){.dir = dir, .socket = -1, .due = true};
    if (settings->gpu.mode != GPU_MODE_AUTO) {
        error_set(&direct->known.skipped, ERROR_SETTINGS, "gpu.mode is %s",
                  gpu_mode_name(settings->gpu.mode));
        return;
    }
    if (settings->nics.backend == BACKEND_TCP || !start_helper(direct, &settings->nics))
        return;
    error_set(&direct->known.skipped, ERROR_GPU, "the trial registration has not finished");
    load(direct);
    if (dir->had_daemon || !sysfs_exists(SYSFS_ROOT, "class/infiniband"))
        return;
    begin_trial(direct, true);
    if (poll(&(struct pollfd){direct->socket, POLLIN, 0}, 1, GPU_TRIAL_SECONDS * 1000) == 1)
        end_trial(direct);
}

void gpu_direct_close(struct gpu_direct *direct)
{
    if (direct->socket < 0)
        return;
    close(direct->socket);
    kill(direct->helper, SIGKILL);
    waitpid(direct->helper, NULL, 0);
}

static void apply_to(const struct gpu_trial *trial, enum gpu_mode mode, struct nic *nic)
{
    struct gpu_verdict *dmabuf = &nic->gpu[0], *peermem = &nic->gpu[1], *staged = &nic->gpu[2];
    *dmabuf = (struct gpu_verdict){0};
    error_set(&dmabuf->why, ERROR_GPU, "%s",
              nic->fabric->traits.cpu_bound ? "TCP cannot reach GPU memory" : trial->skipped.text);
    *peermem = *dmabuf;
    for (unsigned i = 0; i < trial->count; i++)
        if (trial->results[i].guid == nic->info.guid && trial->results[i].port == nic->info.port)
            memcpy(nic->gpu, trial->results[i].mechanisms, sizeof trial->results[i].mechanisms);
    staged->works = mode == GPU_MODE_STAGED;
    if (!staged->works)
        error_set(&staged->why, ERROR_SETTINGS, "gpu.mode is %s", gpu_mode_name(mode));
    nic->gpu_way = dmabuf->works    ? FERRY__GPU_WAY__GPU_WAY_DMABUF
                   : peermem->works ? FERRY__GPU_WAY__GPU_WAY_PEERMEM
                   : staged->works  ? FERRY__GPU_WAY__GPU_WAY_STAGED
                                    : FERRY__GPU_WAY__GPU_WAY_NONE;
}

/* A context takes room from a running job, so the GPUs are left alone while there is one, unless
 * nothing at all is known. */
static void on_retry(uv_timer_t *timer)
{
    struct gpu_direct *direct = CONTAINER_OF(timer, struct gpu_direct, retry);
    begin_trial(direct, list_is_empty(&direct->node->jobs) || !direct->known.count);
}

static void apply(struct gpu_direct *direct)
{
    struct node *node = direct->node;
    bool wanted = false, has_rdma = node->nic_count && !node->nics[0].fabric->traits.cpu_bound;
    for (unsigned i = 0; i < node->nic_count; i++) {
        apply_to(&direct->known, node->settings.gpu.mode, &node->nics[i]);
        wanted |= direct->due || node->nics[i].gpu_way == FERRY__GPU_WAY__GPU_WAY_NONE;
    }
    if (!wanted || !has_rdma || direct->socket < 0 || direct->running)
        return;
    uv_timer_start(&direct->retry, on_retry, direct->retry_ms, 0);
    uint64_t longer = direct->retry_ms ? 2 * direct->retry_ms : FIRST_RETRY_MS;
    direct->retry_ms = longer < LONGEST_RETRY_MS ? longer : LONGEST_RETRY_MS;
}

static void on_finished(uv_poll_t *poll, int status, int events)
{
    struct gpu_direct *direct = CONTAINER_OF(poll, struct gpu_direct, finished);
    struct node *node = direct->node;
    Ferry__GpuWay before[NICS_MAX] = {0};
    (void)status, (void)events;
    if (!end_trial(direct)) {
        log_error("%s", direct->known.skipped.text);
        uv_poll_stop(poll);
    }
    for (unsigned i = 0; i < node->nic_count; i++)
        before[i] = node->nics[i].gpu_way;
    node->awaits_gpu_trial = false;
    apply(direct);
    for (unsigned i = 0; i < node->nic_count; i++)
        if (!before[i] != !node->nics[i].gpu_way)
            log_info("%s %s GPU memory for new jobs", node->nics[i].info.name,
                     before[i] ? "no longer takes" : "now takes");
}

void gpu_direct_watch(struct gpu_direct *direct, struct node *node, uv_loop_t *loop)
{
    bool is_blank = direct->due && !direct->known.count;
    direct->node = node;
    /* By then the last daemon's jobs are back. */
    direct->retry_ms = is_blank ? 0 : FIRST_RETRY_MS;
    uv_timer_init(loop, &direct->retry);
    if (direct->socket >= 0) {
        uv_poll_init(loop, &direct->finished, direct->socket);
        uv_poll_start(&direct->finished, UV_READABLE, on_finished);
    }
    apply(direct);
    node->awaits_gpu_trial = is_blank && uv_is_active((uv_handle_t *)&direct->retry);
}

void gpu_direct_try_again(struct gpu_direct *direct)
{
    direct->retry_ms = 0;
    apply(direct);
}
