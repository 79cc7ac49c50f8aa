#include "client/lib/regions.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/memfd.h"

static enum send_result tell(struct object *object, struct client_platform *platform)
{
    const struct client_region *region = CONTAINER_OF(object, struct client_region, object);
    Ferry__Request request = FERRY__REQUEST__INIT;
    if (object->closing) {
        Ferry__Release release = FERRY__RELEASE__INIT;
        release.id = object->id;
        request.kind_case = FERRY__REQUEST__KIND_RELEASE;
        request.release = &release;
        return platform->send(platform, &request, NULL, 0);
    }
    Ferry__Region message = FERRY__REGION__INIT;
    message.id = object->id;
    message.address = region->start;
    message.length = region->end - region->start;
    request.kind_case = FERRY__REQUEST__KIND_REGION;
    request.region = &message;
    if (region->gpu) {
        message.device = region->device->object.id;
        message.data_direct = region->device->info.data_direct;
        gpu_export_describe(region->gpu, &message);
        return platform->send(platform, &request, region->gpu->fds, region->gpu->fd_count);
    }
    if (region->shadow) {
        message.kind = FERRY__REGION__KIND__SHADOW;
        message.offset = region->shadow_offset;
        message.holds_copies = region->holds_copies;
    }
    return platform->send(platform, &request, &region->client->shadows_fd, region->shadow != NULL);
}

/* Shadows start where their memory does within a page, so that both are aligned alike. */
static uint64_t shadow_lead(const struct client_region *region)
{
    return region->start % (uint64_t)getpagesize();
}

static uint64_t shadow_span(const struct client_region *region)
{
    uint64_t page = (uint64_t)getpagesize();
    return (shadow_lead(region) + region->end - region->start + page - 1) / page * page;
}

/* Unfinished sends have their data in the memory itself, and so have receives that the last daemon
 * delivered. A send that is not yet counted as pending will see that it must wait. */
static bool fill_shadow(struct client_region *region, uint8_t *shadow, struct error *error)
{
    struct client *client = region->client;
    bool filled = true;
    region->filling_shadow = true;
    pthread_mutex_lock(&client->cache.lock);
    LIST_EACH (struct registration, registration, &region->registrations, in_region)
        if (filled && registration->pending)
            filled = memfd_fill(
                client->shadows_fd, region->shadow_offset + (registration->start - region->start),
                (const void *)registration->start, registration->end - registration->start, error);
    pthread_mutex_unlock(&client->cache.lock);
    region->shadow = filled ? shadow : NULL;
    region->filling_shadow = false;
    return filled;
}

static bool take_shadow(struct object *object, struct error *error)
{
    struct client_region *region = CONTAINER_OF(object, struct client_region, object);
    struct client *client = region->client;
    uint64_t offset = client->shadows_size, span = shadow_span(region);
    if (region->gpu || region->shadow ||
        !memfd_ensure(&client->shadows_fd, "ferry-shadows", offset + span, error))
        return false;
    client->shadows_size += span;
    uint8_t *pages = memfd_map(client->shadows_fd, offset, span, error);
    region->shadow_offset = offset + shadow_lead(region);
    if (!pages || fill_shadow(region, pages + shadow_lead(region), error))
        return pages;
    memfd_unmap(pages, span);
    memfd_discard(client->shadows_fd, offset, span);
    return false;
}

static void lose(struct object *object, const struct error *why)
{
    if (object->accepted)
        CONTAINER_OF(object, struct client_region, object)->client->lost_region = *why;
}

static void free_region(struct object *object)
{
    struct client_region *region = CONTAINER_OF(object, struct client_region, object);
    if (region->shadow) {
        memfd_unmap(region->shadow - shadow_lead(region), shadow_span(region));
        memfd_discard(region->client->shadows_fd, region->shadow_offset - shadow_lead(region),
                      shadow_span(region));
    }
    gpu_export_free(region->gpu);
    free(region);
}

static const struct object_ops region_ops = {.kind = OBJECT_REGION,
                                             .tell = tell,
                                             .take_shadow = take_shadow,
                                             .lose = lose,
                                             .free = free_region};

struct client_region *region_open(const struct client_device *device, const struct memory *memory,
                                  struct gpu_export *gpu, struct error *error)
{
    struct client_region *region = malloc(sizeof *region);
    if (!region) {
        gpu_export_free(gpu);
        (void)out_of_memory(error);
        return NULL;
    }
    *region = (struct client_region){.client = device->client,
                                     .start = (uintptr_t)memory->address,
                                     .end = (uintptr_t)memory->address + memory->size,
                                     .gpu = gpu,
                                     .device = device};
    session_add(&device->client->session, &region->object, &region_ops);
    return region;
}

struct client_region *region_open_for_copies(const struct client_device *device)
{
    struct error ignored;
    struct memory memory = {.size = (size_t)COPY_BLOCKS * COPY_MAX};
    struct client_region *region = region_open(device, &memory, NULL, &ignored);
    if (!region)
        return NULL;
    region->holds_copies = true;
    if (take_shadow(&region->object, &ignored))
        return region;
    region_discard(region);
    return NULL;
}

void region_discard(struct client_region *region)
{
    /* CUDA wants an import closed before its memory is freed. */
    session_close(&region->client->session, &region->object, region->gpu);
    if (region->gpu)
        gpu_export_close_files(region->gpu);
    session_drop(&region->object);
}
