#include "daemon/server/gpu_trial.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/frame.h"
#include "daemon/base/alloc.h"
#include "daemon/memory/gpu.h"

enum {
    TRIAL_BYTES = 2 << 20,
    DMABUF = 0,
    PEERMEM = 1,
    /* How a child ends if another GPU is worth trying. */
    EXIT_TRY_NEXT = 3,
};

/* Memory of one kind to give to the NICs. With no region, `verdict` stands for every NIC. */
struct sample {
    struct region *region;
    struct gpu_verdict verdict;
};

/* NCCL's own buffers come from cuMemCreate, and its users' mostly from cudaMalloc. */
struct samples {
    struct sample dmabuf, legacy, vmm;
};

struct gpu_trial_result *gpu_trial_result_for(struct gpu_trial *trial, uint64_t guid, unsigned port)
{
    for (unsigned i = 0; i < trial->count; i++)
        if (trial->results[i].guid == guid && trial->results[i].port == port)
            return &trial->results[i];
    if (trial->count == NICS_MAX)
        return NULL;
    trial->results[trial->count] = (struct gpu_trial_result){.guid = guid, .port = port};
    return &trial->results[trial->count++];
}

/* An allocation with no handle or fd says that it failed, with CUDA's error in its id. */
static void hand_over(int socket, const struct gpu *gpu, Ferry__GpuAllocation *allocation, int fd)
{
    Ferry__Region region = FERRY__REGION__INIT;
    struct frame_writer writer = {0};
    region.length = allocation->size = TRIAL_BYTES;
    region.gpu_uuid = (ProtobufCBinaryData){CUDA_UUID_SIZE, (uint8_t *)gpu->uuid};
    region.n_allocations = 1;
    region.allocations = &allocation;
    if (frame_queue(&writer, &region.base, &fd, fd >= 0))
        frame_flush(&writer, socket);
}

/* Peer memory must take what CUDA IPC has imported, so another process plays the job. */
static _Noreturn void own_memory(int socket, int ordinal)
{
    struct error why;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct gpu *gpu = gpu_open_ordinal(ordinal, &why);
    if (!gpu)
        _exit(1);
    const struct cuda *cuda = gpu->cuda;
    Ferry__GpuAllocation legacy = FERRY__GPU_ALLOCATION__INIT, vmm = legacy;
    struct cuda_ipc_handle handle;
    uint64_t memory;
    int fd = -1;
    gpu_enter(gpu);
    legacy.id = cuda->allocate(&memory, TRIAL_BYTES) ?: cuda->ipc_export(&handle, memory);
    legacy.legacy_handle = (ProtobufCBinaryData){legacy.id ? 0 : sizeof handle, (uint8_t *)&handle};
    hand_over(socket, gpu, &legacy, -1);
    struct cuda_allocation as_nccl_does = {CUDA_ALLOCATION_PINNED, CUDA_HANDLE_POSIX_FD,
                                           CUDA_LOCATION_DEVICE, ordinal, .for_gpu_direct = 1};
    vmm.id = cuda->vmm_create(&memory, TRIAL_BYTES, &as_nccl_does, 0)
                 ?: cuda->vmm_export(&fd, memory, CUDA_HANDLE_POSIX_FD, 0);
    hand_over(socket, gpu, &vmm, vmm.id ? -1 : fd);
    for (;;)
        pause();
}

static struct sample import_sample(int socket)
{
    struct sample sample = {0};
    struct error *why = &sample.verdict.why;
    struct frame_reader reader = {&ferry__region__descriptor, .max_length = FRAME_MAX_REQUEST};
    if (frame_read(&reader, socket) != FRAME_READY) {
        error_set(why, ERROR_GPU, "cannot export GPU memory through CUDA IPC");
        return sample;
    }
    Ferry__Region *request = (Ferry__Region *)reader.frame.message;
    int error = (int)request->allocations[0]->id;
    /* Jobs cannot have memory of a kind that the driver lacks. */
    if (error == CUDA_NOT_SUPPORTED)
        sample.verdict = (struct gpu_verdict){.works = true, .evidence = EVIDENCE_TRIED};
    else if (gpu_check(error, "export GPU memory through CUDA IPC", why)) {
        struct region *region = region_new(1, TRIAL_BYTES, 0);
        region->mechanism = MECHANISM_GPU_PEERMEM;
        request->allocations[0]->id = 1;
        if (region_import(region, NEW(struct memory_owner), request, reader.frame.fds,
                          reader.frame.fd_count, why))
            sample.region = region;
    }
    return sample;
}

static struct sample export_sample(const struct gpu *gpu)
{
    struct sample sample = {0};
    struct fabric_memory memory = {.kind = FABRIC_MEMORY_DMABUF, .length = TRIAL_BYTES};
    uint64_t address = 0;
    if (!gpu_check(gpu->cuda->allocate(&address, TRIAL_BYTES), "allocate GPU memory",
                   &sample.verdict.why))
        return sample;
    sample.verdict.evidence = EVIDENCE_TRIED;
    if (!gpu_check(gpu->cuda->export_range(&memory.dmabuf_fd, address, TRIAL_BYTES,
                                           CUDA_RANGE_DMABUF_FD, 0),
                   "export GPU memory as a dma-buf (it takes the open kernel modules)",
                   &sample.verdict.why))
        return sample;
    memory.address = (void *)address;
    sample.region = region_new(1, TRIAL_BYTES, 0);
    sample.region->memory = memory;
    return sample;
}

