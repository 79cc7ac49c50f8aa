#include "daemon/conn/legacy.h"

static void load(struct work_item *item)
{
    struct legacy_fabric *legacy = CONTAINER_OF(item, struct legacy_fabric, item);
    const struct node *node = CONTAINER_OF(legacy, struct node, legacy);
    for (unsigned i = 0; i < legacy->nic_count; i++) {
        struct fabric *fabric = node->nics[i].fabric;
        if (!(legacy->loaded = fabric->ops->load_legacy(fabric, &legacy->why)))
            return;
    }
}

static void finish_loading(struct work_item *item)
{
    struct legacy_fabric *legacy = CONTAINER_OF(item, struct legacy_fabric, item);
    legacy->loading = false;
    legacy->traits = legacy->loaded;
}

const char *legacy_backend(struct connection *connection)
{
    struct node *node = connection->node;
    struct legacy_fabric *legacy = &node->legacy;
    const struct fabric *fabric = node->nics[0].fabric;
    if (!connection_is_legacy(connection) || !fabric->ops->load_legacy)
        return fabric->traits.backend;
    if (legacy->traits || legacy->loading)
        return legacy->traits ? legacy->traits->backend : NULL;
    if (legacy->why.code) {
        struct error why;
        error_set(&why, ERROR_MISMATCH,
                  "one of the daemons is old, and needs libfabric on both nodes: %s; "
                  "install that and restart ferryd, or upgrade the old one",
                  legacy->why.text);
        connection_fail(connection, &why);
        return NULL;
    }
    *legacy = (struct legacy_fabric){
        .item = {load, finish_loading, NULL}, .loading = true, .nic_count = node->nic_count};
    node->platform->offload(node->platform, &legacy->item);
    return NULL;
}
