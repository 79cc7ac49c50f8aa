#include "daemon/server/counter_watch.h"

static void read_all(struct work_item *item)
{
    struct counter_watch *watch = CONTAINER_OF(item, struct counter_watch, item);
    for (unsigned i = 0; i < watch->count; i++)
        nic_counters_read(&watch->read[i], &watch->nics[i]);
}

/* A counter that is new, or has been reset, starts from where it is. */
static void take_reading(struct counter_watch *watch, unsigned index)
{
    struct nic *nic = &watch->node->nics[index];
    const struct nic_counters *read = &watch->read[index];
    for (unsigned i = 0; i < read->count; i++) {
        uint64_t value = read->items[i].value;
        bool is_new = read->count != nic->counters.count || value < nic->counters.items[i].value;
        for (unsigned age = 0; is_new && age < READINGS_KEPT; age++)
            watch->earlier[index][age][i] = value;
        uint64_t *oldest = &watch->earlier[index][watch->readings % READINGS_KEPT][i];
        nic->counter_rises[i] = value - *oldest;
        *oldest = value;
    }
    nic->counters = *read;
}

static void finish_reading(struct work_item *item)
{
    struct counter_watch *watch = CONTAINER_OF(item, struct counter_watch, item);
    for (unsigned i = 0; i < watch->count; i++)
        take_reading(watch, i);
    watch->readings++;
    watch->running = false;
}

void counter_watch_run(struct counter_watch *watch)
{
    struct node *node = watch->node;
    uint64_t now = node_now(node);
    if (watch->running || node->stopping ||
        (watch->readings && now < watch->read_at + node->settings.waits.window))
        return;
    for (watch->count = 0; watch->count < node->nic_count; watch->count++)
        watch->nics[watch->count] = node->nics[watch->count].info;
    watch->running = true;
    watch->read_at = now;
    watch->item = (struct work_item){read_all, finish_reading, NULL};
    node->platform->offload(node->platform, &watch->item);
}
