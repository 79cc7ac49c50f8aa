#include "daemon/server/health.h"

#include "daemon/memory/map_helper.h"
#include "daemon/node/lacks.h"
#include "daemon/server/drains.h"
#include "daemon/server/supplies.h"

enum {
    TICK_MS = 500
};

void health_count_fds(struct health *health)
{
    struct error why = {0};
    reserve_refill(&health->channels->reserve);
    has_spare_fds(&why);
    lack_set(health->channels->node, LACK_FDS, &why);
}

static void look(struct work_item *item)
{
    struct health *health = CONTAINER_OF(item, struct health, item);
    health->memory = health->locked_memory = health->disk = (struct error){0};
    has_spare_memory(&health->memory);
    if (health->pins_memory)
        has_spare_locked_memory(&health->locked_memory);
    has_spare_disk(health->dir->fd, health->dir->path, &health->disk);
}

static void finish_looking(struct work_item *item)
{
    struct health *health = CONTAINER_OF(item, struct health, item);
    struct node *node = health->channels->node;
    health->running = false;
    if (node->lacks[LACK_DISK].code && !health->disk.code) {
        runtime_dir_save(health->dir, "peer-port", node->address.port);
        drain_save(health->dir, NULL, &node->drain);
        for (unsigned i = 0; i < node->nic_count; i++)
            drain_save(health->dir, node->nics[i].info.name, &node->nics[i].drain);
    }
    lack_set(node, LACK_MEMORY, &health->memory);
    lack_set(node, LACK_LOCKED_MEMORY, &health->locked_memory);
    lack_set(node, LACK_DISK, &health->disk);
}

static void check_helper(struct node *node)
{
    struct error why = {0};
    node->maps_host_memory = map_helper_check(&why);
    node->host_memory_why = why;
    lack_set(node, LACK_MAPPING_HELPER, &why);
}

static void on_tick(uv_timer_t *timer)
{
    struct health *health = CONTAINER_OF(timer, struct health, timer);
    struct node *node = health->channels->node;
    if (node->stopping)
        return;
    health_count_fds(health);
    if (health->has_helper)
        check_helper(node);
    reports_tick(&health->channels->reports);
    if (health->running)
        return;
    health->running = true;
    health->pins_memory = node->nic_count && !node->nics[0].fabric->traits.cpu_bound;
    node->platform->offload(node->platform, &health->item);
}

void health_start(struct health *health)
{
    health->item = (struct work_item){look, finish_looking, NULL};
    uv_timer_init(health->channels->loop, &health->timer);
    uv_timer_start(&health->timer, on_tick, 0, TICK_MS);
}
