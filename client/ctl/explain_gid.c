#include <stdio.h>

#include "client/ctl/describe.h"
#include "client/ctl/node.h"
#include "client/ctl/table.h"
#include "common/json.h"
#include "common/topology/address.h"

/* -1 unless a daemon is using the port. */
static int index_in_use(const struct node *node, const struct rdma_port *port)
{
    const Ferry__Nic *nic = report_nic(node->daemon.report, port->name);
    return nic && nic->usable ? nic->gid_index : -1;
}

static void print_port(const struct node *node, const struct rdma_port *port,
                       const struct subnet *subnet)
{
    const struct gid_table *gids = &port->gids;
    const struct gid_entry *chosen = gid_choose(gids, subnet);
    say("%s port %u (%s): %s", port->device, port->number, nic_kind_name(port->kind),
        chosen ? words("GID %d", chosen->index).text : gid_explain_none(gids, subnet));

    struct table table = {0};
    if (gids->count)
        TABLE_ROW(&table, ">  INDEX", "ADDRESS", "TYPE", "INTERFACE", "VERDICT");
    for (const struct gid_entry *entry = gids->entries; entry < gids->entries + gids->count;
         entry++) {
        char address[IP_TEXT_SIZE];
        const char *why = gid_verdict_text(gid_judge(gids, subnet, entry));
        TABLE_ROW(&table, words("%d", entry->index).text, ip_format(&entry->address, address),
                  gid_type_name(entry->type), or_dash(entry->interface),
                  words("%s: %s", entry == chosen ? "CHOSEN" : "lost", why).text);
    }
    table_print(&table);

    int in_use = index_in_use(node, port);
    if (in_use >= 0 && (!chosen || chosen->index != in_use))
        say("  ferryd uses GID %d: it has nics.gid_subnet set, sees another network namespace, or "
            "keeps the address that it started with.",
            in_use);
}

static void put_port(json_object *object, const struct node *node, const struct rdma_port *port,
                     const struct subnet *subnet)
{
    const struct gid_table *gids = &port->gids;
    const struct gid_entry *chosen = gid_choose(gids, subnet);
    json_put_text(object, "device", port->device);
    json_put_number(object, "port", port->number);
    json_put_text(object, "fabric", nic_kind_name(port->kind));
    json_put_index(object, "chosen", chosen ? chosen->index : -1);
    json_put_index(object, "in_use", index_in_use(node, port));
    json_put_text(object, "reason", chosen ? "" : gid_explain_none(gids, subnet));
    json_object *entries = json_put_array(object, "entries");
    for (unsigned i = 0; i < gids->count; i++) {
        char address[IP_TEXT_SIZE];
        const struct gid_entry *entry = &gids->entries[i];
        json_object *item = json_append_object(entries);
        json_put_number(item, "index", entry->index);
        json_put_text(item, "address", ip_format(&entry->address, address));
        json_put_text(item, "type", gid_type_name(entry->type));
        json_put_text(item, "interface", entry->interface);
        json_put_text(item, "reason", gid_verdict_text(gid_judge(gids, subnet, entry)));
    }
}

int command_explain_gid(const struct invocation *call)
{
    struct node node;
    if (!node_read(&node, call, true))
        return EXIT_FAILURE;
    const struct topology *topology = &node.topology;
    if (call->json) {
        json_object *all = must(json_object_new_object()), *ports = json_put_array(all, "ports");
        for (unsigned i = 0; i < topology->port_count; i++)
            put_port(json_append_object(ports), &node, &topology->ports[i], &call->subnet);
        json_print(all);
    } else {
        for (unsigned i = 0; i < topology->port_count; i++) {
            fputs(i ? "\n" : "", stdout);
            print_port(&node, &topology->ports[i], &call->subnet);
        }
        if (!topology->port_count)
            say("There is no RDMA device in %s/class/infiniband.", node.root);
    }
    node_free(&node);
    return EXIT_SUCCESS;
}
