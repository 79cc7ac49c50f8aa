#include "daemon/job/devices.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/engine/core/worker.h"
#include "daemon/engine/engine.h"
#include "daemon/job/step.h"
#include "daemon/memory/sealed.h"
#include "daemon/node/placement.h"
#include "daemon/node/users.h"

struct device *devices_find(const struct job *job, uint32_t id)
{
    LIST_EACH (struct device, device, &job->devices, in_job)
        if (device->id == id)
            return device;
    return NULL;
}

/* Polling another kind of file could wait on the client. */
static bool is_eventfd(int fd)
{
    char path[48], target[32] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return readlink(path, target, sizeof target - 1) > 0 &&
           strcmp(target, "anon_inode:[eventfd]") == 0;
}

static bool find_nics(const struct job *job, const Ferry__Device *request, struct device *device,
                      struct error *why)
{
    if (!request->n_nics || request->n_nics > RAILS_MAX)
        return failed(why, ERROR_BAD_REQUEST, "a device has 1 to %d NICs", RAILS_MAX);
    /* After a restart some may be gone; the rest still serve. */
    for (size_t i = 0; i < request->n_nics; i++) {
        int nic = node_find_nic(job->node, request->nics[i]);
        if (nic >= 0 && (unsigned)nic < job->nic_count)
            device->nics[device->nic_count++] = (unsigned)nic;
    }
    return device->nic_count ||
           failed(why, ERROR_NIC, "the job's NIC is no longer usable; `ferryctl nics` says why");
}

static bool open_device(struct job *job, const Ferry__Device *request, struct frame *frame,
                        struct device *device, struct error *why)
{
    if (devices_find(job, request->id) || request->order > ORDER_LL128 || frame->fd_count != 2 ||
        !is_eventfd(frame->fds[1]))
        return failed(why, ERROR_BAD_REQUEST, "the request for a device is not valid");
    if (!find_nics(job, request, device, why) ||
        !sealed_check(frame->fds[0], 0, sizeof(struct arena), why) ||
        !user_take(job->node, job->owner.uid, RESOURCE_FDS, 1, why))
        return false;
    void *arena =
        mmap(NULL, sizeof(struct arena), PROT_READ | PROT_WRITE, MAP_SHARED, frame->fds[0], 0);
    if (arena == MAP_FAILED) {
        error_set(why, ERROR_SYSTEM, "cannot map the rings: %s", strerror(errno));
        user_give_back(job->node, job->owner.uid, RESOURCE_FDS, 1);
        return false;
    }
    madvise(arena, sizeof(struct arena), MADV_DONTDUMP);
    for (unsigned i = 0; i < device->nic_count; i++)
        placement_take_nic(job->node, device->nics[i]);
    device->doorbell = (struct doorbell_watch){.arena = arena,
                                               .doorbell_fd = frame_take_fd(frame, 1),
                                               .home = placement_home(job->node, device->nics[0])};
    return true;
}

static void free_device(struct job *job, struct device *device)
{
    assert(!device->rings.count && !device->doorbell.flows.count);
    plugin_counts_add(&job->record.counts, plugin_counts_in(device->doorbell.arena));
    munmap(device->doorbell.arena, sizeof(struct arena));
    close(device->doorbell.doorbell_fd);
    for (unsigned i = 0; i < device->nic_count; i++)
        placement_release_nic(job->node, device->nics[i]);
    user_give_back(job->node, job->owner.uid, RESOURCE_FDS, 1);
    free(device);
}

static void take_earlier_traffic(struct job *job, const struct arena *arena)
{
    struct traffic traffic = {SHARED_GET(arena->bytes_sent), SHARED_GET(arena->bytes_received),
                              SHARED_GET(arena->messages_sent),
                              SHARED_GET(arena->messages_received)};
    traffic_add(&job->record.traffic, &traffic);
    traffic_add(&job->record.carried_before, &traffic);
}

void device_keep_traffic(struct device *device, const struct traffic *traffic)
{
    struct arena *arena = device->doorbell.arena;
    COUNT_UP(arena->bytes_sent, traffic->bytes_sent);
    COUNT_UP(arena->bytes_received, traffic->bytes_received);
    COUNT_UP(arena->messages_sent, traffic->messages_sent);
    COUNT_UP(arena->messages_received, traffic->messages_received);
}

static void finish_adding(struct job *job)
{
    struct device *device = job->task;
    if (job->completion.failed) {
        job_refuse(job, device->id, &job->completion.why);
        free_device(job, device);
        return;
    }
    job_accept(job, device->id);
    if (job->resumed)
        take_earlier_traffic(job, device->doorbell.arena);
    list_append(&job->devices, &device->in_job);
    for (unsigned i = 0; i < device->nic_count; i++)
        job->wanted_nics |= UINT64_C(1) << device->nics[i];
}

void devices_add(struct job *job, const Ferry__Device *request, struct frame *frame)
{
    struct device device = {.id = request->id};
    struct error why;
    if (!open_device(job, request, frame, &device, &why)) {
        /* Its regions will find no NIC, and this is why. */
        job->nic_error = why;
        job_refuse(job, request->id, &why);
        return;
    }
    if (request->order > job->order)
        job->order = request->order;
    struct device *kept = job->task = alloc_copy(&device, sizeof device);
    engine_watch_doorbell(job->node->engine, &kept->doorbell, &job->completion);
    job_await(job, finish_adding);
}

static void free_all(struct job *job)
{
    while (!list_is_empty(&job->devices))
        free_device(job, LIST_POP(&job->devices, struct device, in_job));
}

void devices_remove_all(struct job *job)
{
    LIST_EACH (struct device, device, &job->devices, in_job)
        engine_forget_doorbell(job->node->engine, &device->doorbell, &job->completion);
    job_await(job, free_all);
}