/* Nothing is freed here or below: the process is about to end. */
static struct gpu_verdict try_sample(struct fabric_domain *domain, const struct sample *sample)
{
    struct fabric *fabric = domain->fabric;
    struct gpu_verdict verdict = {0};
    struct fabric_queue *queue = NULL;
    if (!sample->region)
        return sample->verdict;
    if (fabric->traits.registers_on_worker &&
        !(queue = fabric->ops->queue_open(fabric, &verdict.why)))
        return verdict;
    verdict.evidence = EVIDENCE_TRIED;
    verdict.works = fabric->ops->mr_open(domain, queue, &sample->region->memory, &verdict.why);
    return verdict;
}

/* All that NCCL's own transport asks. It needs no context and no room on the GPU. */
static void probe_dmabuf(struct fabric_domain *domain, int ordinal, struct gpu_verdict *verdict)
{
    if (!domain->fabric->ops->probe_dmabuf)
        return;
    *verdict = (struct gpu_verdict){.evidence = EVIDENCE_PROBED};
    verdict->works =
        domain->fabric->ops->probe_dmabuf(domain, &verdict->why) &&
        (gpu_has_dmabuf(ordinal) || failed(&verdict->why, ERROR_GPU,
                                           "the GPU's driver exports no dma-bufs (it takes the "
                                           "open kernel modules)"));
}

/* A NIC need not reach every GPU. */
static void note(struct gpu_verdict *kept, const struct gpu_verdict *found)
{
    if (found->evidence > kept->evidence || (found->evidence == kept->evidence && !kept->works))
        *kept = *found;
}

static bool has_passed(const struct gpu_trial_result *result)
{
    for (unsigned mechanism = 0; mechanism < DIRECT_MECHANISMS; mechanism++)
        if (result->mechanisms[mechanism].works &&
            result->mechanisms[mechanism].evidence == EVIDENCE_TRIED)
            return true;
    return false;
}

static void try_nic(struct gpu_trial_result *result, struct fabric *fabric,
                    const struct samples *samples, int ordinal)
{
    struct gpu_verdict dmabuf = {0}, peermem;
    struct fabric_domain *domain = fabric->ops->domain_open(fabric, "the GPU trial", &dmabuf.why);
    peermem = dmabuf;
    if (domain) {
        dmabuf = try_sample(domain, &samples->dmabuf);
        if (!dmabuf.evidence)
            probe_dmabuf(domain, ordinal, &dmabuf);
        peermem = try_sample(domain, &samples->legacy);
        if (peermem.works)
            peermem = try_sample(domain, &samples->vmm);
    }
    note(&result->mechanisms[DMABUF], &dmabuf);
    note(&result->mechanisms[PEERMEM], &peermem);
}

static struct samples make_samples(int ordinal, int from_owner)
{
    struct sample none = {0};
    struct gpu *gpu = from_owner < 0 ? NULL : gpu_open_ordinal(ordinal, &none.verdict.why);
    if (from_owner < 0)
        error_set(&none.verdict.why, ERROR_GPU, "it will be tried once no job is running");
    struct samples samples = {none, none, none};
    if (gpu) {
        gpu_enter(gpu);
        samples.dmabuf = export_sample(gpu);
        samples.legacy = import_sample(from_owner);
        samples.vmm = import_sample(from_owner);
    }
    return samples;
}

static int start_owner(int ordinal)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0)
        return -1;
    if (fork() == 0)
        own_memory(pair[1], ordinal);
    close(pair[1]);
    return pair[0];
}

/* True if a NIC has yet to pass, and there is another GPU to try it with. */
static bool try_gpu(struct gpu_trial *trial, const struct nic_options *nics, int ordinal,
                    bool may_use_gpu)
{
    struct discovery found;
    int from_owner = may_use_gpu ? start_owner(ordinal) : -1, gpus = gpus_found(&trial->skipped);
    if (!gpus)
        return false;
    discovery_run(&found, nics);
    struct samples samples = make_samples(ordinal, from_owner);
    bool all_passed = true;
    for (unsigned i = 0; i < found.count; i++) {
        const struct discovered_nic *nic = &found.nics[i];
        struct gpu_trial_result *result =
            nic->fabric && !nic->fabric->traits.cpu_bound
                ? gpu_trial_result_for(trial, nic->info.guid, nic->info.port)
                : NULL;
        if (result && !has_passed(result))
            try_nic(result, nic->fabric, &samples, ordinal);
        all_passed &= !result || has_passed(result);
    }
    return !all_passed && may_use_gpu && ordinal + 1 < gpus;
}

/* One GPU may be full, exclusive, or out of a NIC's reach. Each gets a process of its own, so that
 * there is a context on only one at a time. */
void gpu_trial_run(struct gpu_trial *trial, const struct nic_options *nics, bool may_use_gpus)
{
    uint64_t until = clock_now() + GPU_TRIAL_SECONDS * SECOND, now;
    *trial = (struct gpu_trial){0};
    error_set(&trial->skipped, ERROR_GPU, "the trial registration crashed or hung");
    for (int ordinal = 0, status = 0; (now = clock_now()) + SECOND < until; ordinal++) {
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            alarm((unsigned)((until - now) / SECOND));
            _exit(try_gpu(trial, nics, ordinal, may_use_gpus) ? EXIT_TRY_NEXT : 0);
        }
        if (child < 0)
            error_set(&trial->skipped, ERROR_GPU, "cannot run the trial registration: %s",
                      strerror(errno));
        if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child ||
            !WIFEXITED(status) || WEXITSTATUS(status) != EXIT_TRY_NEXT)
            return;
    }
}
