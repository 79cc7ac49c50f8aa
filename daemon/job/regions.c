#include "daemon/job/regions.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/engine/core/staging.h"
#include "daemon/job/devices.h"
#include "daemon/job/step.h"
#include "daemon/node/events.h"
#include "daemon/node/users.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `nic`. */
#define EACH_NIC(nic, mask)                                                                   \
    for (uint64_t left = (mask), nic = 0; left && (nic = (unsigned)__builtin_ctzll(left), 1); \
         left &= left - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

struct addition {
    /* A copy of the request, with its fds. */
    struct frame frame;
    struct region *region;
    /* Made with the job's first staged region. */
    struct region *staging;
    /* The NICs that must take the region, and those that have refused it. */
    uint64_t needed, refusing;
    bool imported, registered, dmabuf_checked;
    struct error why;
};

struct removal {
    struct list regions;
    /* Told once they are gone, if id is not 0. */
    uint32_t id;
    /* With `is_last`, the job's NICs are closed too. */
    bool was_refused, is_last;
    struct error why;
};

struct extension {
    uint64_t wanted, opened, refusing;
    struct error domain_error, region_error;
};

static bool charge(struct job *job, const struct region *region, struct error *why)
{
    if (region->holds_copies)
        return true;
    const uint64_t amounts[RESOURCES] = {
        [RESOURCE_PINNED_BYTES] = region->length, [RESOURCE_REGISTRATIONS] = 1};
    for (unsigned resource = 0; resource < RESOURCES; resource++) {
        if (user_take(job->node, job->owner.uid, resource, amounts[resource], why))
            continue;
        while (resource--)
            user_give_back(job->node, job->owner.uid, resource, amounts[resource]);
        return false;
    }
    job->region_count++;
    job->pinned_bytes += region->length;
    return true;
}

static void refund(struct job *job, const struct region *region)
{
    if (region->holds_copies)
        return;
    user_give_back(job->node, job->owner.uid, RESOURCE_PINNED_BYTES, region->length);
    user_give_back(job->node, job->owner.uid, RESOURCE_REGISTRATIONS, 1);
    job->region_count--;
    job->pinned_bytes -= region->length;
}

static void free_regions(struct job *job)
{
    struct removal *removal = job->task;
    while (!list_is_empty(&removal->regions))
        region_free(LIST_POP(&removal->regions, struct region, in_client), &job->owner);
    if (!removal->is_last)
        return;
    EACH_NIC (nic, job->nics)
        job->node->nics[nic].fabric->ops->domain_close(job->job_ctx->domains[nic]);
}

static void finish_removal(struct job *job)
{
    struct removal *removal = job->task;
    if (removal->was_refused)
        job_refuse(job, removal->id, &removal->why);
    else if (removal->id)
        job_confirm_gone(job, removal->id);
    else if (removal->is_last)
        job->nics = 0;
    free(removal);
}

static void free_retired(struct job *job)
{
    struct removal *removal = job->task;
    LIST_EACH (struct region, region, &removal->regions, in_client)
        refund(job, region);
    job_offload(job, free_regions, finish_removal);
}

static void take_out(struct job *job, struct removal *removal, struct region *region)
{
    if (region == job->staging)
        job->staging = NULL;
    job->has_copies &= !region->holds_copies;
    map_remove(&job->region_ids, region->id);
    list_remove(&region->in_client);
    list_append(&removal->regions, &region->in_client);
    engine_retire_region(job->node->engine, job->job_ctx, region->id, &job->completion);
}

void regions_release(struct job *job, uint32_t id)
{
    struct region *region = map_get(&job->region_ids, id);
    if (!region || region == job->staging) {
        job_confirm_gone(job, id);
        return;
    }
    struct removal *removal = job->task = NEW(struct removal);
    removal->id = id;
    take_out(job, removal, region);
    job_await(job, free_retired);
}

void regions_release_all(struct job *job, bool keeps_copies)
{
    struct removal *removal = job->task = NEW(struct removal);
    removal->is_last = !keeps_copies;
    LIST_EACH (struct region, region, &job->regions, in_client)
        if (!keeps_copies || !region->holds_copies)
            take_out(job, removal, region);
    job_await(job, free_retired);
}

/* Returns the NICs that refused. `why` is about one of the `needed`, if any of those did. */
static uint64_t register_on(struct job *job, struct region *region, uint64_t nics, uint64_t needed,
                            struct error *why)
{
    uint64_t refusing = 0;
    EACH_NIC (nic, nics) {
        if (refusing & needed ||
            region_register(region, (unsigned)nic, job->job_ctx->domains[nic], why))
            continue;
        error_reword(why, "NIC %s: %s", job->node->nics[nic].info.name, why->text);
        refusing |= UINT64_C(1) << nic;
    }
    return refusing;
}

static const Ferry__Region *request_of(const struct addition *addition)
{
    return (const Ferry__Region *)addition->frame.message;
}

static void import_and_register(struct job *job)
{
    struct addition *addition = job->task;
    const struct frame *frame = &addition->frame;
    struct region *region = addition->region, *staging = addition->staging;
    struct error *why = &addition->why;
    if (request_of(addition)->dmabuf) {
        addition->dmabuf_checked =
            dmabuf_check(frame->fd_count ? frame->fds[0] : -1, request_of(addition), why);
        if (!addition->dmabuf_checked)
            return;
    }
    addition->imported =
        region_import(region, &job->owner, request_of(addition), frame->fds, frame->fd_count, why);
    if (!addition->imported)
        return;
    addition->refusing = register_on(job, region, job->nics, addition->needed, why);
    addition->registered = !(addition->refusing & addition->needed) &&
                           addition->refusing != job->nics &&
                           (!staging || (region_make_staging_pool(staging, region->gpu, why) &&
                                         !register_on(job, staging, job->nics, job->nics, why)));
}

static void free_addition(struct addition *addition)
{
    for (unsigned i = 0; i < addition->frame.fd_count; i++)
        close(addition->frame.fds[i]);
    protobuf_c_message_free_unpacked(addition->frame.message, NULL);
    free(addition);
}

static void undo_addition(struct job *job, const struct error *why)
{
    struct addition *addition = job->task;
    struct removal *removal = job->task = NEW(struct removal);
    *removal = (struct removal){.id = addition->region->id, .was_refused = true, .why = *why};
    take_out(job, removal, addition->region);
    if (addition->staging)
        take_out(job, removal, addition->staging);
    free_addition(addition);
    job_await(job, free_retired);
}

static void keep(struct job *job, struct region *region)
{
    list_append(&job->regions, &region->in_client);
    map_put(&job->region_ids, region->id, region);
}

static void finish_addition(struct job *job)
{
    struct addition *addition = job->task;
    if (job->completion.failed) {
        undo_addition(job, &job->completion.why);
        return;
    }
    keep(job, addition->region);
    if (addition->staging) {
        keep(job, job->staging = addition->staging);
        staging_stock(job->job_ctx, job->staging->length);
    }
    if (addition->region->holds_copies) {
        job->has_copies = true;
    } else {
        job->record.mechanisms[addition->region->mechanism]++;
        job->node->totals.mechanisms[addition->region->mechanism]++;
        job->node->totals.cache_misses++;
    }
    job_accept(job, addition->region->id);
    free_addition(addition);
}

static void share_addition(struct job *job)
{
    struct addition *addition = job->task;
    struct region *region = addition->region;
    job->node->totals.dmabufs_checked += addition->dmabuf_checked;
    if (!addition->imported && region->mechanism == MECHANISM_HOST_MAPPED) {
        job_ask_for_bounce(job, region->id, &addition->why);
        refund(job, region);
        region_free(region, &job->owner);
        free_addition(addition);
    } else if (!addition->registered) {
        undo_addition(job, &addition->why);
    } else {
        if (addition->refusing & ~job->refusing_nics) {
            job->refusing_nics |= addition->refusing;
            job_wake_connections(job);
        }
        if (addition->staging)
            engine_share_region(job->node->engine, job->job_ctx, addition->staging, job->nics,
                                &job->completion);
        engine_share_region(job->node->engine, job->job_ctx, region, job->nics, &job->completion);
        job_await(job, finish_addition);
    }
}

static bool choose_mechanism(const struct job *job, const Ferry__Region *request,
                             enum mechanism *mechanism, struct error *why)
{
    if (!request->id || request->id == STAGING_REGION_ID || !request->length ||
        map_get(&job->region_ids, request->id) || request->n_allocations > FRAME_MAX_FDS ||
        request->kind > FERRY__REGION__KIND__GPU ||
        (request->dmabuf && request->kind != FERRY__REGION__KIND__GPU) ||
        (request->holds_copies &&
         (job->has_copies || request->kind != FERRY__REGION__KIND__SHADOW ||
          request->length > (uint64_t)COPY_BLOCKS * COPY_MAX)))
        return failed(why, ERROR_BAD_REQUEST, "the request to register memory is not valid");
    if (!job->nics)
        return failed(why, ERROR_NIC, "the job has no NIC open: %s", job->nic_error.text);
    if (request->kind != FERRY__REGION__KIND__GPU) {
        *mechanism = request->kind == FERRY__REGION__KIND__HOST ? MECHANISM_HOST_MAPPED
                                                                : MECHANISM_HOST_BOUNCE;
        return true;
    }
    const struct nic *nic = &job->node->nics[__builtin_ctzll(job->nics)];
    if (nic->gpu_way == FERRY__GPU_WAY__GPU_WAY_STAGED) {
        *mechanism = MECHANISM_GPU_STAGED;
        return request->n_allocations || !request->dmabuf ||
               failed(why, ERROR_GPU,
                      "gpu.mode is staged, but the job shares its GPU memory only as a dma-buf");
    }
    /* Whatever the trial says, a job that an earlier daemon gave GPUDirect keeps it if it can. */
    bool by_dmabuf = request->dmabuf &&
                     (!request->n_allocations || nic->gpu_way == FERRY__GPU_WAY__GPU_WAY_DMABUF);
    *mechanism = by_dmabuf ? MECHANISM_GPU_DMABUF : MECHANISM_GPU_PEERMEM;
    if (job->node->settings.gpu.mode == GPU_MODE_OFF)
        return failed(why, ERROR_GPU,
                      "the job's NICs do not take GPU memory, since gpu.mode is off");
    return (job->node->settings.gpu.mode == GPU_MODE_AUTO && !nic->fabric->traits.cpu_bound) ||
           failed(why, ERROR_GPU,
                  "the job's NICs do not take GPU memory; `ferryctl doctor` says why");
}

/* Some chipsets let only the NICs on a GPU's own switch reach it. */
static uint64_t needed_nics(const struct job *job, const Ferry__Region *request,
                            enum mechanism mechanism)
{
    const struct device *device = devices_find(job, request->device);
    uint64_t needed = mechanism_is_gpu_direct(mechanism) ? 0 : job->nics;
    for (unsigned i = 0; device && i < device->nic_count; i++)
        needed |= UINT64_C(1) << device->nics[i];
    return needed;
}

static struct region *new_charged_region(struct job *job, uint32_t id, enum mechanism mechanism,
                                         uint64_t length, bool holds_copies, struct error *why)
{
    struct region *region = region_new(id, length, job->nic_count);
    region->holds_copies = holds_copies;
    region->mechanism = mechanism;
    region->memory.proposed_key = node_random(job->node);
    if (charge(job, region, why))
        return region;
    region_free(region, &job->owner);
    return NULL;
}

static struct addition *new_addition(const Ferry__Region *request, struct frame *frame)
{
    struct addition *addition = NEW(struct addition);
    size_t size = ferry__region__get_packed_size(request);
    uint8_t *bytes = alloc_zeroed(1, size);
    ferry__region__pack(request, bytes);
    addition->frame.message = &ferry__region__unpack(NULL, size, bytes)->base;
    free(bytes);
    for (; addition->frame.fd_count < frame->fd_count; addition->frame.fd_count++)
        addition->frame.fds[addition->frame.fd_count] =
            frame_take_fd(frame, addition->frame.fd_count);
    return addition;
}

void regions_add(struct job *job, const Ferry__Region *request, struct frame *frame)
{
    struct error why;
    enum mechanism mechanism;
    struct region *region = NULL;
    if (request->kind == FERRY__REGION__KIND__HOST && !job->node->maps_host_memory) {
        job_ask_for_bounce(job, request->id, &job->node->host_memory_why);
        return;
    }
    if (!choose_mechanism(job, request, &mechanism, &why) ||
        !(region = new_charged_region(job, request->id, mechanism, request->length,
                                      request->holds_copies, &why))) {
        job_refuse(job, request->id, &why);
        return;
    }
    struct addition *addition = job->task = new_addition(request, frame);
    addition->region = region;
    addition->needed = needed_nics(job, request, mechanism);
    job->uses_data_direct |= region->memory.data_direct = request->data_direct;
    if (mechanism_is_gpu_direct(mechanism) && !job->uses_gpu_direct) {
        job->uses_gpu_direct = true;
        job_wake_connections(job);
    }
    if (mechanism == MECHANISM_GPU_STAGED && !job->staging &&
        !(addition->staging = new_charged_region(job, STAGING_REGION_ID, MECHANISM_STAGING_POOL,
                                                 job->node->settings.gpu.staging, false, &why)))
        undo_addition(job, &why);
    else
        job_offload(job, import_and_register, share_addition);
}

static void open_nics(struct job *job)
{
    struct extension *extension = job->task;
    char holder[96];
    snprintf(holder, sizeof holder, "%s (pid %d)", job->record.identity.process, job->owner.pid);
    EACH_NIC (nic, extension->wanted) {
        struct fabric *fabric = job->node->nics[nic].fabric;
        job->job_ctx->domains[nic] =
            fabric->ops->domain_open(fabric, holder, &extension->domain_error);
        if (!job->job_ctx->domains[nic])
            continue;
        extension->opened |= UINT64_C(1) << nic;
        LIST_EACH (struct region, region, &job->regions, in_client)
            extension->refusing |=
                register_on(job, region, UINT64_C(1) << nic, 0, &extension->region_error);
    }
}

static void finish_extension(struct job *job)
{
    struct extension *extension = job->task;
    job->nics |= extension->opened;
    job->refusing_nics |= extension->refusing;
    job->wanted_nics &= ~(extension->wanted & ~extension->opened);
    if (extension->opened != extension->wanted)
        job->nic_error = extension->domain_error;
    /* A request that names such a region fails its connection; the others go on. */
    const struct error *error =
        job->completion.failed ? &job->completion.why : &extension->region_error;
    struct event_subject subject = job_subject(job, error->code);
    if (error->code)
        events_add(job->node, EVENT_ERROR, &subject, "%s", error->text);
    free(extension);
    job_wake_connections(job);
}

static void share_extension(struct job *job)
{
    const struct extension *extension = job->task;
    LIST_EACH (struct region, region, &job->regions, in_client)
        engine_share_region(job->node->engine, job->job_ctx, region, extension->opened,
                            &job->completion);
    job_await(job, finish_extension);
}

void regions_extend(struct job *job)
{
    struct extension *extension = job->task = NEW(struct extension);
    extension->wanted = job->wanted_nics & ~job->nics;
    job_offload(job, open_nics, share_extension);
}
