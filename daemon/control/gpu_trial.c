#include "daemon/control/gpu_trial.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/memory/gpu.h"

enum {
    TRIAL_BYTES = 2 << 20,
    PATIENCE_SECONDS = 60,
};

/* The two kinds of memory to try, or why there is none of that kind. */
struct samples {
    struct fabric_memory dmabuf, imported;
    struct gpu_verdict has_dmabuf, has_import;
};

/* Peer memory must take what CUDA IPC has imported, so another process has to own it. */
static _Noreturn void own_memory(int out)
{
    struct reason why;
    struct cuda_ipc_handle handle;
    uint64_t address;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct gpu *gpu = gpu_open_first(&why);
    if (gpu) {
        gpu_enter(gpu);
        if (gpu->cuda->allocate(&address, TRIAL_BYTES) == CUDA_OK &&
            gpu->cuda->ipc_export(&handle, address) == CUDA_OK &&
            write(out, &handle, sizeof handle) == sizeof handle)
            pause();
    }
    _exit(1);
}

static void make_samples(struct samples *samples, const struct gpu *gpu, int from_owner)
{
    const struct cuda *cuda = gpu->cuda;
    struct cuda_ipc_handle handle;
    uint64_t own = 0, imported = 0;
    int fd = -1;
    gpu_enter(gpu);
    struct reason *why = &samples->has_dmabuf.why;
    samples->has_dmabuf.works =
        gpu_check(cuda->allocate(&own, TRIAL_BYTES), "allocate GPU memory", why) &&
        gpu_check(cuda->export_range(&fd, own, TRIAL_BYTES, CUDA_RANGE_DMABUF_FD, 0),
                  "export GPU memory as a dma-buf (it takes the open kernel modules)", why);
    why = &samples->has_import.why;
    samples->has_import.works =
        read(from_owner, &handle, sizeof handle) == sizeof handle
            ? gpu_check(cuda->ipc_open(&imported, handle, CUDA_IPC_LAZY_PEER_ACCESS),
                        "import GPU memory", why)
            : refuse(why, "cannot export GPU memory through CUDA IPC");
    samples->dmabuf = (struct fabric_memory){.kind = FABRIC_MEMORY_DMABUF,
                                             .address = (void *)own,
                                             .length = TRIAL_BYTES,
                                             .dmabuf_fd = fd};
    samples->imported = (struct fabric_memory){.kind = FABRIC_MEMORY_CUDA,
                                               .address = (void *)imported,
                                               .length = TRIAL_BYTES,
                                               .dmabuf_fd = -1,
                                               .cuda_device = gpu->ordinal};
}

static struct gpu_verdict try_registering(struct fabric *fabric, const struct fabric_memory *memory)
{
    struct gpu_verdict verdict = {0};
    struct fabric_queue *queue = NULL;
    struct fabric_domain *domain = fabric->ops->domain_open(fabric, "the GPU trial", &verdict.why);
    if (!domain || (fabric->traits.registers_on_worker &&
                    !(queue = fabric->ops->queue_open(fabric, &verdict.why))))
        return verdict;
    /* The process is about to end, and takes all of this with it. */
    verdict.works = fabric->ops->mr_open(domain, queue, memory, &verdict.why);
    return verdict;
}

static void try_all(struct gpu_trial *trial, const struct settings *settings)
{
    struct discovery found;
    struct samples samples = {0};
    int owner[2];
    if (pipe(owner) != 0)
        return;
    if (fork() == 0)
        own_memory(owner[1]);
    close(owner[1]);

    discovery_run(&found, &settings->nics);
    struct gpu *gpu = gpu_open_first(&trial->skipped);
    if (!gpu)
        return;
    make_samples(&samples, gpu, owner[0]);
    for (unsigned i = 0; i < found.count && trial->count < NICS_MAX; i++) {
        struct fabric *fabric = found.nics[i].fabric;
        if (!fabric || fabric->traits.cpu_bound)
            continue;
        trial->results[trial->count] = (struct gpu_trial_result){
            found.nics[i].info.guid, found.nics[i].info.port,
            samples.has_dmabuf.works ? try_registering(fabric, &samples.dmabuf)
                                     : samples.has_dmabuf,
            samples.has_import.works ? try_registering(fabric, &samples.imported)
                                     : samples.has_import};
        trial->count++;
    }
}

void gpu_trial_run(struct gpu_trial *trial, const struct settings *settings)
{
    *trial = (struct gpu_trial){0};
    if (settings->gpu.mode != GPU_MODE_AUTO) {
        reason_set(&trial->skipped, "gpu.mode is %s", gpu_mode_name(settings->gpu.mode));
        return;
    }
    if (settings->nics.backend == BACKEND_TCP || access("/sys/class/infiniband", F_OK) != 0)
        return;

    struct gpu_trial *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = shared == MAP_FAILED ? -1 : fork();
    if (child == 0) {
        const char *missing;
        closefrom(STDERR_FILENO + 1);
        alarm(PATIENCE_SECONDS);
        reason_set(&shared->skipped, "the trial registration crashed or hung");
        if (cuda_load(&missing))
            try_all(shared, settings);
        else
            reason_set(&shared->skipped, "%s", missing);
        _exit(0);
    }
    if (child > 0 && TEMP_FAILURE_RETRY(waitpid(child, NULL, 0)) == child)
        *trial = *shared;
    else
        reason_set(&trial->skipped, "cannot run the trial registration: %s", strerror(errno));
    if (shared != MAP_FAILED)
        munmap(shared, sizeof *shared);
}

static void apply_to(const struct gpu_trial *trial, enum gpu_mode mode, struct nic *nic)
{
    struct gpu_verdict *dmabuf = &nic->gpu[0], *peermem = &nic->gpu[1], *staged = &nic->gpu[2];
    reason_set(&dmabuf->why, "%s",
               nic->fabric->traits.cpu_bound ? "TCP cannot reach GPU memory" : trial->skipped.text);
    *peermem = *dmabuf;
    for (unsigned i = 0; i < trial->count; i++) {
        if (trial->results[i].guid == nic->info.guid && trial->results[i].port == nic->info.port) {
            *dmabuf = trial->results[i].dmabuf;
            *peermem = trial->results[i].peermem;
        }
    }
    staged->works = mode == GPU_MODE_STAGED;
    if (!staged->works)
        reason_set(&staged->why, "gpu.mode is %s", gpu_mode_name(mode));
    nic->gpu_way = dmabuf->works    ? FERRY__GPU_WAY__GPU_WAY_DMABUF
                   : peermem->works ? FERRY__GPU_WAY__GPU_WAY_PEERMEM
                   : staged->works  ? FERRY__GPU_WAY__GPU_WAY_STAGED
                                    : FERRY__GPU_WAY__GPU_WAY_NONE;
}

void gpu_trial_apply(const struct gpu_trial *trial, struct node *node)
{
    for (unsigned i = 0; i < node->nic_count; i++)
        apply_to(trial, node->settings.gpu.mode, &node->nics[i]);
}
