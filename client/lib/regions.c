/* Getting memory to the daemon: as it is, through a shadow, or from the GPU. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/memfd.h"
#include "client/lib/state.h"

static bool tell(struct object *object, struct frame_writer *writer)
{
    const struct region *region = CONTAINER_OF(object, struct region, object);
    Ferry__Request request = FERRY__REQUEST__INIT;
    if (object->closing) {
        Ferry__Release release = FERRY__RELEASE__INIT;
        release.id = object->id;
        request.kind_case = FERRY__REQUEST__KIND_RELEASE;
        request.release = &release;
        return frame_queue(writer, &request.base, NULL, 0);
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
        return frame_queue(writer, &request.base, region->gpu->fds, region->gpu->fd_count);
    }
    if (region->shadow) {
        message.kind = FERRY__REGION__KIND__SHADOW;
        message.offset = region->shadow_offset;
    }
    return frame_queue(writer, &request.base, &region->client->shadows_fd, region->shadow != NULL);
}

static const struct object_ops region_ops = {OBJECT_REGION, tell, NULL};

/* Shadows start where their memory does within a page, so that both are aligned alike. */
static uint64_t shadow_lead(const struct region *region)
{
    return region->start % (uint64_t)getpagesize();
}

static uint64_t shadow_span(const struct region *region)
{
    uint64_t page = (uint64_t)getpagesize();
    return (shadow_lead(region) + region->end - region->start + page - 1) / page * page;
}

static bool make_shadow(struct region *region, struct error *error)
{
    struct client *client = region->client;
    uint64_t offset = client->shadows_size, span = shadow_span(region);
    if (!memfd_ensure(&client->shadows_fd, "ferry-shadows", offset + span, error))
        return false;
    client->shadows_size += span;
    uint8_t *pages = memfd_map(client->shadows_fd, offset, span, error);
    region->shadow = pages ? pages + shadow_lead(region) : NULL;
    region->shadow_offset = offset + shadow_lead(region);
    return pages;
}

static void free_region(struct region *region)
{
    if (region->shadow) {
        munmap(region->shadow - shadow_lead(region), shadow_span(region));
        memfd_discard(region->client->shadows_fd, region->shadow_offset - shadow_lead(region),
                      shadow_span(region));
    }
    gpu_export_free(region->gpu);
    free(region);
}

static bool offer(struct region *region, struct error *error)
{
    struct session *session = region->client->session;
    struct error ignored;
    session_add(session, &region->object, &region_ops);
    if (session_await(session, &region->object, error))
        return true;
    session_close(session, &region->object, &ignored);
    return false;
}

struct region *region_open(const struct device *device, const struct memory *memory,
                           struct error *error)
{
    struct client *client = device->client;
    struct region *region = malloc(sizeof *region);
    if (!region) {
        (void)out_of_memory(error);
        return NULL;
    }
    *region = (struct region){.client = client,
                              .start = (uintptr_t)memory->address,
                              .end = (uintptr_t)memory->address + memory->size,
                              .device = device};
    if (memory->on_gpu && !(region->gpu = gpu_export(memory, &device->info, error))) {
        free(region);
        return NULL;
    }
    pthread_mutex_lock(&client->session->lock);
    bool opened = offer(region, error);
    if (!opened && !region->gpu && region->object.use_shadow)
        opened = make_shadow(region, error) && offer(region, error);
    pthread_mutex_unlock(&client->session->lock);
    if (opened)
        return region;
    free_region(region);
    return NULL;
}

bool region_close(struct region *region, struct error *error)
{
    struct session *session = region->client->session;
    pthread_mutex_lock(&session->lock);
    bool confirmed = session_close(session, &region->object, error);
    pthread_mutex_unlock(&session->lock);
    free_region(region);
    return confirmed;
}
