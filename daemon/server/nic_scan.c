#include "daemon/server/nic_scan.h"

#include <stdlib.h>

#include "common/topology/sysfs.h"
#include "daemon/base/log.h"
#include "daemon/node/events.h"

enum {
    TICK_MS = 500,
    MOST_TICKS_BETWEEN = 120,
};

/* Reading every port's tables is slow, so that waits for a change in this. A device that is made
 * again under its old name has a new inode. */
static uint64_t take_fingerprint(void)
{
    struct sysfs_listing devices = sysfs_list(SYSFS_ROOT, "class/infiniband");
    uint64_t fingerprint = 0;
    for (unsigned i = 0; i < devices.count; i++)
        fingerprint = fingerprint * 31 + devices.entries[i]->d_ino;
    sysfs_listing_free(&devices);
    return fingerprint;
}

static void look(struct work_item *item)
{
    struct nic_scan *scan = CONTAINER_OF(item, struct nic_scan, item);
    discovery_run_again(&scan->found, scan->known, &scan->node->settings.nics);
}

static void take_up(struct nic_scan *scan, struct discovered_nic *nic)
{
    struct node *node = scan->node;
    discovery_add(scan->known, nic);
    if (nic->fabric && node_add_nic(node, nic)) {
        events_add(node, nic->info.up ? EVENT_PORT_UP : EVENT_PORT_DOWN,
                   &(struct event_subject){.nic = nic->info.name}, "a new NIC, %s, is %s",
                   nic->info.name, nic->info.up ? "in use" : "down");
        scan->added(scan, node->nic_count - 1);
    }
    nic->fabric = NULL;
}

static void finish_looking(struct work_item *item)
{
    struct nic_scan *scan = CONTAINER_OF(item, struct nic_scan, item);
    struct node *node = scan->node;
    bool has_rdma = node->nic_count && node->nics[0].info.kind != NIC_TCP, has_better = false;
    /* A device comes before its node in /dev, its driver and its address do. */
    bool look_again = false;
    for (unsigned i = 0; i < scan->found.count; i++) {
        struct discovered_nic *nic = &scan->found.nics[i];
        look_again |= !nic->left_out && !(has_rdma && nic->fabric);
        has_better |= !has_rdma && nic->fabric && nic->info.up;
        if (has_rdma && !node->stopping)
            take_up(scan, nic);
    }
    discovery_close(&scan->found);
    if (has_better && !scan->has_better_fabric)
        log_warning("an RDMA NIC has become usable, and will be taken up once no job is running");
    scan->has_better_fabric = has_better;
    scan->running = false;
    scan->ticks_left = look_again ? scan->ticks_between : 0;
    scan->ticks_between *= 2 * scan->ticks_between > MOST_TICKS_BETWEEN ? 1 : 2;
}

static void on_tick(uv_timer_t *timer)
{
    struct nic_scan *scan = CONTAINER_OF(timer, struct nic_scan, timer);
    if (scan->running || scan->node->stopping)
        return;
    uint64_t fingerprint = take_fingerprint();
    if (fingerprint != scan->fingerprint)
        scan->ticks_left = scan->ticks_between = 1;
    scan->fingerprint = fingerprint;
    if (!scan->ticks_left || --scan->ticks_left)
        return;
    scan->running = true;
    scan->node->platform->offload(scan->node->platform, &scan->item);
}

void nic_scan_start(struct nic_scan *scan, uv_loop_t *loop)
{
    scan->item = (struct work_item){look, finish_looking, NULL};
    uv_timer_init(loop, &scan->timer);
    if (scan->node->settings.nics.backend != BACKEND_TCP)
        uv_timer_start(&scan->timer, on_tick, TICK_MS, TICK_MS);
}
